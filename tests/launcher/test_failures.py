"""Each class of failure spends its own budget, and no other."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.launcher.simulation import Fault, Shape, World
from tests.launcher.steering import UNDER_TORCHRUN, WORKER, finish, order, saved, wait_for_training
from tests.pods import Pods
from tests.support import processes_with, wait_until
from torchgang_gang import budgets
from torchgang_gang.protocol import Failure
from torchgang_runtime import contract
from torchgang_runtime.progress import Progress
from torchgang_workers import gpus, processes

STEPS = "from torchgang_runtime.progress import ProgressFile; note = ProgressFile({resumed}, 100)"
ECC = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"


@pytest.mark.parametrize(("command", "sick"), [(WORKER, 0), (UNDER_TORCHRUN, 1)])
def test_a_pod_on_a_sick_node_is_replaced_and_the_run_goes_on(tmp_path, command, sick):
    with Pods(tmp_path, 2, command, TORCHGANG_MAX_RESTARTS=0, TORCHGANG_NODE_NAME="gpu-7") as pods:
        order(pods, f"do-{sick}-in-1", ECC)
        assert pods.start()[sick].wait() == 1
        last = pods[sick].last_words
        assert (last.cause.reason, last.node, "uncorrectable ECC" in last.cause.message) == (
            "node-fault",
            "gpu-7",
            True,
        )
        pods.start(sick)[sick].wait_for("trains in generation 2")
        finish(pods)
    assert len(pods.all) == 3


def test_a_crash_after_which_the_driver_misses_a_gpu_is_the_nodes(tmp_path):
    (smi := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncat {tmp_path}/cards\n")
    smi.chmod(0o755)
    (tmp_path / "cards").write_text("535.1, L4, GPU-a\n535.1, L4, GPU-b\n")
    with Pods(tmp_path, 1, WORKER, PATH=f"{tmp_path}:/bin") as pods:
        order(pods, "do-0-in-1", "raise RuntimeError('NCCL error')")
        order(pods, "do-0-in-2", "(orders / 'cards').write_text('535.1, L4, GPU-a'); raise RuntimeError('NCCL error')")
        assert pods.start().wait() == [1]
    assert re.match(r"pod 0: a GPU is lost \(.*GPU-a\)\), after RuntimeError: NCCL error", pods[0].message)
    assert "restart 1 of 3" in pods[0].log


@pytest.mark.parametrize(
    ("error", "given", "is_nodes"),
    [
        ("CUDA unknown error - this may be due to an incorrectly set up environment", "0", True),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "0", True),
        ("Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized", "0", True),
        ("Cuda failure 999 'unknown error'", "0", True),
        ("No CUDA GPUs are available", "0", True),
        ("No CUDA GPUs are available", "", False),
        ("CUDA error: device-side assert triggered", "0", False),
        ("CUDA error: an illegal memory access was encountered", "0", False),
        ("CUDA error: no kernel image is available for execution on the device", "0", False),
    ],
)
def test_only_errors_that_another_node_would_not_give_are_the_nodes(monkeypatch, error, given, is_nodes):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    assert bool(gpus.fault_in(f"RuntimeError: {error}")) is is_nodes


@pytest.mark.parametrize(
    ("code", "settings", "generations"),
    [
        ("import absent", {}, 2),
        (f"{STEPS.format(resumed=5)}; note.write(5, 5); 1 / 0", {}, 2),
        (f"{STEPS.format(resumed=5)}; note.write(6, 5); 1 / 0", {}, 4),
        ("import os; raise OSError(os.environ['TORCHGANG_GENERATION'])", {}, 4),
        ("import absent", {"TORCHGANG_MAX_RESTARTS": 3}, 4),
    ],
    ids=["an import", "in the first step", "after the first step", "another error each time", "a number that was set"],
)
def test_the_same_error_before_the_first_step_is_tried_only_twice(tmp_path, code, settings, generations):
    with Pods(tmp_path, 1, [sys.executable, "-c", code], **settings) as pods:
        assert pods.start().wait() == [70]
    assert pods[0].last_words.generation == generations
    assert ("the same error twice before the first step" in pods[0].message) == (generations == 2)


def test_a_script_that_reports_no_steps_is_past_its_start_after_a_minute():
    failure = Failure("crashed", "rank 0", "OSError: stale handle")
    assert [bool(budgets.early_error(failure, [], lasted)) for lasted in (59, 61)] == [True, False]
    assert budgets.early_error(failure, [Progress(5, 5, 5, 9, 1)], 600)


@pytest.mark.parametrize("resumes", [True, False], ids=["after it has resumed", "before it has resumed"])
def test_a_checkpoint_refills_the_budget_though_the_leader_dies(tmp_path, resumes):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_MAX_RESTARTS=1) as pods:
        order(pods, "do-0-in-1", "1 / 0")
        order(pods, "do-0-in-2", f"{STEPS.format(resumed=0)}; note.write(20, 20); stuck_in_a_collective()")
        order(pods, "do-0-in-3", f"{STEPS.format(resumed=20)}; {'note.write(21, 20)' * resumes or 'pass'}; 1 / 0")
        pods.start()
        record = pods.output / ".generations/2.progress"
        wait_until(lambda: record.exists() and record.stat().st_size, "the checkpoint to be on record")
        pods[0].kill()
        if resumes:
            record.unlink()  # as if the leader had died a moment earlier
        wait_for_training(pods.start(), 4)
        finish(pods)
    assert pods[0].last_words.restarts == 3


def test_a_new_job_of_a_failed_revision_has_a_new_budget(tmp_path):
    with Pods(tmp_path, 1, [sys.executable, "-c", "1 / 0"], TORCHGANG_MAX_RESTARTS=1) as pods:
        for uid, last in (("first", 2), ("second", 4)):
            assert pods.start(TORCHGANG_JOB_UID=uid).wait() == [70]
            assert (pods[0].last_words.generation, pods[0].last_words.restarts) == (last, 1)


def test_workers_that_take_longer_to_die_than_a_pod_may_be_silent_still_spend_the_budget():
    world = World(Shape(2, 2), seed=0)
    world.run([Fault(3, "slow to die", 0, 15), Fault(0, "slow to die", 1, 15), Fault(0, "crash for ever", 0, 0)])
    assert world.jobs[0].failure.message.startswith("giving up after 3 crashes")
    assert len(world.generations) == 3


def test_pods_that_keep_losing_touch_do_not_restart_for_ever():
    world = World(Shape(2, 2), seed=0)
    while world.jobs[0].failure is None:
        world.tick()
        assert len(world.generations) <= 11
        pod = world.jobs[0].pods.get(1)
        if pod and pod.workers and pod.workers.gone_at is None and not pod.is_cut_off:
            pod.workers.hangs, pod.deaf_until, pod.mute_until = True, world.now + 6, world.now + 6
    assert "pods have lost touch 11 times with no progress" in world.jobs[0].failure.message


def test_a_step_that_outlasts_the_grace_period_is_warned_of_before_and_after(tmp_path):
    slow = "\nfor step in range(1, 99): note.write(step, 0); time.sleep(4 if step == 1 else 99)"
    with Pods(tmp_path, 1, WORKER, TORCHGANG_GRACE_SECONDS=5) as pods:
        order(pods, "do-0", f"signal.signal(15, signal.SIG_IGN); {STEPS.format(resumed=0)}{slow}")
        pods.start()[0].wait_for("and a pod that is told to stop has 3 s")
        assert pods[0].evict() == 143
    assert "did not stop within 3 s, so the steps after 0 are lost" in pods[0].log


def test_daemons_are_told_to_stop_and_none_outlives_its_generation(tmp_path):
    helper = (
        "import signal, sys, time; signal.signal(15, lambda *_: sys.exit('helper stops')); print('up'); time.sleep(999)"
    )
    start = f"""import subprocess
