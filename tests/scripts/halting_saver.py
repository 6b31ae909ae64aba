"""Runs the script that it is given, steered by files in the data directory. Each step is reported.

While `hold` is there, steps are slow. Once `halt` is there, rank 0 writes a file of its next save and no more.
"""

import os
import runpy
import sys
import time
from pathlib import Path

import torch

from torchgang_loop import Loop
from torchgang_runtime import checkpoints

DATA = Path(os.environ["TORCHGANG_DATA_DIR"])
backward, write_file, steps = torch.Tensor.backward, checkpoints.write_file, Loop.steps


def slow_backward(*arguments, **options):
    time.sleep(0.1 * (DATA / "hold").exists())
    return backward(*arguments, **options)


def halting_write(directory, file, content, on_block):
    written = write_file(directory, file, content, on_block)
    if os.environ["RANK"] == "0" and (DATA / "halt").exists():
        time.sleep(600)
    return written


def reported_steps(loop, *arguments, **options):
    for step in steps(loop, *arguments, **options):
        loop.report(began=step)
        yield step


torch.Tensor.backward, checkpoints.write_file, Loop.steps = slow_backward, halting_write, reported_steps
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")
