"""Real launchers, real signals, and a script that knows nothing of them."""

import contextlib
import os
import pickle
import re
import signal
import socket
import sys

import pytest

from tests.launcher.steering import (
    UNDER_TORCHRUN,
    WORKER,
    assert_one_writer_at_a_time,
    finish,
    order,
    saved,
    wait_for_training,
)
from tests.pods import Pods
from tests.support import SCRIPTS, TOOLS, wait_until


def test_pods_arrive_in_any_order_and_say_who_is_missing(tmp_path):
    with Pods(tmp_path, 3, WORKER) as pods:
        pods.start(2)[2].wait_for("waiting for pod 0 of run-abc")
        pods.start(0)[2].wait_for("waiting for pod 1 of run-abc")
        assert "trains" not in pods[0].log + pods[2].log
        pods.start(1)
        finish(pods)
        assert re.search(r"pod 1 of 3 on node \S+, ", pods[1].log)


@pytest.mark.parametrize("present", [[0, 2], [2]])
def test_a_pod_that_never_comes_fails_the_run_by_name(tmp_path, present):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MEET_SECONDS=3) as pods:
        if 0 in present:
            pods.start(2, TORCHGANG_MEET_SECONDS=100)[2].wait_for("waiting for pod 0")
        assert pods.start(present[0]).wait() == len(present) * [70]
        assert all(f"pod {1 if 0 in present else 0} of run-abc did not arrive" in pod.message for pod in pods.all)


def test_evictions_let_all_save_end_only_the_evicted_and_spend_no_restart(tmp_path):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MAX_RESTARTS=0) as pods:
        pods.start()
        for generation, evicted in enumerate([[1], [0], [0, 2], [0, 1, 2]], 1):
            wait_for_training(pods, generation)
            for index in evicted:
                pods[index].process.terminate()
            # The script exits 0 on SIGTERM, and the pod must not.
            assert [pods[index].wait() for index in evicted] == len(evicted) * [143]
            pods.start(*evicted)
        wait_for_training(pods, 5)
        finish(pods)
    assert len(pods.all) == 10
    assert saved(pods) == [f"{generation}-{rank}" for generation in range(1, 5) for rank in range(3)]
    assert len(set(re.findall(r"on port (\d+)", "".join(pod.log for pod in pods.all)))) > 1
    assert_one_writer_at_a_time(pods)


def test_evictions_during_start_up_and_during_a_recovery(tmp_path):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MAX_RESTARTS=0) as pods:
        pods.start(0, 1)[1].wait_for("waiting for pod 2")
        assert pods[0].evict() == 143
        pods.start(0, 2)[2].wait_for("generation 1: all")
        pods[1].wait_for("generation 1: all")
        assert pods[2].evict() == 143
        pods[1].wait_for("stopping the workers")
        assert pods[0].evict() == 143
        wait_for_training(pods.start(0, 2), 2)
        finish(pods)


def test_a_shell_in_front_does_not_cut_the_save_short(tmp_path):
    with Pods(tmp_path, 1, ["sh", "-c", '"$@"; echo done', "sh", *WORKER]) as pods:
        wait_for_training(pods.start(), 1)
        assert pods[0].evict() == 143
    assert saved(pods) == ["1-0"]


def test_workers_that_ignore_the_signal_and_their_daemons_are_killed(tmp_path):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_GRACE_SECONDS=5) as pods:
        daemon = "import subprocess; subprocess.Popen(['sleep', '3600'], start_new_session=True)"
        order(pods, "do-0", f"{daemon}; signal.signal(15, signal.SIG_IGN); print('deaf'); stuck_in_a_collective()")
        pods.start()[0].wait_for("deaf")
        assert pods[0].evict() == 143
        assert pods[0].processes() == []


@pytest.mark.parametrize("victim", [0, 1])
def test_a_pod_killed_outright_is_waited_for(tmp_path, victim):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_MAX_RESTARTS=0) as pods:
        wait_for_training(pods.start(), 1)
        pods[victim].kill()
        wait_for_training(pods.start(victim), 2)
        finish(pods)
    assert_one_writer_at_a_time(pods)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_frozen_pod_is_noticed_and_rejoins_when_it_thaws(tmp_path, victim):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_SILENCE_SECONDS=5, TORCHGANG_MAX_RESTARTS=0) as pods:
        wait_for_training(pods.start(), 1)
        pods[victim].signal_all(signal.SIGSTOP)
        pods[1 - victim].wait_for(f"stopping the workers: pod {victim} has gone silent")
        pods[victim].signal_all(signal.SIGCONT)
        wait_for_training(pods, 2)
        finish(pods)
    assert_one_writer_at_a_time(pods)


