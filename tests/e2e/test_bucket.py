"""Runs whose output volume is a real S3 server, mounted anew for each pod."""

import contextlib
import hashlib
import json
import os
import re
import threading
import time
from types import SimpleNamespace

import pytest
import torch

from download import download
from tests.lab.bucket import running_bucket
from tests.launcher.steering import WORKER, order, shipping
from tests.launcher.test_own_files import resuming
from tests.pods import Pods
from tests.support import ROOT, SCRIPTS, TINY, read_metrics, read_scalars, wait_until, write_fashion_mnist, write_wheel
from torchgang_runtime import volume


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with running_bucket(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def bucket(served):
    yield served
    served.unmount_all()


def start(pods, bucket, *indexes, **env):
    for index in indexes:
        mount = bucket.mount()
        pods.start(index, TORCHGANG_OUTPUT_ROOT=mount, TORCHGANG_BUCKET_DIRS=mount, **env)


def test_the_mount_allows_no_more_than_a_bucket_does(bucket):
    (file := bucket.mount() / "file").write_text("text")

    def append():
        with file.open("a") as opened:
            opened.write("more")

    for act in (append, lambda: file.rename(file.with_name("new")), lambda: file.with_name("link").symlink_to(file)):
        with pytest.raises(OSError):
            act()


def test_of_two_that_create_one_name_at_once_one_wins(bucket, monkeypatch):
    """Both open it before either uploads, and both upload before either's wait is over."""
    mounts, both, won = [bucket.mount(), bucket.mount()], threading.Barrier(2), {}
    monkeypatch.setenv("TORCHGANG_BUCKET_DIRS", ":".join(map(str, mounts)))
    monkeypatch.setattr(os, "fsync", lambda _: both.wait(60))
    monkeypatch.setattr(volume, "time", SimpleNamespace(sleep=lambda seconds: (both.wait(60), time.sleep(seconds))))

    def create(mount):
        won[mount.name] = volume.create(mount / "1.json", mount.name.encode())

    threads = [threading.Thread(target=create, args=[mount]) for mount in mounts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(won.values()) == [False, True]
    assert won[(mounts[0] / "1.json").read_text()]


@pytest.mark.parametrize(
    ("script", "params", "in_memory"),
    [("trainer/train.py", TINY | {"epochs": 6}, False), ("examples/fsdp/src/train.py", {"steps": 120}, True)],
    ids=["trainer, saved by the ranks", "fsdp, flushed by the launchers"],
)
def test_evictions_and_a_kill_in_mid_save_end_with_an_undisturbed_runs_weights(
    bucket, tmp_path, script, params, in_memory
):
    command = ["torchrun", str(SCRIPTS / "halting_saver.py"), str(ROOT / script)]
    settings = {"params": params, "TORCHGANG_DATA_DIR": write_fashion_mnist(tmp_path), "TORCHGANG_RUN": tmp_path.name}
    settings |= {} if in_memory else {"TORCHGANG_SNAPSHOT_DIR": ""}
    halt = tmp_path / ("no-flush-0" if in_memory else "halt")
    with Pods(tmp_path / "calm", 2, command, **settings) as calm:
        assert calm.start().wait() == [0, 0]
    (tmp_path / "hold").touch()
    with Pods(tmp_path / "rough", 2, command, TORCHGANG_CHECKPOINT_SECONDS=1, **settings) as pods:
        start(pods, bucket, 0, 1)
        pods[0].wait_for_step(1, 2)
        assert pods[1].evict() == 143
        start(pods, bucket, 1)
        wait_until(lambda: (now := pods[0].progress(2)) and now.saved > pods[0].progress(1).step + 1, "a timed save")
        halt.touch()
        experiment = bucket.mount() / tmp_path.name / "experiment"
        wait_until(lambda: is_in_live_log(b"generation 2", experiment / "logs/pod-0"), "the log of a running pod")
        newest = max(wait_until(lambda: torn_in(experiment), "the torn checkpoint"))
        pods[0].kill()
        halt.unlink()
        start(pods, bucket, 0)
        pods[0].wait_for_step(3, int(newest.name.split("-")[1]) + 1)
        assert [pods[0].evict(), pods[1].evict()] == [143, 143]
        (tmp_path / "hold").unlink()
        start(pods, bucket, 0, 1, TORCHGANG_CHECKPOINT_SECONDS=300)
        assert pods.wait() == [0, 0]

    undisturbed = next((tmp_path / "calm/output").glob("*/experiment"))
    ours, theirs = (torch.load(each / "model.pt") for each in (experiment, undisturbed))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)
    assert all("warning" not in pod.log for pod in pods.all)
    for evicted, next_one in ((pods.all[0], pods.all[0]), (pods.all[3], pods.all[4])):
        (step,) = re.findall(r"told to stop: step (\d+) is saved", evicted.log)
        assert f"resumed from step {step}\n" in next_one.log
    assert b"the run has finished" in read_all(experiment / "logs/pod-1")
    reports = (experiment / "reports.jsonl").read_text().splitlines()
    assert [json.loads(line)["began"] for line in reports] == list(range(120))
    if script == "trainer/train.py":
        # A checkpoint holds the mean of the ranks' running losses, so a report across a resume is rounded otherwise.
        losses = pytest.approx([each["loss"] for each in read_metrics(undisturbed)], rel=1e-5)
        assert [each["loss"] for each in read_metrics(experiment)] == losses
        assert [loss for _, loss in read_scalars(experiment)["loss"]] == losses


def read_all(directory):
    return b"".join(file.read_bytes() for file in sorted(directory.glob("*")))


def is_in_live_log(text, directory):
    """Mountpoint fails a read of a file that its writer replaces at that moment."""
    with contextlib.suppress(OSError):
        return text in read_all(directory)


def torn_in(experiment):
    return [each for each in experiment.glob("checkpoints/step-*-g2-*") if not (each / "manifest.json").exists()]


def test_packages_are_installed_once_and_go_as_archives(bucket, tmp_path):
    write_wheel(tmp_path / "wheels", "extra")
    lines = json.dumps(["--no-index", f"--find-links {tmp_path}/wheels", "extra"])
    command = ["python3", "-c", "import extra"]
    with Pods(tmp_path, 2, command, TORCHGANG_REQUIREMENTS=lines, TORCHGANG_RUN="packages") as pods:
        start(pods, bucket, 0, 1)
        assert pods.wait() == [0, 0]
    assert sum("torchgang: installing" in pod.log for pod in pods.all) == 1
    stored = sorted(path.suffix or path.name for path in bucket.mount().glob(".packages/**/*") if path.is_file())
    # One for the list of requirements, which points at one for the packages that it resolves to.
    assert stored == [".done", ".done", ".needs", ".tar", ".tar", "used-by-run-abc", "used-by-run-abc"]


def test_an_unchanged_scripts_files_are_kept_and_resumed_from_under_a_new_leader(bucket, tmp_path):
    settings = resuming("*.json") | {"TORCHGANG_MIN_NODES": 1, "TORCHGANG_GATHER_SECONDS": 100, "TORCHGANG_RUN": "own"}
    with Pods(tmp_path, 2, WORKER, **settings) as pods:
        order(pods, "do-0-in-1", "Path('1.json').write_text('[1]'); print('written'); stuck_in_a_collective()")
        order(pods, "do-0-in-2", "print('reads', Path(sys.argv[-1]).read_text()); Path('1.json').write_text('[2]')")
        for index in (0, 1):
            (tmp_path / f"code-{index}").mkdir()
            start(pods, bucket, index, **shipping(tmp_path / f"code-{index}"))
        first = wait_until(lambda: [pod for pod in pods.all if "written" in pod.log], "the checkpoint")[0]
        assert first.evict() == 143
        (other,) = (pod for pod in pods.all if pod is not first)
        other.wait_for("reads [1]")
        order(pods, "finish")
        assert other.wait() == 0
    assert (bucket.mount() / "own/experiment/working-folder/1.json").read_text() == "[2]"


def test_a_download_goes_on_from_what_a_lost_pod_has_left(bucket, tmp_path, monkeypatch, capsys):
    (tmp_path / "set.bin").write_bytes(content := os.urandom(3000))
    (lost := bucket.mount() / "data").mkdir()
    (lost / ".set.bin.0000.partial").write_bytes(content[:1000])
    monkeypatch.setenv("TORCHGANG_BUCKET_DIRS", str(mount := bucket.mount()))
    download([tmp_path.as_uri()], {"set.bin": [hashlib.md5(content).hexdigest()]}, mount / "data")
    assert "from byte 1000" in capsys.readouterr().out
    assert {file.name: file.read_bytes() for file in lost.iterdir()} == {"set.bin": content}
