"""The examples of users' own loops, evicted and killed. `make drill` runs these; one downloads a model."""

import re
import subprocess

import pytest

from tests.support import BIN, ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize("example", ["own-loop", "fsdp", "huggingface"])
def test_a_drilled_example_ends_with_the_undisturbed_weights(tmp_path, example):
    directories = ["--data-dir", tmp_path / "data", "--output-dir", tmp_path / "output"]
    drill = ["--drill", "evict,kill", "--drill-seed", "1", "--verify"]
    command = [BIN / "torchgang", "local", ROOT / "examples" / example / "run.yaml", *directories, *drill]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, done.stdout)

    assert done.returncode == 0
    assert re.search(r"evicted at step \d+: 0 steps lost", done.stdout)
    assert re.search(r"killed at step \d+: \d+ steps lost", done.stdout)
    assert re.search(r"verify: all \d+ entries of the saved state are the same, bit for bit\n", done.stdout)
