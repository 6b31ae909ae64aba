"""Node groups, MPI, TensorFlow and API access, as plain Jobs. tests/controllers has the other APIs."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.function.runs import Rendered, render, run_program, write_run
from tests.support import BIN, ROOT, TINY, TOOLS, read_summary, wait_until
from torchgang.kube import manifests
from torchgang.render import render_path

SMALL = {"requests": {"cpu": "100m", "memory": "256Mi"}}
TENSORFLOW = Path(sys.prefix, "tensorflow/bin")
ON_CPUS = ["gpu={count: 0}", f"resources={json.dumps(SMALL)}"]


def read_result(directory, name):
    (file,) = directory.rglob(name)
    return json.loads(file.read_text())


def test_pytorch_trains_over_two_unequal_groups(space, tmp_path):
    groups = [{"name": "big", "processesPerNode": 2}, {"name": "none", "nodes": 0}, {"name": "small"}]
    rendered = render(tmp_path, platform="onprem", gpu={"count": 0}, groups=groups, resources=SMALL, params=TINY)

    space.apply(manifests.dump(rendered))

    assert len(space.wait_for_jobs()) == 2
    summary = read_summary(space.output)
    assert (summary["step"], summary["ranks"]) == (60, 3)
    assert summary["accuracy"] > 0.5


def test_open_mpi_puts_each_rank_on_its_host(space):
    groups = [
        {"name": "wide", "processesPerNode": 3, "nodeSelector": {"kubernetes.io/hostname": "node1"}},
        {"name": "narrow", "nodes": 2, "nodeSelector": {"kubernetes.io/hostname": "node2"}},
    ]
    launcher = {"resources": SMALL, "processesPerNode": 1}
    overrides = ["api=job", f"groups={json.dumps(groups)}", f"mpi.launcher={json.dumps(launcher)}", *ON_CPUS]
    rendered = Rendered(render_path(ROOT / "examples/mpi/run.yaml", overrides))

    space.apply(manifests.dump(rendered))

    assert len(space.wait_for_jobs()) == 3
    name = rendered.of("Service")[0]["metadata"]["name"]
    hosts = ["launcher-0", "wide-0", "wide-0", "wide-0", "narrow-0", "narrow-1"]
    assert read_result(space.output, "ranks.json") == [{"host": f"{name}-{host}", "sum": 21} for host in hosts]


def test_an_mpi_run_starts_again_after_a_worker_is_evicted(space, tmp_path):
    # In the first generation every rank stays, so that the eviction cannot come too late.
    script = 'cd "$TORCHGANG_OUTPUT_DIR"; touch "rank-$TORCHGANG_GENERATION-$OMPI_COMM_WORLD_RANK"; '
    script += '[ "$TORCHGANG_GENERATION" != 1 ] || exec sleep 1000'
    spec = {"gpu": {"count": 0}, "resources": SMALL, "mpi": {"launcher": {"resources": SMALL}}}
    rendered = render(tmp_path, platform="onprem", framework="mpi", command=["sh", "-c", script], **spec)
    space.apply(manifests.dump(rendered))
    wait_until(lambda: len(list(space.output.rglob("rank-1-*"))) == 2, "both ranks")

    space.evict(space.pods()[1])

    space.wait_for_jobs()
    assert sorted(path.name for path in space.output.rglob("rank-*")) == [
        "rank-1-0",
        "rank-1-1",
        "rank-2-0",
        "rank-2-1",
    ]


def test_a_local_run_runs_every_mpi_rank_on_this_machine(tmp_path):
    groups = "groups=[{name: a, processesPerNode: 2}, {name: b}]"

    done = run_program(
        "torchgang", "local", ROOT / "examples/mpi/run.yaml", "--set", groups, "--set", ON_CPUS[0], cwd=tmp_path
    )

    assert done.returncode == 0, done.stderr.decode()
    assert [rank["sum"] for rank in read_result(tmp_path, "ranks.json")] == [6] * 3


def test_an_mpi_run_whose_rank_fails_is_no_success(tmp_path):
    command = ["sh", "-c", "exit $OMPI_COMM_WORLD_RANK"]
    path = write_run(tmp_path, framework="mpi", command=command, launcher={"maxRestarts": 0})

    done = run_program("torchgang", "local", path, cwd=tmp_path, text=True)

    assert (done.returncode, "giving up after one crash" in done.stderr) == (1, True)


@pytest.mark.parametrize("example", ["multi-worker", "mirrored"])
def test_tensorflow_trains(space, example):
    path = f"env.PATH={TENSORFLOW}:/usr/bin:/bin"

    space.apply(manifests.dump(render_path(ROOT / f"examples/tensorflow/{example}.yaml", ["api=job", path, *ON_CPUS])))

    space.wait_for_jobs()
    assert read_result(space.output, "fit.json") == pytest.approx({"slope": 3, "intercept": 2, "replicas": 2}, abs=1e-3)


def test_kubectl_in_a_pod_lists_pods_and_cannot_read_a_secret(space):
    shutil.copy(TOOLS / "kubectl", space.data)
    space.kubectl("create", "secret", "generic", "keys", "--from-literal=key=hidden")
    example = ROOT / "examples/api-access/run.yaml"
    script = manifests.load(example.read_bytes())[0]["spec"]["command"][-1]
    script += "; kubectl get secret keys -o yaml; kubectl delete pods --all; true"
    # This cluster has no kube-proxy to serve the API's Service.
    env = {"KUBERNETES_SERVICE_HOST": "10.77.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
    env["PATH"] = os.pathsep.join([str(BIN), "/usr/bin", "/torchgang/data"])

    space.apply(manifests.dump(render_path(example, [f"command.2={script}", f"env={json.dumps(env)}", *ON_CPUS])))

    space.wait_for_jobs()
    log, name = space.logs(), space.pods()[0]["metadata"]["name"]
    assert f"] pod/{name}\n" in log
    assert 'secrets "keys" is forbidden' in log
    assert 'cannot delete resource "pods"' in log
