"""Real launchers that go on without a pod."""

import re
import signal

import pytest

from tests.launcher.steering import WORKER, assert_one_writer_at_a_time, order, resuming, saved
from tests.pods import Pods
from tests.support import wait_until
from torchgang_runtime.codec import decode
from torchgang_runtime.lease import Record

STRICT = {"TORCHGANG_MAX_RESTARTS": 0, "TORCHGANG_GATHER_SECONDS": 100}
SAVING = {"SAVES": "last.pt", **resuming("last.pt", [])}


def ranks(pods, size, after=0):
    """Waits until so many pods train in one generation later than `after`. Returns it, and their ranks."""

    def look():
        seen = {
            index: tuple(map(int, found[-1]))
            for index, pod in pods.current.items()
            if pod.process.poll() is None and (found := re.findall(r"rank (\d+) trains in generation (\d+)", pod.log))
        }
        newest = max((generation for _, generation in seen.values()), default=0)
        training = {index: rank for index, (rank, generation) in seen.items() if generation == newest}
        return newest > after and sorted(training.values()) == list(range(size)) and (newest, training)

    return wait_until(look, f"{size} pods to train after generation {after}")


def leader(pods):
    terms = pods.output.glob(".generations/*.leader-*")
    newest = max(terms, key=lambda file: int(file.name.partition(".")[0]))
    return decode(Record, newest.read_bytes()).pod


def finish(pods, *present):
    order(pods, "finish")
    assert [pods[index].wait() for index in present] == [0] * len(present)
    assert (pods.output / ".generations/finished").exists()


@pytest.mark.parametrize("fault", ["evict", "kill"])
def test_the_others_go_on_without_any_pod_and_take_it_in_again(tmp_path, fault):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MIN_NODES=2, **STRICT, **SAVING) as pods:
        generation, _ = ranks(pods.start(), 3)
        for choose in (leader, lambda pods: (leader(pods) + 1) % 3):
            getattr(pods[victim := choose(pods)], fault)()
            assert ranks(pods, 2, generation)[0] == generation + 1
            if fault == "evict":
                assert {f"{generation}-{rank}" for rank in range(3)} <= set(saved(pods))
            assert ranks(pods.start(victim), 3, generation + 1)[0] == generation + 2
            assert {f"{generation + 1}-{rank}" for rank in range(2)} <= set(saved(pods))
            generation += 2
        finish(pods, 0, 1, 2)
    assert_one_writer_at_a_time(pods)


def test_a_spare_takes_the_lost_rank_and_the_others_keep_theirs(tmp_path):
    with Pods(tmp_path, 4, WORKER, TORCHGANG_SPARES=1, **STRICT) as pods:
        generation, before = ranks(pods.start(), 3)
        for rank in (0, 1):
            (spare,) = pods.current.keys() - before.keys()
            pods[spare].wait_for("standing by")
            victim = next(index for index in before if before[index] == rank)
            assert pods[victim].evict() == 143
            generation, after = ranks(pods, 3, generation)
            assert after == {spare if index == victim else index: each for index, each in before.items()}
            before = after
            pods.start(victim)
        pods[victim].wait_for("standing by")
        finish(pods, 0, 1, 2, 3)
    assert generation == pods[victim].last_words.restarts + 1 == 3


def test_a_run_starts_with_its_minimum_takes_pods_in_together_and_ends_without_the_rest(tmp_path):
    with Pods(tmp_path, 5, WORKER, TORCHGANG_MIN_NODES=2, TORCHGANG_GATHER_SECONDS=1, **SAVING) as pods:
        pods.start(1)[1].wait_for("waiting for")
        assert "trains" not in pods[1].log
        ranks(pods.start(2), 2)
        assert ranks(pods.start(3, 4), 4)[0] == 2
        present = wait_until(lambda: (last := pods[1].events[-1]).generation == 2 and last.membership, "an event")
        assert (present.nodes, present.wanted, present.missing) == (4, 5, (0,))
        finish(pods, 1, 2, 3, 4)


def test_below_the_minimum_the_pods_wait_and_in_the_end_give_up_by_name(tmp_path):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MIN_NODES=2, TORCHGANG_MEET_SECONDS=6, **STRICT) as pods:
        ranks(pods.start(), 3)
        pods[0].evict()
        generation, _ = ranks(pods, 2, 1)
        pods[1].evict()
        assert pods[2].wait() == 70
    assert f"generation {generation + 1}" not in pods[2].log
    assert "pods 0, 1 of run-abc did not arrive" in pods[2].message


@pytest.mark.parametrize("offset", [0, 1], ids=["the leader", "another"])
def test_a_frozen_pod_is_left_behind_and_rejoins_when_it_thaws(tmp_path, offset):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_MIN_NODES=2, TORCHGANG_SILENCE_SECONDS=4, **STRICT, **SAVING) as pods:
        ranks(pods.start(), 3)
        victim = pods[(leader(pods) + offset) % 3]
        victim.signal_all(signal.SIGSTOP)
        generation, _ = ranks(pods, 2, 1)
        # The launcher alone, which must end the workers that it had.
        victim.process.send_signal(signal.SIGCONT)
        ranks(pods, 3, generation)
        finish(pods, 0, 1, 2)
    assert_one_writer_at_a_time(pods)


def test_a_crash_ends_the_spare_too(tmp_path):
    with Pods(tmp_path, 3, WORKER, TORCHGANG_SPARES=1, **STRICT) as pods:
        _, training = ranks(pods.start(), 2)
        (spare,) = pods.current.keys() - training.keys()
        pods[spare].wait_for("standing by")
        order(pods, "do-1", "raise ValueError('a bad batch')")
        assert pods.wait() == [70, 70, 70]
    assert "ValueError: a bad batch" in pods[spare].message


def test_a_script_with_no_checkpoint_is_not_stopped_for_a_newcomer(tmp_path):
    with Pods(tmp_path, 2, WORKER, TORCHGANG_MIN_NODES=1, **STRICT) as pods:
        ranks(pods.start(), 2)
        pods[1].evict()
        ranks(pods, 1, 1)
        pods.start(1)[1].wait_for("joins after their next checkpoint")
        finish(pods, 0, 1)
    assert "generation 3" not in pods[0].log
