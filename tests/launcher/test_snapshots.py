"""Real launchers that keep their ranks' snapshots in memory, copy them and flush them."""

import re
import signal
import time

import pytest
import torch

import torchgang_loop
from tests.pods import Pods
from tests.support import SCRIPTS, wait_until
from torchgang_runtime import checkpoints
from torchgang_runtime.snapshots import PodMemory

HALF_BYTES = 3 * 600 * 600 * 4  # one half of the state is frozen
STRICT = {"TORCHGANG_MAX_RESTARTS": 0, "TORCHGANG_GATHER_SECONDS": 100, "TORCHGANG_CHECKPOINT_SECONDS": 0.5}


def gang(directory, nodes, *arguments, flushes=False, **env):
    pods = Pods(directory, nodes, ["torchrun", str(SCRIPTS / "ballast.py"), *arguments], **STRICT | env)
    for name in ("hold", "steps", *["no-flush"] * (not flushes)):
        (directory / name).touch()
    return pods


def steps(pods):
    return [tuple(map(int, line.split())) for line in (pods.directory / "steps").read_text().split("\n")[:-1]]


def train_on(pods, ranks):
    taken = len(steps(pods))
    wait_until(lambda: [size for _, size in steps(pods)[taken:]][-3:] == [ranks] * 3, f"steps on {ranks} ranks")


def safe_step(pods):
    return max((each.progress.in_memory for pod in pods.current.values() for each in pod.events), default=0)


def logs(pods):
    return "".join(pod.log for pod in pods.all)


def committed(pods):
    return checkpoints.committed(pods.output / "checkpoints")


def finish(pods):
    """With the weights of a run that has taken each step once."""
    for name in ("hold", "no-flush"):
        (pods.directory / name).unlink(missing_ok=True)
    assert set(pods.wait()) == {0}
    torch.manual_seed(0)
    weights = [torch.nn.Linear(600, 600, bias=False).weight.data for _ in range(6)]
    for step in range(steps(pods)[-1][0] + 1):
        for weight in weights[3:]:
            weight += step % 7
    assert all(map(torch.equal, torchgang_loop.load(pods.output)["model"].values(), weights))


@pytest.mark.parametrize(
    ("arguments", "env", "after_a_loss"),
    [((), {}, None), (("fsdp",), {"TORCHGANG_MIN_NODES": 2}, 2), ((), {"TORCHGANG_SPARES": 1}, 2)],
    ids=["fixed size", "a minimum, sharded", "a spare"],
)
def test_an_eviction_and_a_kill_are_got_over_with_nothing_on_the_volume(tmp_path, arguments, env, after_a_loss):
    full_size = 3 - env.get("TORCHGANG_SPARES", 0)
    with gang(tmp_path, 3, *arguments, **env) as pods:
        train_on(pods.start(), full_size)
        for fault in ("evict", "kill"):
            victim = max(pods.current, key=lambda index: (pods[index].events[-1].ranks == (0,), -index))
            safe = safe_step(pods)
            getattr(pods[victim], fault)()
            if after_a_loss:
                train_on(pods, after_a_loss)
            train_on(pods.start(victim), full_size)
            taken = [step for step, _ in steps(pods)]
            if fault == "evict":
                assert taken == list(range(len(taken)))
                wait_until(lambda taken=taken: safe_step(pods) >= taken[-1], "a newer snapshot to be safe")
        assert taken.count(safe - 1) == 1
        assert not committed(pods)
        finish(pods)


def test_a_stop_of_all_flushes_each_byte_once_and_new_pods_read_it_once(tmp_path):
    def stop():
        for pod in pods.current.values():
            pod.process.terminate()
        assert pods.wait() == [143] * 3
        assert [pod.last_words.progress.saved for pod in pods.current.values()] == [len(steps(pods))] * 3
        return sum(file.stat().st_size for file in pods.output.glob("checkpoints/*/*"))

    with gang(tmp_path, 3, flushes=True, TORCHGANG_CHECKPOINT_SECONDS=3600) as pods:
        train_on(pods.start(), 3)
        assert stop() == pytest.approx(2 * HALF_BYTES, rel=0.02)
        train_on(pods.start(), 3)
        read = [int(re.search(r"read (\d+) bytes", pod.log)[1]) for pod in pods.current.values()]
        assert sum(read) == pytest.approx(2 * HALF_BYTES, rel=0.02)
        # The frozen half is not written again.
        assert stop() == pytest.approx(3 * HALF_BYTES, rel=0.02)
        finish(pods.start())


