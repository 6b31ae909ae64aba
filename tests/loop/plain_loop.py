"""A plain loop under DDP or FSDP, for several runs in one set of ranks, each with a model made anew."""

import contextlib
import json
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from torchgang_loop import Loop


def train_phases(kind, root, *phases):
    """A phase trains in the directory of its name. With "-stop", the last rank alone gets SIGTERM at step 3."""
    for phase in phases:
        with contextlib.suppress(SystemExit):
            _train(kind, root, phase)


def _train(kind, root, phase):
    torch.manual_seed(0)
    inputs, targets = torch.randn(240, 64), torch.randn(240, 1)
    model = nn.Sequential(nn.Linear(64, 700), nn.Tanh(), nn.Linear(700, 500), nn.Tanh(), nn.Linear(500, 1))
    if kind == "fsdp":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    folder = Path(root, phase.removesuffix("-stop"))
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder, exact=not phase.startswith("unsettled"))
    order, steps = loop.order(len(inputs), 24), []
    for step in loop.steps(12):
        if phase.endswith("-stop") and step == 3 and dist.get_rank() == dist.get_world_size() - 1:
            signal.raise_signal(signal.SIGTERM)
        batch = order.indices(step)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()
        steps.append(step)
    assert not phase.endswith("-stop")
    weights = [each.full_tensor() if kind == "fsdp" else each for each in model.parameters()]
    if dist.get_rank() == 0:
        torch.save(torch.cat([each.detach().flatten() for each in weights]), folder / "weights.pt")
        (folder / "steps.json").write_text(json.dumps(steps))
