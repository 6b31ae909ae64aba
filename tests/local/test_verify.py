"""`torchgang local --drill … --verify`."""

import pytest

from tests.function.runs import run_program, write_files
from tests.local.test_local import own_script, run

# It reports no steps, and its result depends on how often it has started.
OWN_SAVES = """
import json, os, pathlib, struct, time
directory, generation = pathlib.Path(os.environ["TORCHGANG_OUTPUT_DIR"]), int(os.environ["TORCHGANG_GENERATION"])
(directory / "count.txt").write_text("1")
print("trains", flush=True)
time.sleep(2 * (generation == 1))
header = json.dumps({"starts": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
(directory / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<f", generation))
"""
FROM_THE_START = """
import time
from torchgang_runtime.progress import ProgressFile
progress = ProgressFile(0, 20)
for step in range(20):
    time.sleep(0.05), progress.write(step + 1, 0)
"""


def verify(directory, script, **spec):
    command = own_script(directory, script, nodes=1, **spec)
    return run([*command, "--drill", "evict", "--verify"])


def test_a_run_that_no_fault_struck_is_not_verified_even_if_it_had_finished(tmp_path):
    command = own_script(tmp_path, "", nodes=1)
    unchecked = run([*command, "--drill", "evict"])
    assert "The drill has not compared the result" in unchecked.stderr
    done = run([*command, "--drill", "evict", "--verify"])
    assert "the drill runs in a directory of its own" in done.stderr
    assert (done.returncode, "nothing was verified: the run ended before any fault" in done.stderr) == (1, True)
    assert "Add --drill" in run([*command, "--verify"]).stderr


@pytest.mark.parametrize("script", [OWN_SAVES, FROM_THE_START], ids=["no steps", "from step 0"])
def test_a_script_that_only_starts_again_is_not_verified(tmp_path, script):
    write_files(tmp_path, {"main.py": script, "main.sh": "exec python3 main.py"})
    drill = ["--name", "mine", "--drill", "evict", "--verify", "main.sh"]
    assert "Add --local" in run_program("torchgang", "run", *drill, cwd=tmp_path, text=True).stderr
    done = run_program("torchgang", "run", "--local", *drill, cwd=tmp_path, text=True)
    assert "drill: pod 0 is evicted" in done.stderr
    assert (done.returncode, "the run was not seen to resume from a step" in done.stderr) == (1, True)


def test_a_script_that_is_given_its_own_checkpoint_is_compared_and_what_differs_is_named(tmp_path):
    done = verify(tmp_path, OWN_SAVES, resume={"checkpoint": "count.txt"})
    assert done.returncode == 1
    assert "the drilled run is not the undisturbed one: starts differs in model.safetensors, by up to 1" in done.stderr
