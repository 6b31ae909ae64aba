"""Loops that are put together by chance and stopped at random steps end with the same bits, or have said why not.

LOOP_SEEDS="100 400" tries others than the usual ones.
"""

import contextlib
import itertools
import os
import random
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

from tests.loop.stops import digest, in_new_processes, loss_of, network, wrap
from tests.loop.test_loops import LOADERS, Reshuffled
from torchgang_loop import Loop

SEEDS = range(*map(int, os.environ.get("LOOP_SEEDS", "10").split()))
EPOCHS, STEPS = 3, 4
DATA = {name: LOADERS[name] for name in ("shuffle", "own generator", "list", "iterable", "stateful stream")} | {
    "steps": lambda: None,
    "reshuffled": lambda: DataLoader(Reshuffled(), 3),
    "shared": LOADERS["DistributedSampler"],
}
PARTS = {
    "wrapper": ["ddp", "ddp", "views", "fsdp"],
    "data": list(DATA),
    "outer": ["range", "epochs"],
    "cut": [None, None, "break", "break first", "break when cleared", "islice"],
    "optimizer": ["Adam", "SGD", "RMSprop"],
    "schedule": [None, "step", "epoch", "plateau", "by hand"],
    "accumulate": [1, 1, 2, 3],
    "no_sync": [False, True],
    "clear": ["to none", "to zero", "never"],
    "phase": [None, "unfreeze", "freeze", "group", "eval"],
    "loads_late": [False, True],
    "save_every": [None, 2],
    "mistake": [None] * 10 + ["model", "optimizer", "schedule", "average", "enumerate"],
}

# What other seeds have found. The parts that are not named are each list's first.
FOUND = {
    "eval mode": ({"outer": "epochs", "phase": "eval"}, (8,)),
    "buffers after no_sync": ({"no_sync": True, "accumulate": 3, "cut": "break"}, (6,)),
    "a break after zero_grad": ({"cut": "break when cleared"}, (2,)),
    "a break after FSDP's backward pass": (
        {"wrapper": "fsdp", "cut": "break", "accumulate": 2, "clear": "never"},
        (2,),
    ),
    "a stream's batch in hand at a break": ({"data": "stateful stream", "cut": "break first"}, (4, 7)),
    "a stream that is used up": ({"data": "stateful stream", "cut": "islice"}, (0,)),
}


def script(parts, folder, tick):
    layers = network(norm=True)
    average = AveragedModel(layers[1])
    if parts.wrapper == "fsdp":
        layers[0].requires_grad_(parts.phase != "unfreeze")
        model = fully_shard(layers, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        model = wrap(layers, gradient_as_bucket_view=parts.wrapper == "views", find_unused_parameters=bool(parts.phase))
    options = {} if parts.optimizer == "Adam" else {"momentum": 0.5}
    optimizer = getattr(torch.optim, parts.optimizer)(layers[parts.phase == "group" :].parameters(), 0.01, **options)
    state = {"model": model, "optimizer": optimizer, "average": average, "history": (history := [])}
    if parts.schedule in ("step", "epoch"):
        state["schedule"] = schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    elif parts.schedule == "plateau":
        state["schedule"] = schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
    loader = DATA[parts.data]()
    loop = Loop({name: each for name, each in state.items() if name != parts.mistake}, folder=folder)
    if parts.loads_late:
        nn.init.constant_(layers[4].weight, 0.02)
    layers[0].requires_grad_(parts.phase != "unfreeze")

    for epoch in loop.epochs(EPOCHS) if parts.outer == "epochs" else range(EPOCHS):
        if epoch == 1 and parts.phase in ("freeze", "unfreeze"):
            layers[0].requires_grad_(parts.phase == "unfreeze")
        elif epoch == 1 and parts.phase == "group":
            optimizer.add_param_group({"params": layers[0].parameters(), "lr": 0.02})
        elif epoch == 1 and parts.phase == "eval":
            layers[3].eval()
        saving = {"save_every": parts.save_every}
        items = loop.batches(loader, **saving) if loader is not None else loop.steps(STEPS * (epoch + 1), **saving)
        items = itertools.islice(items, 3) if parts.cut == "islice" else items
        for item in enumerate(items) if parts.mistake == "enumerate" else items:
            count, item = item if parts.mistake == "enumerate" else (loop.step, item)
            is_last, ends = (count + 1) % parts.accumulate == 0, 3 * epoch + 3
            if parts.cut == "break first" and loop.step == ends:
                break
            if count % parts.accumulate == 0 and parts.clear != "never":
                optimizer.zero_grad(parts.clear == "to none")
            if parts.cut == "break when cleared" and loop.step == ends:
                break
            die_once(parts, folder, loop.step), tick(loop.step)
            with syncing(model, is_last or not parts.no_sync):
                loss_of(model, item if loader is not None else None).backward()
            if is_last:
                optimizer.step()
                parts.schedule == "step" and schedule.step()
                parts.wrapper == "fsdp" or average.update_parameters(layers[1])
            if parts.cut == "break" and loop.step + 1 == ends:
                break
        dist.all_reduce(score := torch.rand(()))
        history.append((loop.step, score.item()))
        if parts.schedule in ("epoch", "plateau"):
            schedule.step(*[score] * (parts.schedule == "plateau"))
        elif parts.schedule == "by hand":
            optimizer.param_groups[0]["lr"] *= 0.7
    return digest(layers, average), history


def syncing(model, is_on):
    if hasattr(model, "no_sync"):
        return contextlib.nullcontext() if is_on else model.no_sync()
    return contextlib.nullcontext(model.set_requires_gradient_sync(is_on))


def die_once(parts, folder, step):
    """With no save, as at a kill. Only the run that is disturbed has that directory."""
    if step == parts.dies_at and folder.name == "1" and not (mark := folder / f"died-{dist.get_rank()}").exists():
        folder.mkdir(parents=True, exist_ok=True), mark.touch()
        raise SystemExit(143)


def drawn(seed):
    if seed in FOUND:
        usual = {name: each[0] for name, each in PARTS.items()}
        return SimpleNamespace(**usual | FOUND[seed][0], dies_at=None), FOUND[seed][1]
    chance = random.Random(seed)
    parts = SimpleNamespace(**{name: chance.choice(each) for name, each in PARTS.items()})
    *stops, parts.dies_at = chance.sample(range(9), 3)
    if parts.phase == "group" and parts.schedule == "plateau":  # PyTorch refuses that
        parts.schedule = None
    return parts, (*stops, -1)  # one more start, for the death


def cases():
    return {str(seed): (partial(script, drawn(seed)[0]), drawn(seed)[1]) for seed in [*FOUND, *SEEDS]}


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    return in_new_processes(2, cases, tmp_path_factory.mktemp("any"))


@pytest.mark.parametrize("seed", [*FOUND, *SEEDS])
def test_a_loop_is_exact_or_was_told_before_any_stop(ends, seed):
    parts, stops = drawn(seed)
    calm, rough = ends[0][str(seed)]
    story = f"{parts} with stops at {stops}\n{rough.printed}"
    holds_gradients = parts.wrapper == "fsdp" and parts.no_sync and parts.accumulate > 1
    assert rough.stops, story
    if "warning" in calm.printed:
        assert parts.mistake or parts.cut == "islice" or holds_gradients, story
    assert calm.trained == list(range(len(calm.trained))), story
    if any(each[str(seed)][0].result != each[str(seed)][1].result for each in ends):
        assert "warning" in calm.printed, story
        assert "warning" in rough.printed.partition("resumed from")[0], story
