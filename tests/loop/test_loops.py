"""The loops that people write, each with stops at several places, and each start in new processes."""

import contextlib
import gc
import inspect
import itertools
import json
import random
import re
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, WeightedRandomSampler, get_worker_info
from tqdm import tqdm

from tests.loop.stops import (
    Samples,
    assert_exact,
    digest,
    in_new_processes,
    learn,
    loss_of,
    network,
    sample,
    start_once,
    wrap,
)
from tests.ranks import on_ranks
from torchgang_loop import Loop, SettingsError


def begin(folder, *, norm=False, **more):
    model = wrap(network(norm=norm))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    return model, optimizer, Loop({"model": model, "optimizer": optimizer, **more}, folder=folder)


class Stream(IterableDataset):
    """The last rank has more than the others."""

    def __init__(self, more=1):
        self.more = more

    def indices(self):
        worker = get_worker_info()
        own = range(
            dist.get_rank() * 100,
            dist.get_rank() * 100 + 12 + self.more * (dist.get_rank() == dist.get_world_size() - 1 > 0),
        )
        return own[worker.id :: worker.num_workers] if worker else own

    def __iter__(self):
        indices = list(self.indices())
        random.shuffle(indices)
        return map(sample, indices)


class StatefulStream(Stream):
    position = 0

    def __iter__(self):
        for index in self.indices()[self.position :]:
            self.position += 1
            yield sample(index)
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def stateful(dataset, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(dataset, 3, **options)


def distributed(**options):
    samples = Samples(11 * dist.get_world_size() + dist.get_world_size() // 2)
    return DataLoader(samples, 3, sampler=DistributedSampler(samples), **options)


# Each has four batches in an epoch.
LOADERS = {
    "DistributedSampler": distributed,
    "DistributedSampler and workers": partial(distributed, num_workers=2),
    "persistent workers": partial(distributed, num_workers=1, persistent_workers=True),
    "shuffle": lambda: DataLoader(Samples(11), 3, shuffle=True),
    "shuffle and workers": lambda: DataLoader(Samples(14), 3, shuffle=True, num_workers=1, drop_last=True),
    "own generator": lambda: DataLoader(Samples(11), 3, shuffle=True, generator=torch.Generator().manual_seed(5)),
    "weighted": lambda: DataLoader(Samples(), 3, sampler=WeightedRandomSampler(range(34), 12)),
    "list": lambda: [(torch.full((2, 8), float(each)), torch.ones(2, 1)) for each in range(4)],
    "iterable": lambda: DataLoader(Stream(), 3),
    "iterable and workers": lambda: DataLoader(Stream(), 3, num_workers=2),
    "StatefulDataLoader": lambda: stateful(Samples(11), shuffle=True),
    "stateful stream": lambda: stateful(StatefulStream()),
    "stateful stream and workers": lambda: stateful(StatefulStream(), num_workers=2),
}


def batches(make_loader, folder, tick, epochs=2):
    model, optimizer, loop = begin(folder)
    for batch in loop.batches(make_loader(), epochs=epochs):
        tick(loop.step)
        learn(model, optimizer, batch)
    assert (loop.step, loop.epoch) == (4 * epochs, epochs)
    return digest(model)


def by_epoch(folder, tick, *, make_loader=None, outer="range", schedule_first=False):
    """With a scheduler that depends on an evaluation between the calls."""
    model = wrap(network(norm=True))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
    history, loader = [], make_loader and make_loader()
    state = {"model": model, "optimizer": optimizer, "decay": decay, "plateau": plateau, "history": history}
    loop = Loop(state, folder=folder)
    for epoch in range(3) if outer == "range" else loop.epochs(3):
        if schedule_first:
            decay.step()
        for item in loop.batches(loader) if make_loader else loop.steps(4 * (epoch + 1)):
            tick(loop.step)
            learn(model, optimizer, item if make_loader else None)
        with torch.no_grad():
            dist.all_reduce(loss := loss_of(model.module.eval()))
        model.train()
        history.append(loss.item())
        plateau.step(loss)
        if not schedule_first:
            decay.step()
    return digest(model), history


def accumulation(folder, tick, *, no_sync=False, set_to_none=True, **options):
    model = wrap(network(), **options)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in Loop({"model": model, "optimizer": optimizer}, folder=folder).steps(9):
        tick(step)
        is_last = step % 3 == 2
        with model.no_sync() if no_sync and not is_last else contextlib.nullcontext():
            loss_of(model).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad(set_to_none)
    return digest(model)


def sharded_accumulation(folder, tick, *, no_sync=False, save_every=None):
    from torch.distributed.fsdp import fully_shard

    model = fully_shard(network(), mesh=dist.init_device_mesh("cpu", (3,)))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in Loop({"model": model, "optimizer": optimizer}, folder=folder).steps(6, save_every=save_every):
        tick(step)
        model.set_requires_gradient_sync(not no_sync or step % 3 == 2)
        loss_of(model).backward()
        if step % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
    return digest(model)


def steps_saved(folder, tick):
    sharded_accumulation(folder, tick, no_sync=True, save_every=2)
    return sorted(json.loads(file.read_text())["step"] for file in folder.rglob("step-*/manifest.json"))


def inner_module(folder, tick, *, exact=True, frozen=False):
    model = wrap(network())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    if frozen:
        gc.freeze()
    for step in Loop({"model": model.module, "optimizer": optimizer}, folder=folder, exact=exact).steps(8):
        tick(step)
        learn(model, optimizer)
    return digest(model)


def early_stopping(folder, tick, wrapper=iter):
    best = {"loss": np.inf, "bad": 0}
    model, optimizer, loop = begin(folder, best=best)
    for _ in wrapper(loop.steps(1000)):
        tick(loop.step)
        dist.all_reduce(loss := torch.tensor(learn(model, optimizer)))
        best.update(bad=best["bad"] + 1, loss=min(best["loss"], np.mean([loss.item()])))
        if best["bad"] == 6:
            break
    return digest(model), best, loop.step


def break_in_each_epoch(folder, tick):
    model, optimizer, loop = begin(folder, seen=(seen := {"batches": 0}))
    loader = distributed()
    for _ in range(3):
        for batch in loop.batches(loader):
            tick(seen["batches"])
            learn(model, optimizer, batch)
            seen["batches"] += 1
            if seen["batches"] % 3 == 0:
                break
    return digest(model)


def zero(folder, tick):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = wrap(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for step in Loop({"model": model, "optimizer": optimizer, "schedule": schedule}, folder=folder).steps(8):
        tick(step)
        learn(model, optimizer, (torch.full((2, 8), step / 8), torch.ones(2, 1)))
        schedule.step()
    return digest(model)


def per_rank(folder, tick, **options):
    rank = dist.get_rank()
    carry, chance, own = torch.zeros(4, 8), np.random.default_rng(rank), nn.Linear(1, rank + 1)
    nn.init.zeros_(own.weight), nn.init.zeros_(own.bias)
    is_renamed = "forward_sync_buffers" in inspect.signature(wrap).parameters
    model = wrap(network(norm=True), **{"forward_sync_buffers" if is_renamed else "broadcast_buffers": False})
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    state = {"model": model, "optimizer": optimizer, "carry": carry, "chance": chance, "own": own}
    state |= {"only here": (count := [0])} if rank == 1 else {}
    for step in Loop(state, folder=folder, **options).steps(8, save_every=2):
        tick(step)
        carry.mul_(0.5).add_(torch.randn(4, 8) * chance.random())
        own.bias.data += learn(model, optimizer, (carry, torch.ones(4, 1)))
        if rank == 1:
            count[0] += 1
    return digest(model, carry, own), rank == 1 and count


def loader_in_the_state(folder, tick):
    model, optimizer, loop = begin(folder, loader=(loader := stateful(StatefulStream())))
    items = iter(loader)
    for step in loop.steps(4):
        tick(step)
        learn(model, optimizer, next(items))
    return digest(model)


def numpy_schedule(folder, tick):
    model = wrap(network())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: 0.5 if step < 3 else np.cos(np.float32(step)) ** 2
    )
    for step in Loop({"model": model, "optimizer": optimizer, "schedule": schedule}, folder=folder).steps(8):
        tick(step)
        learn(model, optimizer)
        schedule.step()
    return digest(model)


class Reshuffled(IterableDataset):
    def __init__(self):
        self.passes, self.chance = 0, random.Random(dist.get_rank())

    def __iter__(self):
        self.passes += 1
        return (sample(each + self.chance.randrange(9)) for each in random.Random(self.passes).sample(range(99), 12))


class Endless(StatefulStream):
    def __iter__(self):
        while True:
            self.position += 1
            yield sample(self.position + dist.get_rank())


def prepared(library):
    samples = Samples(12 * dist.get_world_size())
    if library == "fabric":
        from lightning.fabric.wrappers import _FabricDataLoader

        return _FabricDataLoader(DataLoader(samples, 3, sampler=DistributedSampler(samples)))
    from accelerate.data_loader import prepare_data_loader

    return prepare_data_loader(
        DataLoader(samples, 3, shuffle=True), None, dist.get_world_size(), dist.get_rank(), rng_types=[]
    )


def cut_epochs(folder, tick, *, cut, make_loader=distributed):
    model, optimizer, loop = begin(folder)
    loader = make_loader()
    for _ in loop.epochs(3):
        for batch in cut(loop.batches(loader)):
            tick(loop.step)
            learn(model, optimizer, batch)
            if cut is iter and (loop.step + 1) % 3 == 0:
                break
    assert loop.step == optimizer.state[model.module[0].bias]["step"] == 9
    return digest(model)


def in_phases(folder, tick, *, outer):
    """Loads its first weights after the Loop, and then unfreezes two layers, each into a group of its own."""
    model = wrap(layers := network(), find_unused_parameters=True)
    optimizer = torch.optim.Adam(layers[4].parameters(), 0.01)
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder)
    nn.init.constant_(layers[4].weight, 0.1), layers[:4].requires_grad_(False)
    for epoch in loop.epochs(4) if outer == "epochs" else range(4):
        if epoch in (1, 2):
            optimizer.add_param_group({"params": layers[6 - 3 * epoch].requires_grad_().parameters(), "lr": 0.02})
        for step in loop.steps(2 * epoch + 2):
            tick(step)
            learn(model, optimizer)
    return digest(model)


class MasterSGD(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for each in self.param_groups[0]["params"]:
            each.data.copy_(self.state[each].setdefault("master", each.data.float()).sub_(each.grad, alpha=0.003))


class ByRows(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        for each in (each for each in self.param_groups[0]["params"] if each.grad is not None and each.ndim == 2):
            rows = each.grad.abs().sum(1, keepdim=True)
            each -= each.grad / self.state[each].setdefault("rows", rows + 9).add_(rows)


def odd_optimizer(folder, tick, *, dtype=torch.float32, clears=True):
    model = wrap(network().to(dtype))
    optimizer = MasterSGD(model.parameters())
    for step in Loop({"model": model, "optimizer": optimizer}, folder=folder).steps(8):
        tick(step)
        optimizer.zero_grad() if clears else None
        model(torch.randn(4, 8, dtype=dtype)).square().mean().backward()
        optimizer.step()
    return digest(*(each["master"] for each in optimizer.state.values()))


def sharded_parts(folder, tick, *, version=2, kind=torch.optim.Adam):
    """Two modules under one optimizer, with a layer that has no gradient and a tensor that is each rank's own."""
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    body, head = network(norm=version == 2), nn.Linear(1, 1)
    head.unused = nn.Linear(2, 2)
    if version == 2:
        body, head = (
            fully_shard(each, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),))) for each in (body, head)
        )
    else:
        body, head = (
            FullyShardedDataParallel(each, device_id=torch.device("cpu"), use_orig_params=True) for each in (body, head)
        )
    optimizer = kind([*body.parameters(), *head.parameters()], 0.01)
    for step in Loop({"body": body, "head": head, "optimizer": optimizer}, folder=folder).steps(5):
        tick(step)
        learn(lambda inputs: head(body(inputs)), optimizer)
    return digest(*body.parameters(), *body.buffers())


