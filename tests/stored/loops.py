"""The scripts whose checkpoints are stored here. They compute with whole numbers, so any machine gets their bits."""

import random

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from torchgang_loop import Loop


def model_and_optimizer():
    model = nn.Linear(4, 1, bias=False, dtype=torch.float64)
    nn.init.zeros_(model.weight)
    return model, torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)


def noise():
    return torch.randint(99, (4,)).double() + random.randrange(99) + np.random.randint(99)


def steps(folder, tick):
    model, optimizer = model_and_optimizer()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
    loop = Loop({"model": model, "optimizer": optimizer, "schedule": schedule}, folder=folder, seed=7)
    order = loop.order(20, 4)
    for step in loop.steps(12):
        tick(step)
        optimizer.zero_grad()
        model(noise() * order.indices(step)).sum().backward()
        optimizer.step()
        schedule.step()
    return model.weight.flatten().tolist()


def batches(folder, tick):
    """Each of three ranks has its own model."""
    model, optimizer = model_and_optimizer()
    counts = {"sum": np.int64(dist.get_rank())}
    loop = Loop({"model": model, "optimizer": optimizer, "counts": counts}, folder=folder, seed=7)
    loader = DataLoader(range(48), 4, sampler=DistributedSampler(range(48)), collate_fn=lambda own: noise() * sum(own))
    for _ in loop.epochs(3):
        for batch in loop.batches(loader):
            tick(loop.step)
            model(batch + noise()).sum().backward()
            counts["sum"] += int(batch[0])
            if loop.step % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
    return [*model.weight.flatten().tolist(), int(counts["sum"])]
