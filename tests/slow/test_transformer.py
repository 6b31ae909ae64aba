"""The drills, for either device: `make slow` runs them with gloo, and `make gpu` with NCCL."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tests.support import BIN

ON_GPUS = "DRILL_GPUS" in os.environ


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "pods"), [("ddp", 3), ("fsdp", 2)])
def test_an_evicted_and_a_killed_transformer_ends_with_the_undisturbed_bits(tmp_path, kind, pods):
    shutil.copy(Path(__file__).with_name("transformer.py"), tmp_path)
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(torch.cuda.device_count())))).split(",")
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ",".join((gpus * pods)[:pods]) if ON_GPUS else ""}
    options = f"--local --name drill --nodes {pods} --gpus {int(ON_GPUS)} --drill evict,kill --verify"
    command = [BIN / "torchgang", "run", *options.split(), "transformer.py", kind]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
    print(done.stderr, done.stdout)

    assert done.returncode == 0
    assert f"trains with {'nccl' if ON_GPUS else 'gloo'} on {pods} ranks" in done.stderr
    assert "start under torchrun" not in done.stderr, "the workers were not warm"
    assert not re.search("deterministic|resume (may|will) not be exact|NVSwitch", done.stderr)
    assert re.search(r"evicted at step \d+: 0 steps lost", done.stdout)
    assert re.search(r"killed at step \d+: \d+ steps lost", done.stdout)
    assert re.search(r"verify: all \d+ entries of the saved state are the same, bit for bit\n", done.stdout)