def test_a_frozen_worker_is_noticed(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_SILENCE_SECONDS=5) as pods:
        order(pods, "do-1-in-1", "os.kill(os.getpid(), signal.SIGSTOP)")
        wait_for_training(pods.start(), 2)
        finish(pods)
    assert "pod 1 failed first: it has been frozen" in pods[0].log


@pytest.mark.parametrize("action", ["warn", "restart"])
def test_a_worker_that_makes_no_progress_shows_its_stacks(tmp_path, action):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_STALL_SECONDS=3, TORCHGANG_STALL_ACTION=action) as pods:
        order(pods, "do-1-in-1", "stuck_in_a_collective()")
        pods.start()[1].wait_for("in stuck_in_a_collective")
        assert "warning: no worker has made progress" in pods[1].log
        if action == "warn":
            pods[1].wait_for("warning: no worker has made progress", 2)
            assert "stopping the workers" not in pods[1].log
        else:
            pods[0].wait_for("restart 1 of 3, because no worker has made progress")
            wait_for_training(pods, 2)


def test_crashes_spend_the_budget_which_outlives_pod_0(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_MAX_RESTARTS=2) as pods:
        for generation in (1, 3, 4):
            order(pods, f"do-1-in-{generation}", "raise ValueError('a bad batch')")
        wait_for_training(pods.start(), 2)
        pods[0].evict()
        assert pods.start(0).wait() == [70, 70]
    for pod in pods.current.values():
        assert re.match(r"giving up after 3 crashes with no progress: .*pod 1.* ValueError: a bad batch", pod.message)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("raise KeyError('label')", 70, "rank 3 (pod 1) failed first: KeyError: 'label' (at worker.py:"),
        ("os.kill(os.getpid(), 9)", 70, "rank 3 (pod 1) failed first: it was killed by SIGKILL"),
        (
            "print('no such flag'); sys.exit(2)",
            78,
            "rank 3 (pod 1): it exited with status 2, after printing: no such flag",
        ),
    ],
    ids=["exception", "signal", "usage"],
)
def test_every_pod_names_the_rank_that_failed_first_not_one_that_lost_its_peer(tmp_path, fault, status, words):
    restarts = 0 if status == 70 else 3
    with Pods(tmp_path, 2, UNDER_TORCHRUN, PET_NPROC_PER_NODE=2, TORCHGANG_MAX_RESTARTS=restarts) as pods:
        # Rank 0 sees the dead rank's socket close, as it would in a collective, before anyone has looked into why.
        wait_for_training(pods.start(), 1)
        lock = "import fcntl; held = open(orders / 'lock', 'w'); fcntl.flock(held, fcntl.LOCK_EX)"
        order(pods, "do-3", f"{lock}; print('locked')\nwhile not (orders / 'go').exists(): time.sleep(0.01)\n{fault}")
        pods[1].wait_for("locked")
        order(pods, "do-0", f"print('blocked'); {lock}; raise RuntimeError('Connection closed by peer')")
        pods[0].wait_for("blocked")
        order(pods, "go")
        assert pods.wait() == [status, status]
    assert words in pods[0].message
    assert pods[0].message == pods[1].message
    assert "generation 2" not in pods[0].log


def test_a_pod_replaced_as_the_others_finish_does_not_wait(tmp_path):
    with Pods(tmp_path, 2, WORKER) as pods:
        order(pods, "finish-1")
        wait_for_training(pods.start(), 1)
        wait_until(lambda: len(pods[1].processes()) == 2, "pod 1's worker to finish")
        # The launcher says so within a poll of its own; by now pod 0's worker has taken forty more steps.
        steps = len((pods.output / "steps.log").read_text().splitlines())
        wait_until(lambda: len((pods.output / "steps.log").read_text().splitlines()) > steps + 40, "more steps")
        assert pods[1].evict() == 143
        pods.start(1)[1].wait_for("waiting for the other pods' workers")
        finish(pods)
        assert "generation 2" not in pods[0].log
        assert pods.start(1)[1].wait() == 0
        assert pods[1].message == "this experiment has already finished"


def test_new_params_for_a_finished_experiment_are_not_passed_over_in_silence(tmp_path):
    with Pods(tmp_path, 1, [sys.executable, "-c", "print('trains')"], params={"epochs": 1, "lr": 1}) as pods:
        assert pods.start().wait() == pods.start().wait() == [0]
        assert "warning" not in pods[0].log
        (tmp_path / "params/params.json").write_text('{"epochs": 2, "lr": 1}')
        assert pods.start().wait() == [0]
        assert "another value of params.epochs, and nothing is trained" in pods[0].log and "trains" not in pods[0].log
        assert "`reopen: true`" in pods[0].log
        assert pods.start(TORCHGANG_REOPEN="true").wait() == [0]
        assert "trains" in pods[0].log


