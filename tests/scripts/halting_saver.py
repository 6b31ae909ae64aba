"""Runs the script that it is given, steered by files in the data directory. Each step is reported.

While `hold` is there, steps are slow. Once `halt` is there, rank 0 writes half of its next save and waits to be killed.
"""

import io
import os
import runpy
import sys
import time
from pathlib import Path

import torch

from torchgang_loop import Loop

DATA = Path(os.environ["TORCHGANG_DATA_DIR"])
backward, save, steps = torch.Tensor.backward, torch.save, Loop.steps


def slow_backward(*arguments, **options):
    time.sleep(0.1 * (DATA / "hold").exists())
    return backward(*arguments, **options)


def halting_save(value, stream, **options):
    if not isinstance(stream, io.BytesIO) and os.environ["RANK"] == "0" and (DATA / "halt").exists():
        save(value, whole := io.BytesIO(), **options)
        stream.write(whole.getvalue()[: whole.tell() // 2])
        stream.flush()
        (DATA / "halt").rename(DATA / "halted")
        time.sleep(600)
    save(value, stream, **options)


def reported_steps(loop, *arguments, **options):
    for step in steps(loop, *arguments, **options):
        loop.report(began=step)
        yield step


torch.Tensor.backward, torch.save, Loop.steps = slow_backward, halting_save, reported_steps
del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
runpy.run_path(sys.argv[0], run_name="__main__")
