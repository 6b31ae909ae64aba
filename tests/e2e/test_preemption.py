"""Every way that Kubernetes takes a pod away. Each run must end with the weights of one that was left alone."""

import json
import re
import shutil

import pytest

from tests.lab.lab import FIT_THE_NODES
from tests.support import (
    SCRIPTS,
    TINY,
    kustomize_build,
    put,
    read_metrics,
    read_summary,
    set_env,
    wait_until,
    write_fashion_mnist,
    write_overlay,
)

PARAMS = TINY | {"epochs": 12}
STEPS = 240


def start(space, directory, script, *patch):
    shutil.copy(SCRIPTS / script, space.data)
    runner = "torchrun" if script == "held_train.py" else "python3"
    patch = [*FIT_THE_NODES, put("trainer/args", [runner, f"/torchgang/data/{script}"]), *patch]
    space.apply(kustomize_build(write_overlay(directory, "onprem", params=PARAMS, patch=patch)))


@pytest.fixture(scope="module")
def calm_weights(lab, tmp_path_factory):
    lab.dress_nodes()
    with lab.namespace() as space:
        write_fashion_mnist(space.data)
        start(space, tmp_path_factory.mktemp("calm"), "held_train.py")
        space.wait_for_jobs()
        return read_summary(space.output)["weights_sha256"]


@pytest.fixture
def training(calm_weights, space, tmp_path):
    """A run in the middle of its first epoch, in which any crash would be fatal."""
    (space.data / "hold").touch()
    start(space, tmp_path, "held_train.py", set_env("TORCHGANG_MAX_RESTARTS", 0), put("/spec/backoffLimitPerIndex", 0))
    wait_until(lambda: "step 5/" in space.logs(), "training to start", pause=0.5)
    return space


def name(pod):
    return pod["metadata"]["name"]


def finish(space, calm_weights, generation=2):
    """Let the run go on at full speed once it has started anew. Returns the steps that rank 0 has trained."""
    wait_until(lambda: list(space.output.rglob(f".generations/{generation}.json")), f"generation {generation}")
    (space.data / "hold").unlink()
    space.wait_for_jobs()
    assert read_summary(space.output)["weights_sha256"] == calm_weights
    assert [line["step"] for line in read_metrics(space.output)] == list(range(5, STEPS + 1, 5))
    return len(next(space.output.rglob("steps-of-rank-0")).read_text())


def still_there(space, pod):
    return name(pod) in map(name, space.pods().values())


def recovered(space):
    """The pods, once the second generation has resumed."""
    wait_until(lambda: "resumed from step" in space.logs(), "the second generation", pause=1)
    return space.pods()


def test_the_eviction_api_on_pod_1_and_then_on_pod_0(training, calm_weights):
    first = training.pods()
    training.evict(first[1])
    second = recovered(training)
    assert name(second[0]) == name(first[0])

    training.evict(second[0])
    assert finish(training, calm_weights, generation=3) == STEPS
    assert still_there(training, second[1])


def test_a_drain_and_then_scheduler_preemption(lab, training, calm_weights):
    first = training.pods()
    node = first[1]["spec"]["nodeName"]
    lab.kubectl("drain", node, "--delete-emptydir-data", "--pod-selector=torchgang.dev/run")
    wait_until(lambda: "waiting for pod 1" in training.logs(), "pod 0 to say whom it waits for", pause=0.5)
    lab.kubectl("uncordon", node)
    second = recovered(training)
    assert name(second[0]) == name(first[0])

    # Not namespaced, so it needs a name that no other test uses.
    lab.kubectl("create", "priorityclass", training.name, "--value=1000")
    template = second[0]["spec"]
    container = {key: template["containers"][0][key] for key in ("name", "image", "resources", "securityContext")}
    urgent = {
        "priorityClassName": training.name,
        "restartPolicy": "Never",
        "nodeSelector": {"kubernetes.io/hostname": template["nodeName"]},
        "securityContext": template["securityContext"],
        "containers": [container | {"command": ["true"]}],
    }
    training.apply(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": urgent}))
    assert finish(training, calm_weights, generation=3) == STEPS
    assert still_there(training, second[1])
    assert "Preempted" in training.kubectl("get", "events")


def test_a_suspended_and_resumed_job(training, calm_weights):
    (job,) = training.get("jobs")
    training.kubectl("patch", "job", name(job), "--patch", '{"spec": {"suspend": true}}')
    wait_until(lambda: not training.get("pods"), "the pods to go", pause=0.5)
    training.kubectl("patch", "job", name(job), "--patch", '{"spec": {"suspend": false}}')
    assert finish(training, calm_weights) == STEPS


def test_a_forced_delete(calm_weights, space, tmp_path):
    (space.data / "hold").touch()
    start(space, tmp_path, "held_train.py", set_env("TORCHGANG_MAX_RESTARTS", 0))
    wait_until(lambda: "step 5/" in space.logs(), "training to start", pause=0.5)
    pods = space.pods()
    space.kubectl("delete", "pod", name(pods[0]), "--force", "--grace-period=0", "--wait=false")
    finish(space, calm_weights)
    assert still_there(space, pods[1])


def test_a_network_partition(lab, training, calm_weights):
    pods = training.pods()
    cut_off = pods[1]["spec"]["nodeName"]
    lab.run("ip", "link", "set", cut_off, "down")
    try:
        wait_until(lambda: "pod 1 has gone silent" in training.kubectl("logs", name(pods[0])), "the silence", pause=0.5)
    finally:
        lab.run("ip", "link", "set", cut_off, "up")
    finish(training, calm_weights)
    assert all(still_there(training, pod) for pod in pods.values())


def test_running_out_of_memory_spends_the_budget_and_fails_the_job(space, tmp_path):
    (space.data / "do-1").write_text("hoard = [bytearray(b'x' * 2**20) for _ in range(400)]")
    memory = [put(f"trainer/resources/{bound}/memory", "150Mi") for bound in ("requests", "limits")]
    start(space, tmp_path, "worker.py", *memory, put("/spec/backoffLimitPerIndex", 1))
    space.wait_for_jobs("Failed")
    states = [pod["status"]["containerStatuses"][0]["state"]["terminated"] for pod in space.get("pods")]
    # With cgroup v2 the kernel kills the container whole, and with v1 only the worker.
    assert any(state["exitCode"] == 137 or "ran out of memory" in state["message"] for state in states)


def test_a_pod_that_never_comes_fails_the_job_and_frees_the_gpus(space, tmp_path):
    start(space, tmp_path, "worker.py", put("/spec/parallelism", 3), set_env("TORCHGANG_MEET_SECONDS", 15))
    space.wait_for_jobs("Failed")
    pods = space.get("pods")
    assert {pod["status"]["phase"] for pod in pods} == {"Failed"}
    # Two GPUs for three pods; the scheduler decides which one goes without.
    named = re.findall(
        r"pods? ([\d, ]+) of train-\w+ did not arrive within 15 s", " ".join(space.termination_messages())
    )
    timed_out = {name(pod).split("-")[-2] for pod in pods if "did not arrive" in json.dumps(pod["status"])}
    assert named
    assert not timed_out & set(named[0].split(", "))