def tensor_parallel(folder, tick):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    torch.manual_seed(0)
    model = nn.Sequential(nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 9), nn.Linear(9, 1))
    parallelize_module(model, dist.init_device_mesh("cpu", (3,)), {"2": ColwiseParallel(), "3": RowwiseParallel()})
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder)
    for batch in loop.batches(DataLoader(Samples(12), 3, shuffle=True), epochs=2):
        tick(loop.step)
        learn(model, optimizer, batch)
    return digest(model), loop.order(20, 4).indices(0).tolist()


def pipeline(folder, tick):
    """Its stages have the same names and shapes."""
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    torch.manual_seed(rank := dist.get_rank())
    model = nn.Linear(8, 8)
    schedule = ScheduleGPipe(PipelineStage(model, rank, 3, torch.device("cpu")), 3, nn.functional.mse_loss)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for step in Loop({"model": model, "optimizer": optimizer}, folder=folder).steps(4):
        tick(step)
        optimizer.zero_grad()
        inputs = torch.randn(6, 8)
        schedule.step(*[inputs] * (rank == 0), **{"target": inputs} if rank == 2 else {})
        optimizer.step()
    return digest(model), digest(inputs)


# In an epoch's first, middle and last step, and in the run's last.
CASES = {name: (partial(batches, loader), (1, 3, 4, 7)) for name, loader in LOADERS.items()} | {
    "steps once an epoch": (by_epoch, (1, 3, 4, 9, 11)),
    "the scheduler before each call": (partial(by_epoch, schedule_first=True), (1, 3, 9)),
    "loop.epochs around steps": (partial(by_epoch, outer="epochs", schedule_first=True), (1, 3, 9, 11)),
    "batches once an epoch": (partial(by_epoch, make_loader=distributed), (1, 3, 9, 11)),
    "loop.epochs around batches": (partial(by_epoch, make_loader=distributed, outer="epochs"), (3, 4, 9, 11)),
    "an iterable once an epoch": (partial(by_epoch, make_loader=LOADERS["iterable"]), (3, 5, 11)),
    "a stateful stream once an epoch": (partial(by_epoch, make_loader=LOADERS["stateful stream"]), (3, 5, 7, 11)),
    "accumulation": (accumulation, (0, 2, 4, 7)),
    "accumulation with no_sync": (partial(accumulation, no_sync=True), (0, 2, 4, 7)),
    "accumulation in DDP's buckets": (
        partial(accumulation, no_sync=True, set_to_none=False, gradient_as_bucket_view=True),
        (0, 2, 4),
    ),
    "accumulation beside DDP's buckets": (partial(accumulation, no_sync=True, gradient_as_bucket_view=True), (0, 4)),
    "accumulation under FSDP": (sharded_accumulation, (0, 3)),
    "ddp.module": (inner_module, (0, 3, 4)),
    "break": (early_stopping, (0, 4, 5)),
    "break under a progress bar": (partial(early_stopping, wrapper=partial(tqdm, disable=True)), (2, 5)),
    "break in each epoch": (break_in_each_epoch, (1, 2, 3, 8)),
    "ZeroRedundancyOptimizer": (zero, (0, 3, 7)),
    "state that differs between ranks": (per_rank, (0, 1, 4, 7)),
    "a loader in the state": (loader_in_the_state, (0, 2)),
    "NumPy scalars after the warm-up": (numpy_schedule, (0, 3, 5)),
    "a stream that counts its passes": (partial(batches, lambda: DataLoader(Reshuffled(), 3), epochs=3), (3, 5, 9)),
    "Accelerate's loader": (partial(batches, partial(prepared, "accelerate"), epochs=3), (3, 9)),
    "Fabric's loader": (partial(batches, partial(prepared, "fabric"), epochs=3), (3, 9)),
    "a break after the step": (partial(cut_epochs, cut=iter), (2, 4)),
    "a break in an endless stream": (partial(cut_epochs, cut=iter, make_loader=lambda: stateful(Endless())), (2, 4, 5)),
    "phases under loop.epochs": (partial(in_phases, outer="epochs"), (0, 2, 4, 6)),
    "phases under a range": (partial(in_phases, outer="range"), (2, 6)),
    "master weights": (partial(odd_optimizer, dtype=torch.bfloat16), (2, 5)),
    "gradients that are never cleared": (partial(odd_optimizer, clears=False), (0, 3, 4)),
    "FSDP's odd parts": (sharded_parts, (0, 2)),
    "FSDP and sums over rows": (partial(sharded_parts, kind=ByRows), (1,)),
    "FSDP1's odd parts": (partial(sharded_parts, version=1), (0, 2)),
    "tensor parallel": (tensor_parallel, (1, 5)),
    "pipeline": (pipeline, (1,)),
    "ddp.module and gc.freeze": (partial(inner_module, frozen=True), (3,)),
}
INEXACT = {
    "islice": (partial(cut_epochs, cut=lambda batches: itertools.islice(batches, 3)), (2, 5)),
    "zip": (partial(cut_epochs, cut=lambda batches: (each for each, _ in zip(batches, "abc", strict=False))), ()),
    "uneven": (partial(batches, lambda: DataLoader(Stream(9), 3)), ()),
    "unsettled": (partial(inner_module, exact=False), (0, 3, 4)),
    "unreduced": (partial(sharded_accumulation, no_sync=True), (0,)),
    "unreduced, with save_every": (steps_saved, ()),
}

