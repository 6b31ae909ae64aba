"""The trainer's whole loop against its bare step, for the benchmarks that run under torchrun."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

from data import TrainingBatches
from learner import Learner
from params import Params
from splits import Data
from tests.support import read_summary
from torchgang_checkpoint.control_group import ControlGroup
from torchgang_loop import Loop
from train import train

WARM_UP_STEPS = 10


def whole_loop(params: Params, data: Data, device: torch.device) -> dict[str, float]:
    """The run's summary."""
    with tempfile.TemporaryDirectory() as own, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(ControlGroup().gather(own)[0])
        train(params, data, device, folder)
        dist.barrier()
        summary: dict[str, float] = read_summary(folder)
        dist.barrier()
    return summary


def bare_step(params: Params, data: Data, device: torch.device, steps: int) -> float:
    """Samples a second on one resident batch: no data, vote, metrics or checkpoint."""
    learner = Learner(params, data, device)
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(learner.state, folder=folder, exact=params.exact)
    batch = TrainingBatches(data.train, params, loop, device)[0]
    for count in (WARM_UP_STEPS, steps):
        started = time.perf_counter()
        for _ in range(count):
            loss = learner.learn(batch, 0.01)
        loss.item()  # waits for a GPU
    return steps * params.batch_size / (time.perf_counter() - started)