@pytest.mark.parametrize("victim", [0, 1])
def test_after_a_forced_delete_the_old_pod_gives_way(tmp_path, victim):
    nodes = victim + 1
    with Pods(tmp_path, nodes, WORKER, TORCHGANG_SILENCE_SECONDS=5, TORCHGANG_MAX_RESTARTS=0) as pods:
        wait_for_training(pods.start(), 1)
        old = pods[victim]
        # A new pod 0 has an address of its own, which on loopback is another port.
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = pods.port if victim else probe.getsockname()[1]
        pods.start(victim, TORCHGANG_PORT=port)
        assert old.wait() == 143
        assert "has been replaced" in old.message
        wait_for_training(pods, 2)
        finish(pods)
    assert_one_writer_at_a_time(pods)


def test_a_pod_that_is_slow_to_save_is_cut_short_by_its_replacement(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_SILENCE_SECONDS=5, TORCHGANG_GRACE_SECONDS=1000) as pods:
        order(pods, "do-1-in-1", "signal.signal(15, signal.SIG_IGN); print('deaf')")
        wait_for_training(pods.start(), 1)
        old = pods[1]
        old.wait_for("deaf")
        old.process.terminate()
        old.wait_for("stopping the workers")
        wait_for_training(pods.start(1), 2)
        assert old.wait() == 143
        finish(pods)
    assert_one_writer_at_a_time(pods)


def test_a_revision_that_is_still_gathering_ends_when_the_old_one_finishes(tmp_path):
    with (
        Pods(tmp_path / "old", 1, WORKER, output=tmp_path) as old,
        Pods(tmp_path / "new", 2, WORKER, output=tmp_path, TORCHGANG_REVISION="run-new") as new,
    ):
        new.start(0)[0].wait_for("waiting for pod 1")
        finish(old.start())
        assert new.wait() == [0]


def test_a_rank_that_hangs_after_another_aborted_is_not_blamed(tmp_path):
    with Pods(tmp_path, 1, UNDER_TORCHRUN, PET_NPROC_PER_NODE=2, TORCHGANG_MAX_RESTARTS=0) as pods:
        order(pods, "do-1", "signal.signal(15, signal.SIG_IGN); print('deaf'); stuck_in_a_collective()")
        pods.start()[0].wait_for("deaf")
        order(pods, "do-0", "os.abort()")
        assert pods.wait() == [70]
    assert "rank 0 (pod 0) failed first: it was killed by SIGABRT" in pods[0].message


def test_a_new_revision_takes_over_once_the_old_one_has_saved(tmp_path):
    with (
        Pods(tmp_path / "old", 2, WORKER, output=tmp_path) as old,
        Pods(tmp_path / "new", 1, WORKER, output=tmp_path, TORCHGANG_REVISION="run-new") as new,
    ):
        wait_for_training(old.start(), 1)
        wait_for_training(new.start(), 2)
        assert saved(old) == ["1-0", "1-1"]
        assert old.wait() == [70, 70]
        assert "run-new has taken over" in old[1].message
        # As its Job would, had it been suspended meanwhile.
        assert old.start().wait() == [70, 70]
        finish(new)
    assert_one_writer_at_a_time(new)


def test_the_port_ignores_garbage_and_other_gangs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with Pods(tmp_path, 2, WORKER) as pods:
        pods.start(0)[0].wait_for("waiting for pod 1")
        for setting in ({"TORCHGANG_REVISION": "run-other"}, {"TORCHGANG_NAMESPACE": "other"}):
            assert pods.start(1, TORCHGANG_MEET_SECONDS=1.5, **setting)[1].wait() == 70
        assert "generation" not in pods[0].log
        wait_for_training(pods.start(1), 1)
        garbage = [
            b"GET / HTTP/1.1\r\n\r\n",
            pickle.dumps(MakesAFolder()) + b"\n",
            b"[" * 30_000 + b"\n",
            b"x" * 40_000,
        ]
        for content in [*garbage, b"null\n", b"\xff\xfe\n", b'{"gang": "/run-abc", "pod": 1}\n']:
            with socket.create_connection(("127.0.0.1", pods.port), timeout=60) as connection:
                connection.sendall(content)
                with contextlib.suppress(ConnectionResetError):
                    assert connection.recv(100) == b""
        finish(pods)
    assert "generation 2" not in pods[0].log
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        (WORKER, {"PET_NODE_RANK": 1}, "this is pod 1, and PET_NNODES is 1"),
        (WORKER, {"TORCHGANG_NODES": 2}, "PET_NNODES is 1, the Job has 2"),
        (WORKER, {"TORCHGANG_MEET_SECONDS": "10m"}, "TORCHGANG_MEET_SECONDS is '10m', and must be a number"),
        (WORKER, {"PET_NPROC_PER_NODE": "auto"}, "PET_NPROC_PER_NODE is 'auto'"),
        ([str(SCRIPTS)], {}, "Permission denied"),
        (["no-such-program"], {}, "cannot start no-such-program"),
        ([sys.executable, "no-such-script.py"], {}, "can't open file"),
    ],
)
def test_a_mistake_in_the_settings_is_not_retried(tmp_path, command, settings, words):
    with Pods(tmp_path, 1, command) as pods:
        assert pods.start(0, **settings).wait() == [78]
    assert words in pods[0].message
    assert "generation 2" not in pods[0].log


