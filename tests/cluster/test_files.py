"""Which volume `results` and `delete --purge` go to, and what arrives from it."""

import contextlib
import subprocess
import sys

from tests.cluster.recorded import Recorded
from tests.support import contents_of
from torchgang import package
from torchgang.cluster.actions import files
from torchgang.cluster.actions.helper_pod import OutputVolume, output_of
from torchgang.cluster.model.revisions import find


def test_the_runs_own_pvc_is_found_behind_a_sidecar():
    job = package.read("base/job.yaml")
    pod = job["spec"]["template"]["spec"]
    # Where a Kustomize patch puts it.
    pod["containers"].insert(0, {"name": "sidecar"})
    next(each for each in pod["volumes"] if each["name"] == "output")["persistentVolumeClaim"]["claimName"] = "mine"
    pvcs = [
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
        for name in ("mine", "torchgang-output")
    ]
    cluster = Recorded([job, *pvcs])

    assert output_of(cluster, find(cluster, "job/train"), None).volume["persistentVolumeClaim"]["claimName"] == "mine"


class Here(Recorded):
    def start(self, *arguments, stderr=None):
        command = [sys.executable, *arguments[arguments.index("python3") + 1 :]]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr)


def test_a_directory_arrives_whole(tmp_path, monkeypatch):
    (source := tmp_path / "volume/run/é x").mkdir(parents=True)
    (source / "empty").touch()
    (source / "weights").write_bytes(bytes(range(256)) * 100)
    (source / "same").hardlink_to(source / "weights")
    (source / "latest").symlink_to("weights")
    (target := tmp_path / "here").mkdir()
    monkeypatch.setattr(files, "helper_pod", lambda *_, **__: contextlib.nullcontext("pod"))
    output = OutputVolume(template={}, container={}, volume={}, mount={}, root=str(tmp_path / "volume"), nodes=[])

    assert files.copy(Here([]), output, "run", target, image=None, checkpoints=True, on_file=lambda size: None) == 4
    assert contents_of(target) == contents_of(tmp_path / "volume")
