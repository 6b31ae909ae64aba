"""Runs a training script undisturbed, and again with stops."""

import contextlib
import functools
import gc
import hashlib
import io
import itertools
import random
import signal
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import Dataset

from tests.ranks import on_ranks
from torchgang_checkpoint import vote
from torchgang_loop import folder_use


class Ended(NamedTuple):
    result: object  # what the script returned
    trained: list  # each step that it trained, in all its starts
    stops: int
    printed: str


def start_once(script, folder, stops=()):
    """`script(folder, tick)` calls `tick(step)` in each step. At the steps `stops`, one rank gets SIGTERM."""
    trained, printed = [], io.StringIO()

    def tick(step):
        trained.append(step)
        if step in stops and dist.get_rank() == step % dist.get_world_size():
            signal.raise_signal(signal.SIGTERM)

    vote.SLOW_STEP_SECONDS = 0  # so that a stop falls on the very step
    # A new process has other random numbers, and none of the last one's objects.
    torch.seed(), random.seed(), np.random.seed()
    gc.collect()
    folder_use._finished.clear()
    groups = itertools.cycle(_groups())
    try:
        with contextlib.redirect_stdout(printed), mock.patch.object(dist, "new_group", side_effect=groups):
            return Ended(script(folder, tick), trained, 0, printed.getvalue())
    except SystemExit as exit:
        assert exit.code == 143
        return Ended(None, trained, 1, printed.getvalue())


def _joined(starts):
    trained = [step for each in starts for step in each.trained]
    return Ended(starts[-1].result, trained, len(starts) - 1, "".join(each.printed for each in starts))


def start_until_done(script, folder, stops=()):
    """Within this process."""
    starts = [start_once(script, folder, stops)]
    while starts[-1].stops:
        assert len(starts) <= len(stops), "stopped more often than it was told to"
        starts.append(start_once(script, folder, stops))
    return _joined(starts)


def in_new_processes(ranks, make_cases, directory, server="torch"):
    """For each rank, as `calm_and_rough(make_cases(), directory)`. No process sees two starts of one run."""
    cases = make_cases()
    starts = {(name, place): [] for name in cases for place in range(2)}
    while left := [key for key, own in starts.items() if not own or own[-1][0].stops]:
        assert all(len(starts[key]) <= len(cases[key[0]][1]) * key[1] for key in left), "stopped too often"
        by_rank = on_ranks(ranks, _start_each, make_cases, left, directory, server=server)
        for key, ends in zip(left, zip(*by_rank, strict=True), strict=True):
            starts[key].append(ends)
    return [
        {name: [_joined([each[rank] for each in starts[name, place]]) for place in range(2)] for name in cases}
        for rank in range(ranks)
    ]


def _start_each(make_cases, keys, directory):
    warnings.simplefilter("ignore", UserWarning)
    cases, ends = make_cases(), []
    for name, place in keys:
        try:
            ends.append(start_once(cases[name][0], directory / name / str(place), cases[name][1] * place))
        except Exception as error:
            raise AssertionError(name) from error
    return ends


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
