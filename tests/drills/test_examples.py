"""The examples of users' own loops, evicted and killed. `make drill` runs these; one downloads a model."""

import re
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from tests.support import BIN, ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize("example", ["own-loop", "fsdp", "huggingface"])
def test_a_drilled_example_ends_with_the_undisturbed_weights(tmp_path, example):
    def run(name, *options):
        directories = ["--data-dir", tmp_path / "data", "--output-dir", tmp_path / name]
        command = [BIN / "torchgang", "local", ROOT / "examples" / example / "run.yaml", *directories, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        print(done.stderr, done.stdout)
        assert done.returncode == 0
        (file,) = [*tmp_path.glob(f"{name}/*/*/model.pt"), *tmp_path.glob(f"{name}/*/*/model/model.safetensors")]
        return done.stdout, torch.load(file) if file.suffix == ".pt" else load_file(file)

    _, expected = run("calm")
    report, weights = run("rough", "--drill", "evict,kill", "--drill-seed", "1")

    assert re.search(r"evicted at step \d+: 0 steps lost", report)
    assert re.search(r"killed at step \d+: \d+ steps lost", report)
    assert weights.keys() == expected.keys()
    assert all(torch.equal(weights[name], expected[name]) for name in expected)
