"""`torchgang local --drill … --verify`, on a script with a loader and a call for each epoch."""

import re

import pytest

from tests.function.runs import run_program
from tests.local.test_local import own_script, run

SCRIPT = """
import os, time, torch, torchgang_loop
print("a slow start", flush=True), time.sleep(1)
total, forgotten = torch.zeros(()), torch.zeros(())
loop = torchgang_loop.Loop({"sums": {"total": total, "forgotten": forgotten}}, exact=False)
count = 0  # not in the state
for epoch in loop.epochs(4):
    for batch in loop.batches(torch.utils.data.DataLoader(range(5), shuffle=True)):
        total.mul_(0.5).add_(batch[0])
        count += "FORGET" in os.environ
        forgotten.fill_(count)
        time.sleep(0.1)
"""


def verify(directory, script, **spec):
    command = own_script(directory, script, nodes=1, **spec)
    return run([*command, "--drill", "evict", "--verify"])


def test_an_exact_script_passes_and_only_its_own_results_stay(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    drill = ["--name", "mine", "--drill", "evict", "--verify", "main.py"]
    assert "Add --local" in run_program("torchgang", "run", *drill, cwd=tmp_path, text=True).stderr
    done = run_program("torchgang", "run", "--local", *drill, cwd=tmp_path, text=True)
    assert "before any step" not in done.stderr
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"evicted at step (\d+): 0 steps lost", done.stdout)[1]) > 5, "it struck in the first epoch"
    assert "verify: all 2 entries of the saved state are the same, bit for bit\n" in done.stdout
    assert [each.name for each in (tmp_path / "output").iterdir() if each.is_dir()] == ["mine"]


def test_state_that_the_script_forgot_is_named(tmp_path):
    done = verify(tmp_path, SCRIPT, env={"FORGET": "1"})
    assert done.returncode == 1
    assert "the drilled run is not the undisturbed one: sums.forgotten differs at step 20" in done.stderr


def test_a_run_that_no_fault_struck_is_not_verified_even_if_it_had_finished(tmp_path):
    command = own_script(tmp_path, "", nodes=1)
    unchecked = run([*command, "--drill", "evict"])
    assert "The drill has not compared the result" in unchecked.stderr
    done = run([*command, "--drill", "evict", "--verify"])
    assert "the drill runs in a directory of its own" in done.stderr
    assert (done.returncode, "nothing was verified: the run ended before any fault" in done.stderr) == (1, True)
    assert "Add --drill" in run([*command, "--verify"]).stderr


OWN_SAVES = """
import os, pathlib, time
file = pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"], "count.txt")
if not file.exists():
    file.write_text("1")
print("trains", flush=True)
time.sleep(2 if os.environ["TORCHGANG_GENERATION"] == "1" else 0)
"""
FROM_THE_START = """
import time
from torchgang_runtime.progress import ProgressFile
progress = ProgressFile(0, 20)
for step in range(20):
    time.sleep(0.05), progress.write(step + 1, 0)
"""


@pytest.mark.parametrize("script", [OWN_SAVES, FROM_THE_START], ids=["no steps", "from step 0"])
def test_a_script_that_only_starts_again_is_not_verified(tmp_path, script):
    done = verify(tmp_path, script)
    assert "drill: pod 0 is evicted" in done.stderr
    assert (done.returncode, "the run was not seen to resume from a step" in done.stderr) == (1, True)


def test_a_script_that_is_given_its_own_checkpoint_has_resumed(tmp_path):
    done = verify(tmp_path, OWN_SAVES, resume={"checkpoint": "count.txt"})
    assert "nothing was verified: the runs have saved neither" in done.stderr
