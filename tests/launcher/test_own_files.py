"""A script that knows nothing of us: the files beside its code, and its own resume flag."""

import json
import os
import random
import re
import sys
import time

import pytest

from tests.launcher.steering import WORKER, finish, order, resuming, shipping, start_each, wait_for_training
from tests.pods import Pods
from tests.support import SCRIPTS, wait_until


def results_of(pods):
    found = (path for path in pods.output.rglob("*") if path.is_symlink() or path.is_file())
    files = {str(path.relative_to(pods.output)): path for path in found}
    own = {name: path for name, path in files.items() if not re.match(r"logs/|\.generations/|experiment", name)}
    return {name: str(path.readlink()) if path.is_symlink() else path.read_bytes() for name, path in own.items()}


def habits_of(chance):
    habits = {name: chance.random() < 0.5 for name in ("on_volume", "is_directory", "is_numbered", "unwinds")}
    habits["format"] = chance.choice(["zip", "pickle", "text"])
    habits["by_all"] = habits["is_directory"] and chance.random() < 0.5
    is_shared = habits["by_all"] and habits["on_volume"]
    habits["renames"], habits["links"] = (not is_shared and chance.random() < 0.4 for _ in range(2))
    habits["links"] &= habits["is_numbered"]
    return habits | {"keeps": chance.choice([0, 1, 2]) * habits["is_numbered"]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HABITS", "6"))))
def test_whatever_its_habits_a_script_that_is_struck_ends_with_an_undisturbed_runs_files(tmp_path, seed):
    chance = random.Random(seed)
    habits = habits_of(chance)
    nodes, command = 1 + habits["by_all"], [sys.executable, str(SCRIPTS / "saver.py")]
    env = {"HABITS": json.dumps(habits), "TORCHGANG_MAX_RESTARTS": 3}
    # It can prune only those that it gets back.
    env |= resuming("latest" if habits["links"] else "ckpt-*", ["{{checkpoint}}"], also=["ckpt-*"] * habits["links"])
    with (
        Pods(tmp_path / "calm", nodes, command, **env) as calm,
        Pods(tmp_path / "rough", nodes, command, **env) as rough,
    ):
        start_each(calm, *range(nodes)), start_each(rough, *range(nodes))
        reached = chance.randint(2, 3)
        rough[0].wait_for(f"saved {reached}")
        # Most blows fall in the next save.
        time.sleep(chance.choice([chance.uniform(0, 0.3), chance.uniform(0.3, 0.36), chance.uniform(0.3, 0.36)]))
        victim, is_evicted = chance.randrange(nodes), chance.random() < 0.5
        rough[victim].evict() if is_evicted else rough[victim].kill()
        assert start_each(rough, victim).wait() == calm.wait() == [0] * nodes, habits
    assert results_of(rough) == results_of(calm), habits
    if is_evicted and not habits["by_all"]:
        assert int(re.findall(r"starts at (\d)", rough[0].log)[-1]) >= reached, habits


def test_a_new_start_gets_the_code_as_shipped_and_only_checkpoints_and_their_logs(tmp_path):
    writes = """
Path('empty').write_text('changed'); Path('data').mkdir(); Path('data/1.json').write_text('[1]')
history = open('lines.txt', 'a', buffering=1); print(1, file=history); Path('best.pt').write_text('b')
Path('4.pt').write_text('w'); Path('latest.pt').symlink_to('4.pt'); half = open('half.bin', 'w'); half.write('wei')
print('written'); stuck_in_a_collective()"""
    lists = "print('finds', sorted((str(p), p.is_file() and p.read_text()) for p in Path().rglob('*'))); sys.exit()"
    with Pods(tmp_path, 2, WORKER) as pods:
        order(pods, "do-0-in-1", writes)
        order(pods, "do-1-in-1", "Path('own.bin').write_text('its own'); print('written'); stuck_in_a_collective()")
        for rank in (0, 1):
            order(pods, f"do-{rank}-in-2", lists)
        for pod in start_each(pods, 0, 1).all:
            pod.wait_for("written")
        wait_until((pods.output / "working-folder/lines.txt").exists, "the checkpoint's copy")
        pods[1].evict()
        assert start_each(pods, 1).wait() == [0, 0]
    back = [("4.pt", "w"), ("best.pt", "b"), ("empty", ""), ("latest.pt", "w"), ("lines.txt", "1\n")]
    assert f"finds {back}" in pods[0].log
    assert f"finds {[back[0], back[2], back[3]]}" in pods[1].log
    assert "not put back: data/1.json. If the script needs such a file to go on, set `resume:" in pods[0].log
    kept = {name.removeprefix("working-folder/") for name in results_of(pods) if "working" in name}
    assert kept == {"4.pt", "best.pt", "empty", "latest.pt", "lines.txt", "data/1.json", "own.bin"}


def test_every_pods_results_are_kept_also_under_one_name_or_in_the_home_directory(tmp_path):
    script = """import os; rank = os.environ['NODE_RANK']; os.mkdir('out')
for name, text in {f'out/shard-{rank}.pt': rank, 'same.txt': 'same', 'own.txt': rank}.items():
    open(name, 'w').write(text)
os.symlink(os.path.abspath('out'), 'best'); open(os.environ['HOME'] + '/model.pt', 'w').write('home')"""
    with Pods(tmp_path, 2, [sys.executable, "-c", script]) as pods:
        for index in (0, 1):
            (home := tmp_path / f"home-{index}").mkdir(), (own := tmp_path / f"pod-{index}").mkdir()
            pods.start(index, HOME=home, **shipping(own))
        assert pods.wait() == [0, 0]
    assert results_of(pods) == {
        **{f"working-folder/out/shard-{rank}.pt": b"%d" % rank for rank in (0, 1)},
        **{"working-folder/same.txt": b"same", "working-folder/best": "out"},
        **{"working-folder/own.txt": b"0", "working-folder-1/own.txt": b"1"},
        **{"elsewhere/home/model.pt": b"home", "elsewhere-1/home/model.pt": b"home"},
    }
    assert "goes with this pod, so the model there is copied to elsewhere/home/" in pods[0].log


def test_a_save_in_progress_is_let_finish_before_the_signal(tmp_path):
    saves = "file = open(output / 'last.pt', 'w'); file.write('wei'); file.flush(); print('saving'); time.sleep(1)"
    with Pods(tmp_path, 1, WORKER, **resuming("last.pt")) as pods:
        order(pods, "do-0", f"signal.signal(15, 0); {saves}; file.write('ghts'); file.close(); stuck_in_a_collective()")
        pods.start()[0].wait_for("saving")
        assert pods[0].evict() == 143
    assert (pods.output / "last.pt").read_text() == "weights"


@pytest.mark.parametrize("is_at_fault", [True, False])
def test_the_script_judges_one_checkpoint_and_none_is_lost_by_that(tmp_path, is_at_fault):
    fails = "'2.pt' in sys.argv[2]" if is_at_fault else "True"
    script = f"import sys; print('given', sys.argv[2][-4:]); assert not ({fails}), 'unreadable'"
    with Pods(tmp_path, 1, [sys.executable, "-c", script], TORCHGANG_MAX_RESTARTS=2, **resuming("*.pt")) as pods:
        pods.output.mkdir(parents=True)
        for step in range(3):
            (pods.output / f"{step}.pt").write_text(str(step)), os.utime(pods.output / f"{step}.pt", (step + 1,) * 2)
        assert pods.start().wait() == [0 if is_at_fault else 70]
    assert re.findall("(?m)^given (.*)", pods[0].log) == ["2.pt", "1.pt"] + ["2.pt"] * (not is_at_fault)
    assert "the script has failed on 2.pt before any progress" in pods[0].log
    assert {path.read_text() for path in pods.output.rglob("2.pt")} == {"2"}


@pytest.mark.parametrize(("content", "advances"), [("generation", True), ("'the same'", False)])
def test_only_a_checkpoint_with_new_content_refills_the_crash_budget(tmp_path, content, advances):
    with Pods(tmp_path, 1, WORKER, TORCHGANG_MAX_RESTARTS=1, **resuming("last.pt")) as pods:
        for generation in (1, 2, 3):
            order(pods, f"do-0-in-{generation}", f"(output / 'last.pt').write_text({content}); 1 / 0")
        if advances:
            wait_for_training(pods.start(), 4)
            finish(pods)
        else:
            assert (pods.start().wait(), pods[0].last_words.generation) == ([70], 2)