# The order of sums shows only from three ranks on. One is enough for what each rank does by itself.
ON_THREE = r"DistributedSampler$|accumulation|ddp\.module|Zero|between ranks|parallel|pipeline|^un"
ON_TWO = r"iterable|stream|FSDP|break$|break in|Accelerate|around batches|phases under loop|Sampler and|islice"


def ranks_for(name):
    return 3 if re.search(ON_THREE, name) else 2 if re.search(ON_TWO, name) else 1


def on(ranks, *values):
    """Those that share a fixture stay with one worker."""
    return pytest.param(ranks, *values, marks=pytest.mark.xdist_group(f"loops on {ranks}"))


def indices_seen(folder, tick):
    seen = []
    loop = Loop({"model": nn.Identity()}, folder=folder)
    with contextlib.suppress(SystemExit):
        for batch in loop.batches(DataLoader(range(36), 2, sampler=DistributedSampler(range(36)))):
            tick(loop.step)
            seen += batch.tolist()
    return seen


RESIZED = {
    "per_rank": per_rank,
    "stream": partial(batches, LOADERS["stateful stream"]),
    "zero": zero,
    "no_sync": partial(accumulation, no_sync=True),
    "indices": indices_seen,
    "fsdp": sharded_parts,
    "fsdp1": partial(sharded_parts, version=1),
}


