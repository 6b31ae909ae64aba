"""`torchgang local --drill … --verify`, on a script with a loader and a call for each epoch."""

import re

from tests.local.test_local import own_script, run

SCRIPT = """
import os, time, torch, torchgang_loop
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
    done = verify(tmp_path, SCRIPT)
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