subprocess.Popen([sys.executable, '-c', {helper!r}], start_new_session=True)
subprocess.run('trap "" TERM; /bin/sleep 999 &', shell=True, env={{'MARK': '{tmp_path}/mark'}}, start_new_session=True)
stuck_in_a_collective()"""
    with Pods(tmp_path, 1, WORKER, TORCHGANG_GRACE_SECONDS=1000) as pods:
        order(pods, "do-0", start)
        pods.start()[0].wait_for("\nup\n")
        wait_until(lambda: processes_with(tmp_path / "mark"), "the daemon")
        assert pods[0].evict() == 143
    assert (saved(pods), processes_with(tmp_path / "mark")) == (["1-0"], [])
    assert "helper stops" in pods[0].log


@pytest.mark.parametrize("removed", ["$TMPDIR/torch*", "$TMPDIR/.torch*"])
def test_a_script_may_empty_tmp(tmp_path, removed):
    with Pods(tmp_path, 1, WORKER) as pods:
        order(pods, "do-0-in-1", f"os.system('rm -rf {removed}'); time.sleep(1); raise KeyError('later')")
        order(pods, "do-0-in-2", "import torchgang_loop; torchgang_loop.params()")
        wait_for_training(pods.start(), 2)
        finish(pods)
    assert "restart 1 of 3, because the command of pod 0 failed first: KeyError: 'later'" in pods[0].log


def test_a_log_that_nobody_reads_does_not_keep_a_pod_from_stopping(tmp_path):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_GRACE_SECONDS=5) as pods:
        order(pods, "do-0", "(orders / 'loud').touch(); print('x' * 10_000_000)")
        pods.start(stdout=subprocess.PIPE)
        wait_until((tmp_path / "loud").exists, "the flood")
        pods[0].process.send_signal(signal.SIGTERM)
        assert pods.wait() == [143]
        pods[0].process.stdout.close()
        assert pods[0].processes() == []


def failure_after(tmp_path, printed):
    script = f"import os; print({printed!r}); print('frame #1: c10::Error\\n' * 900); os.abort()"
    with Pods(tmp_path, 1, [sys.executable, "-c", script], TORCHGANG_MAX_RESTARTS=0) as pods:
        return pods.start().wait(), pods[0].last_words.cause


@pytest.mark.parametrize(
    ("printed", "status", "reason"),
    [
        ("CUDA error: uncorrectable ECC error encountered", 1, "node-fault"),
        ("what():  CUDA error: out of memory", 70, "gpu-out-of-memory"),
        ("Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)", 70, "crashed"),
    ],
)
def test_an_abort_is_named_by_its_error_however_much_is_printed_after_that(tmp_path, printed, status, reason):
    statuses, cause = failure_after(tmp_path, printed)
    assert (statuses, cause.reason, printed in cause.message) == ([status], reason, True)


@pytest.mark.parametrize(
    ("error", "follows"),
    [
        ("DistBackendError: NCCL error in: x.cpp, invalid usage. Duplicate GPU detected : rank 0 and rank 1", False),
        ("DistBackendError: NCCL error: unhandled cuda error. Cuda failure 2 'out of memory'", False),
        ("DistBackendError: NCCL error: remote process exited or there was a network error", True),
    ],
)
def test_only_some_of_nccls_errors_follow_from_a_lost_peer(error, follows):
    assert bool(re.search(contract.PEER_LOST, error)) is follows


def test_a_process_lives_until_its_last_thread_has_ended():
    code = "import ctypes, sys, threading; threading.Thread(target=sys.stdin.read).start()\n"
    code += "ctypes.CDLL(None).pthread_exit(0)"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE, "its first thread to end")
        assert processes.state(process.pid) and process.pid in processes.descendants()
        process.kill()
        wait_until(lambda: processes.state(process.pid) is None, "its last")