def cases_for(ranks):
    return {name: case for name, case in (INEXACT | CASES).items() if ranks_for(name) == ranks}


def on_three(directory):
    warnings.simplefilter("ignore", UserWarning)
    return {name: start_once(script, directory / name, [1]).result for name, script in RESIZED.items()}


def on_two(directory):
    ends = {}
    for name, script in RESIZED.items():
        try:
            ends[name] = start_once(script, directory / name)
        except SettingsError as error:
            ends[name] = str(error)
    return ends


@pytest.fixture(scope="module")
def ends_on(tmp_path_factory):
    known = {}

    def ends(ranks):
        if ranks not in known:
            known[ranks] = None
            directory = tmp_path_factory.mktemp("loops")
            known[ranks] = in_new_processes(ranks, partial(cases_for, ranks), directory, "trainers")
        assert known[ranks], "these loops have failed in an earlier test"
        return known[ranks]

    return ends


@pytest.mark.parametrize(("ranks", "name"), [on(ranks_for(name), name) for name in CASES])
def test_a_loop_ends_with_the_undisturbed_bits_wherever_the_stops_fall(ends_on, ranks, name):
    assert_exact(ends_on(ranks), name, CASES[name][1])


@pytest.mark.xdist_group("loops on 3")
def test_these_networks_do_show_ddps_first_step(ends_on):
    calm, rough = ends_on(3)[0]["unsettled"]
    assert calm.result != rough.result


