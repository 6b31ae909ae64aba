"""What the test cluster can show of a cloud's fast network, buckets and disk limit. It has no such NIC or driver."""

import json

import pytest

from tests.cluster.user import User, rendered, write_run
from tests.function.runs import render
from tests.function.test_network import RUNS
from tests.support import wait_until
from torchgang.kube import manifests

EFA, MACHINE = "vpc.amazonaws.com/efa", "node.kubernetes.io/instance-type"
ON_CPUS = {"gpu": {"count": 0}, "nodes": 1}
# Stand-ins for the device and the library, which the launcher checks as it would the real ones.
WIRED = {
    "TORCHGANG_NETWORK_DEVICES": "/dev/null",
    "TORCHGANG_NETWORK_LIBRARIES": "libm.so.6",
    "TORCHGANG_NETWORK_MEMLOCK_MIB": "0",
}


@pytest.fixture(scope="module")
def user(lab, tmp_path_factory):
    """Has begun all the runs at once. Only node2 is a machine with EFA, though both advertise the device."""
    directory = tmp_path_factory.mktemp("runs")
    lab.dress_nodes({MACHINE: "g6.xlarge"}, gpus=3, nodes=["node1"])
    lab.dress_nodes({MACHINE: "g6.8xlarge"}, gpus=3, nodes=["node2"])
    for node in ("node1", "node2"):
        status = {"status": {part: {EFA: "3"} for part in ("capacity", "allocatable")}}
        lab.kubectl("patch", "node", node, "--subresource=status", "--patch", json.dumps(status))
    fast = {"platform": "eks-auto", "gpu": {"count": 1, "type": "l4"}, "network": "fast"}
    small_disk = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"ephemeral-storage": "8Mi"}}
    files = [
        write_run(directory, "unwired", "print('started')", nodes=1, **fast),
        write_run(directory, "wired", "import os; print('held to', os.environ['NCCL_NET'])", env=WIRED, **fast),
        write_run(directory, "driverless", "", storage={"output": {"bucket": "gs://results"}}, **ON_CPUS),
        write_run(
            directory,
            "overflowing",
            "import time; open('/tmp/large', 'wb').write(bytes(2**24)); time.sleep(900)",
            resources=small_disk,
            **ON_CPUS,
        ),
    ]
    with lab.namespace() as space:
        for file in files:
            objects = manifests.load(rendered(file))
            # The platforms' PVCs have the same names and different classes.
            known = {each["metadata"]["name"] for each in space.get("persistentvolumeclaims")}
            space.apply(manifests.dump([each for each in objects if each["metadata"]["name"] not in known]))
        yield User(space)


@pytest.mark.parametrize("level", ["restricted", "baseline"])
def test_a_network_says_so_exactly_if_pod_security_refuses_it(lab, tmp_path, capsys, level):
    with lab.namespace(level) as space:
        for name, (spec, _) in RUNS.items():
            pod = render(tmp_path, network="fast", **spec).job["spec"]["template"]
            pod["metadata"]["name"] = name
            text = json.dumps({"apiVersion": "v1", "kind": "Pod"} | pod)
            create = ["kubectl", "create", "--namespace", space.name, "--dry-run=server", "--filename=-"]
            said = lab.run(*create, stdin=text, check=False).stderr
            assert "violates PodSecurity" in said if "level privileged" in capsys.readouterr().err else said == ""


def test_a_pod_that_lacks_its_network_ends_before_any_worker_and_why_names_what_is_missing(user):
    cause = user.why("unwired", "network", "The network efa cannot be used on node node2.")["cause"]
    assert "has no /dev/infiniband/uverbs*" in cause
    assert "libnccl-net-ofi.so" in cause
    assert "started" not in user("logs", "unwired").stdout


def test_pods_with_a_network_go_to_its_machines_and_status_shows_it(user):
    user.why("wired", "finished")
    pods = user.space.get("pods", "--selector=torchgang.dev/run=wired")
    assert [pod["spec"]["nodeName"] for pod in pods] == ["node2", "node2"]
    assert user("logs", "wired").stdout.count("held to Libfabric") == 2
    assert user.json("status", "wired")["runs"][0]["network"] == "efa"
    assert "efa" in user("status", "wired").stdout.split()


def test_a_bucket_passes_pod_security_and_why_names_its_missing_driver(user):
    answer = user.why("driverless", "mount-failed", "driver name gcsfuse.csi.storage.gke.io not found")
    assert "install that driver" in answer["fix"]


def test_an_s3_buckets_volume_binds_and_then_serves_a_user_who_may_not_create_one(lab, tmp_path):
    both = {"data": {"bucket": "s3://results"}, "output": {"bucket": "s3://results"}}
    file = write_run(tmp_path, "stored", "", storage=both, **ON_CPUS)
    with lab.namespace() as space:
        file.write_text(file.read_text().replace("metadata:", f"metadata:\n  namespace: {space.name}"))
        editor = User.editor(space)
        assert "persistentvolumes" in editor("submit", file, status=1).stderr
        User(space)("submit", file)
        wait_until(lambda: [pvc["status"]["phase"] for pvc in space.get("pvc")] == ["Bound"], "the PVC to be bound")
        editor("submit", file, "--set=params.seed=2", "--any-owner")
        assert (len(space.get("jobs")), len(space.get("pvc"))) == (2, 1)


def test_why_names_an_eviction_over_the_disk_limit(user):
    def evicted():
        return [pod for pod in user.space.get("pods") if pod["status"].get("reason") == "Evicted"]

    wait_until(evicted, "the kubelet to measure the disk", seconds=150, pause=2)
    user.why("overflowing", "disk-limit", "The kubelet evicted pod 0: Pod ephemeral local storage usage exceeds")
