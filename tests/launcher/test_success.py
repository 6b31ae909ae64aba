"""A run succeeds only once it has trained to its end, and its results are whole."""

import contextlib
import errno
import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from tests.launcher.simulation import SETTINGS
from tests.launcher.steering import WORKER, finish, order, shipping, wait_for_training
from tests.pods import Pods
from tests.support import wait_until
from torchgang_runtime.log import Log
from torchgang_workers.results import PodGeneration, Results

SIZE = 400 << 20


@pytest.mark.parametrize("first", ["launcher", "script"])
def test_a_signal_to_all_of_a_pods_processes_is_no_success(tmp_path, first):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_MAX_RESTARTS=0) as pods:
        order(pods, "do-0-in-1", "signal.signal(15, lambda *_: os._exit(0)); print('hasty'); stuck_in_a_collective()")
        pods.start()[0].wait_for("hasty")
        launcher = pods[0].process
        (script,) = (pid for pid in pods[0].processes() if psutil.Process(pid).cmdline() == WORKER)
        if first == "launcher":
            # It gets the CPU only once the script has exited.
            launcher.send_signal(signal.SIGSTOP)
            launcher.terminate()
        os.kill(script, signal.SIGTERM)
        wait_until(lambda: script not in pods[0].processes(), "the script to exit", pause=0.001)
        launcher.send_signal(signal.SIGCONT if first == "launcher" else signal.SIGTERM)
        assert pods.wait() == [143]
        wait_for_training(pods.start(), 2)


def test_a_pod_killed_while_it_copies_the_model_leaves_none_and_the_run_trains_again(tmp_path):
    command = [sys.executable, "-c", f"open('model.pt', 'wb').truncate({SIZE})"]
    with Pods(tmp_path, 1, command, **shipping(tmp_path)) as pods:
        kept, marker = pods.output / "working-folder", pods.output / ".generations/finished"
        pods.start()
        wait_until(lambda: list(kept.glob(".*")), "the copy to begin", pause=0.001)
        pods[0].process.send_signal(signal.SIGSTOP)
        assert not marker.exists()
        assert [file.stat().st_size for file in kept.glob("model.pt")] in ([], [SIZE])
        pods[0].kill()
        assert pods.start().wait() == [0]
        assert {file.name: file.stat().st_size for file in kept.iterdir()} == {"model.pt": SIZE}
    shutil.rmtree(kept)


def test_a_copy_outlasts_a_bad_moment_of_a_volume_that_cannot_rename(tmp_path, monkeypatch):
    env = {name: str(value) for name, value in shipping(tmp_path).items()}
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    results = Results(
        SETTINGS._replace(has_own_code=True, output_root=tmp_path / "out"),
        env | {"TORCHGANG_OUTPUT_DIR": str(tmp_path / "out")},
        print,
        Log(),
    )
    results.prepare(current := PodGeneration(1), print)
    (tmp_path / "code/model.pt").write_bytes(b"weights")
    errors = iter([errno.ESTALE])

    def refuse(*_):
        raise OSError(next(errors, errno.ENOSYS), "not now")

    monkeypatch.setattr("pathlib.Path.replace", refuse)
    assert results.keep(current, lambda: None, lambda: None, has_succeeded=True) == ""
    assert [(file.name, file.read_bytes()) for file in tmp_path.glob("out/*/*")] == [("model.pt", b"weights")]


def test_a_write_that_the_volume_has_lost_fails_the_run_though_a_second_try_would_pass(tmp_path, monkeypatch):
    errors = [OSError(errno.EIO, "Input/output error")]

    def flush(_):
        if errors:
            raise errors.pop()

    monkeypatch.setattr("torchgang_runtime.volume.flush", flush)
    results = Results(SETTINGS, {"TORCHGANG_OUTPUT_DIR": str(tmp_path)}, print, Log())
    error = results.keep(PodGeneration(1), lambda: None, lambda: None, has_succeeded=True)
    assert error == "the output volume has lost a write: Input/output error."


def test_a_run_whose_directory_is_removed_goes_on_and_ends(tmp_path):
    with Pods(tmp_path, 2, [sys.executable, "-c", REMAKES], TORCHGANG_MAX_RESTARTS=1) as pods:
        pods.start()[0].wait_for("generation 1:")
        wait_until(lambda: shutil.rmtree(pods.output, ignore_errors=True) or not pods.output.exists(), "its removal")
        order(pods, "crash")
        pods[1].wait_for("generation 2:")
        finish(pods)
    assert (pods.output / ".generations/finished").exists()


REMAKES = """
import os, time
orders = os.environ["TORCHGANG_DATA_DIR"]
while not os.path.exists(orders + "/finish"):
    assert not (os.path.exists(orders + "/crash") and os.environ["TORCHGANG_GENERATION"] == "1")
    time.sleep(0.05)
"""


@contextlib.contextmanager
def frozen_volume(pods):
    """The leader blocks in its next look at the lease, as on a mount whose server is away."""
    trap = pods.output / ".generations/1.wanted"
    os.mkfifo(trap)
    with trap.open("wb"):
        yield
        trap.unlink()


def test_a_frozen_volume_is_named_and_silences_no_pod(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_SILENCE_SECONDS=3) as pods:
        wait_for_training(pods.start(), 1)
        with frozen_volume(pods):
            pods[1].wait_for("warning: the output volume does not answer")
            order(pods, "finish")
            wait_until(lambda: pods[1].events[-1].state == "finishing", "the workers to end")
            time.sleep(1)
            assert [pod.process.poll() for pod in pods.all] == [None, None]
        assert pods.wait() == [0, 0]
    assert "stopping" not in pods[0].log + pods[1].log


def test_a_volume_that_stays_frozen_fails_the_run_by_name(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_MEET_SECONDS=8) as pods:
        wait_for_training(pods.start(), 1)
        with frozen_volume(pods):
            order(pods, "finish")
            assert pods.wait() == [70, 70]
    assert pods[1].message == "giving up after 8 s: the output volume does not answer"
    assert not (pods.output / ".generations/finished").exists()


def test_a_volume_that_is_frozen_from_the_start_fails_the_pod_by_name(tmp_path):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_MEET_SECONDS=1) as pods:
        (pods.output / ".generations").mkdir(parents=True)
        (pods.output / ".generations/finished").touch()
        os.mkfifo(pods.output / "experiment.json")
        assert pods.start().wait() == [70]
    assert pods[0].last_words.cause.reason == "volume"