def test_the_command_gets_its_rendezvous_and_its_text_unchanged(tmp_path):
    code = "import os, sys; print(sys.argv[1:], [os.environ[n] for n in ('WORLD_SIZE', 'TORCHGANG_SAVE_SECONDS')])"
    command = [sys.executable, "-c", code, "--rank={{node_rank}}/{{nodes}}", "{{other}} $HOME é"]
    with Pods(tmp_path, 2, command, PET_NPROC_PER_NODE="gpu") as pods:
        pods.start(0, CUDA_VISIBLE_DEVICES="0,1,2").start(1, CUDA_VISIBLE_DEVICES="")
        assert pods.wait() == [0, 0]
    assert "['--rank=1/2', '{{other}} $HOME é'] ['4', '58']" in pods[1].log


def test_it_runs_on_python_3_9_with_no_packages(tmp_path):
    python = TOOLS.parent / "python39/bin/python3.9"
    with Pods(tmp_path, 2, [str(python), WORKER[1]], python=python) as pods:
        order(pods, "do-1-in-1", "raise ValueError('once')")
        wait_for_training(pods.start(), 2)
        assert pods[0].evict() == 143
        wait_for_training(pods.start(0), 3)
        finish(pods)
    assert "ValueError: once" in pods.all[0].log


def test_a_frozen_pod_writes_nothing_when_it_wakes_up_whatever_its_script(tmp_path):
    loop = 'while :; do echo $TORCHGANG_GENERATION >>"$TORCHGANG_OUTPUT_DIR/steps.log"; sleep 0.01; done'
    command = ["sh", "-c", 'setsid sh -c "$0" & sleep 2.5; echo covered; eval "$0"', loop]
    with Pods(tmp_path, 1, command, TORCHGANG_SILENCE_SECONDS=3) as pods:
        pods.start()[0].wait_for("covered")
        pods[0].signal_all(signal.SIGSTOP)
        wait_until(lambda: pods[0].processes() == [pods[0].process.pid], "the kernel to kill the workers")
        pods[0].signal_all(signal.SIGCONT)
        pods[0].wait_for("generation 2:")
    assert "restart" not in pods[0].log


def test_a_job_that_has_given_up_starts_no_worker_again_and_keeps_its_cause(tmp_path):
    command = [sys.executable, "-c", "print('trains'); raise KeyError('label')"]
    with Pods(tmp_path, 2, command, TORCHGANG_MAX_RESTARTS=0, TORCHGANG_JOB_UID="first") as pods:
        assert pods.start().wait() == [70, 70]
        assert pods.start(1)[1].wait() == 70
        assert (pods[1].message, "trains" in pods[1].log) == (pods[0].message, False)
        assert pods.start(TORCHGANG_JOB_UID="second").wait() == [70, 70]
        assert "generation 2:" in pods[1].log


def test_a_pod_that_is_killed_each_time_before_it_joins_gives_up(tmp_path):
    with Pods(tmp_path, 2, WORKER) as pods:
        for count in range(1, 5):
            pods.start(1)
            wait_until(lambda count=count: len(list(pods.output.glob(".generations/starting-*"))) == count, "its mark")
            pods[1].kill()
        assert pods.start(1)[1].wait() == 70
    assert "pod 1 was killed 4 times as it started" in pods[1].message


def test_a_leader_gives_way_when_another_has_created_its_generation_too(tmp_path):
    with Pods(tmp_path, 1, WORKER) as pods:
        wait_for_training(pods.start(), 1)
        (pods.output / ".generations/1.json").write_text('{"job": "rival", "revision": "run-rival", "writer": "w"}')
        assert pods.wait() == [70]
    assert "run-rival has taken over" in pods[0].message
    assert not (pods.output / ".generations/1.ended").exists()