@pytest.mark.xdist_group("loops on 3")
def test_a_stop_waits_until_fsdp_has_reduced_its_gradients(ends_on):
    calm, rough = ends_on(3)[0]["unreduced"]
    assert (calm.result, calm.trained) == (rough.result, rough.trained)
    assert "step 3 is saved" in rough.printed


@pytest.mark.xdist_group("loops on 3")
def test_a_save_that_was_asked_for_waits_for_that_too(ends_on):
    assert ends_on(3)[0]["unreduced, with save_every"][0].result == [3, 6]


@pytest.mark.parametrize(("ranks", "name"), [on(2, "islice"), on(1, "zip")])
def test_what_cuts_an_epoch_short_loses_no_step_and_is_told_that_it_counts_anew(ends_on, ranks, name):
    calm, rough = ends_on(ranks)[0][name]
    assert (calm.trained, rough.result) == (list(range(9)), calm.result)
    assert calm.printed.startswith(f"warning: {name} counts from 0 again")


@pytest.mark.xdist_group("loops on 3")
def test_the_batches_that_a_longer_rank_has_left_are_counted(ends_on):
    assert "3 batches of another rank were not trained on" in ends_on(3)[0]["uneven"][0].printed


@pytest.mark.xdist_group("loops on 3")
def test_the_parts_of_one_model_share_their_samples_and_seeds(ends_on):
    ends = ends_on(3)
    assert all(each["tensor parallel"][0].result == ends[0]["tensor parallel"][0].result for each in ends)
    assert len(ends[0]["tensor parallel"][0].result[1]) == 4
    weights, inputs = zip(*(each["pipeline"][0].result for each in ends), strict=True)
    assert (len(set(weights)), len(set(inputs))) == (3, 1)


def test_on_another_number_of_ranks_a_loop_goes_on_or_says_why_not(tmp_path):
    stopped, resized = on_ranks(3, on_three, tmp_path), on_ranks(2, on_two, tmp_path)
    for each in resized:
        assert "'own' differs between the 3 ranks" in each["per_rank"]
        assert "the place in the data differs between the 3 ranks" in each["stream"]
        assert each["zero"].trained == list(range(2, 8))
        assert each["fsdp"].trained == each["fsdp1"].trained == [2, 3, 4]
        assert each["no_sync"].trained == list(range(2, 9))
    assert resized[0]["no_sync"].result == resized[1]["no_sync"].result
    assert "so the global batch goes from 6 to 4" in resized[0]["indices"].printed
    before = [index for each in stopped for index in each["indices"]]
    after = [index for each in resized for index in each["indices"].result]
    assert (len(before), sorted(before + after)) == (12, list(range(36)))