def test_pods_that_are_stopped_after_their_leader_has_gone_flush_by_themselves(tmp_path):
    with gang(tmp_path, 3) as pods:
        train_on(pods.start(), 3)
        assert pods[0].evict() == 143
        for index in (1, 2):
            pods[index].process.terminate()
        (tmp_path / "no-flush").unlink()
        assert pods.wait() == [143] * 3
        assert [checkpoints.read_manifest(each).step for each in committed(pods)] == [len(steps(pods))]


def test_a_flush_that_outlasts_the_grace_period_is_given_up_aloud(tmp_path):
    with gang(tmp_path, 1, TORCHGANG_GRACE_SECONDS=5) as pods:
        train_on(pods.start(), 1)
        assert pods[0].evict() == 143
        assert "the steps after 0 may be lost" in pods[0].log


def test_when_more_pods_go_than_the_copies_cover_the_run_says_what_it_has_lost(tmp_path):
    with gang(tmp_path, 3, TORCHGANG_MIN_NODES=1) as pods:
        train_on(pods.start(), 3)
        wait_until(lambda: all(pod.events[-1].generation for pod in pods.current.values()) and safe_step(pods), "one")
        for index in (1, 2):
            pods[index].signal_all(signal.SIGSTOP)
        for index in (1, 2):
            pods.current.pop(index).kill()
        train_on(pods, 1)
        pods[0].wait_for("the pods that are left have no whole snapshot")
        assert re.search(r"goes back from step \d+ to step 0", pods[0].log)
        finish(pods)


def test_a_damaged_snapshot_is_passed_over(tmp_path):
    with gang(tmp_path, 2) as pods:
        train_on(pods.start(), 2)
        assert pods[1].evict() == 143
        for file in pods[0].snapshots.glob("step-*/rank-*-part-*"):
            with file.open("r+b") as stream:
                stream.write(b"damage")
        train_on(pods.start(1), 2)
        assert "the damaged snapshot of step" in logs(pods)
        finish(pods)


def test_with_no_room_the_volume_is_used_and_the_log_says_how_much_would_do(tmp_path):
    with gang(tmp_path, 2, TORCHGANG_MEMORY_LIMIT=1 << 20, TORCHGANG_CHECKPOINT_SECONDS=3600) as pods:
        train_on(pods.start(), 2)
        assert pods[1].evict() == 143
        assert checkpoints.read_manifest(committed(pods)[-1]).step == len(steps(pods))
        assert "1Gi more in resources.limits.memory would do" in pods[0].log
        assert not PodMemory(pods[0].snapshots).shares()
        finish(pods.start(1))


def test_a_run_whose_state_fits_only_its_size_waits_for_that(tmp_path):
    with gang(tmp_path, 3, "own-size", TORCHGANG_MIN_NODES=2) as pods:
        train_on(pods.start(), 3)
        for fault in ("evict", "kill"):
            victim = next(index for index, pod in pods.current.items() if pod.events[-1].ranks == (0,))
            witness, waiting = pods[(victim + 1) % 3], f"waiting for pod {victim} of run-abc ("
            count = witness.log.count(waiting)
            getattr(pods[victim], fault)()
            witness.wait_for(waiting, count + 1)
            train_on(pods.start(victim), 3)
        assert {size for _, size in steps(pods)} == {3}
        finish(pods)


def test_a_stop_to_grow_waits_for_a_step_that_outlasts_the_grace_period(tmp_path):
    with gang(tmp_path, 2, TORCHGANG_MIN_NODES=1, TORCHGANG_GRACE_SECONDS=5, TORCHGANG_GATHER_SECONDS=0) as pods:
        pods.start(0)[0].wait_for_step(1, 15)
        (tmp_path / "long-step").touch()
        pods.start(1)[0].wait_for("taking in pod 1")
        time.sleep(4)
        (tmp_path / "long-step").unlink()
        train_on(pods, 2)
        taken = [step for step, _ in steps(pods)]
        assert taken == list(range(len(taken)))


def test_a_script_that_loads_what_it_has_just_saved_waits_for_the_flush(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import os, torch, torchgang_loop
model = torch.nn.Linear(1, 1)
loop = torchgang_loop.Loop({"model": model})
for step in loop.steps(3, save_every=1):
    if step == 2:
        print("loaded", torchgang_loop.load(os.environ["TORCHGANG_OUTPUT_DIR"])["model"]["bias"].item())
    model.bias.data.fill_(step)
""")
    with Pods(tmp_path, 1, ["torchrun", str(script)]) as pods:
        pods.start()
        assert set(pods.wait()) == {0}
        assert "loaded 1.0" in pods[0].log
