"""Runs a training script undisturbed, and again with stops, within one set of rank processes."""

import contextlib
import functools
import gc
import hashlib
import io
import itertools
import random
import signal
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import Dataset

from torchgang_checkpoint import vote
from torchgang_loop import folder_use


class Ended(NamedTuple):
    result: object  # what the script returned
    trained: list  # each step that it trained, in all its starts
    stops: int
    printed: str


def start_until_done(script, folder, stops=()):
    """`script(folder, tick)` calls `tick(step)` in each step. At the steps `stops`, one rank gets SIGTERM."""
    trained, printed = [], io.StringIO()

    def tick(step):
        trained.append(step)
        if step in stops and dist.get_rank() == step % dist.get_world_size():
            signal.raise_signal(signal.SIGTERM)

    vote.SLOW_STEP_SECONDS = 0  # so that a stop falls on the very step
    for count in range(len(stops) + 1):
        # A new process has other random numbers, and none of the last one's objects.
        torch.seed(), random.seed(), np.random.seed()
        gc.collect()
        folder_use._finished.clear()
        groups = itertools.cycle(_groups())
        try:
            with contextlib.redirect_stdout(printed), mock.patch.object(dist, "new_group", side_effect=groups):
                return Ended(script(folder, tick), trained, count, printed.getvalue())
        except SystemExit as exit:
            assert exit.code == 143
    raise AssertionError("stopped more often than it was told to")


@functools.cache
def _groups():
    """For the loop's votes and its saves. New ones for each start would take most of these tests' time."""
    return [dist.new_group(backend="gloo") for _ in range(2)]


def calm_and_rough(cases, directory):
    """By name, both ends of each case, which is a script and its stops."""
    return {
        name: [start_until_done(script, directory / name / str(place), each) for place, each in enumerate(((), stops))]
        for name, (script, stops) in cases.items()
    }


def assert_exact(ends_by_rank, name, stops):
    for ends in ends_by_rank:
        calm, rough = ends[name]
        assert rough.stops == len(stops)
        assert rough.trained == calm.trained
        assert rough.result == calm.result
        assert "warning" not in calm.printed + rough.printed


def digest(*parts):
    """Of modules and tensors."""
    tensors = [
        each for part in parts for each in (part.state_dict().values() if isinstance(part, nn.Module) else [part])
    ]
    whole = (each.full_tensor() if hasattr(each, "full_tensor") else each for each in tensors)
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in whole)).hexdigest()


def network(*, norm=False):
    torch.manual_seed(0)
    middle = [nn.BatchNorm1d(32)] if norm else []
    return nn.Sequential(nn.Linear(8, 32), *middle, nn.Tanh(), nn.Dropout(0.2), nn.Linear(32, 32), nn.Linear(32, 1))


# With such small buckets, DDP's regrouping changes the sums of even this network.
wrap = functools.partial(nn.parallel.DistributedDataParallel, bucket_cap_mb=0.001)


def sample(index):
    """Has a random transform that draws from all three global generators."""
    inputs = torch.sin(torch.arange(8.0) * (index + 1))
    return inputs + 0.1 * torch.randn(8) * random.random() * np.random.rand(), inputs.sum(0, keepdim=True)


class Samples(Dataset):
    def __init__(self, size=34):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return sample(index)


def loss_of(model, batch=None):
    inputs, targets = batch or (torch.randn(4, 8), torch.randn(4, 1))
    return nn.functional.mse_loss(model(inputs), targets)


def learn(model, optimizer, batch=None):
    optimizer.zero_grad()
    (loss := loss_of(model, batch)).backward()
    optimizer.step()
    return loss.item()
