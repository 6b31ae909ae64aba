"""Reads one epoch of a DataLoader from any batch on, with the same batches and random numbers each time."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import data
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from torchgang_checkpoint.parts import is_generator

from .exact import derive_seed, seed_generators
from .streams import Stream, attributes

# A sampler is asked for so many batches at once, each time with the generators seeded anew.
_BATCHES_PER_DRAW = 256
_OPTIONS = ("num_workers", "pin_memory", "timeout", "multiprocessing_context", "prefetch_factor")


@dataclass
class Place:
    """In an epoch."""

    batch: int = 0  # those that this rank has trained on, since `samples_before`
    samples_before: int = 0  # those of all ranks, up to the last change of size
    loader_state: dict[str, Any] = field(default_factory=dict)


def reader_for(loader: Iterable[Any], seed: int, rank: int, ranks: int, stream: Stream) -> Reader:
    if not isinstance(loader, DataLoader) or not (type(loader).__iter__ is DataLoader.__iter__ or _is_stateful(loader)):
        return Reader(loader, seed, rank, ranks, stream)
    if not isinstance(loader.dataset, IterableDataset):
        return IndexedReader(loader, seed, rank, ranks)
    if _is_stateful(loader) and (
        hasattr(loader.dataset, "state_dict") or hasattr(iter(copy.copy(loader.dataset)), "state_dict")
    ):
        return StatefulReader(loader, seed, rank, ranks)
    # Workers that outlive an epoch would carry their generators into the next.
    return Reader(DataLoader(loader.dataset, **_stream_options(loader)), seed, rank, ranks, stream)


class Reader:
    """For any iterable. It can find its place only by reading the batches before it again."""

    carries_state_between_epochs = False

    def __init__(self, loader: Any, seed: int, rank: int, ranks: int, stream: Stream | None = None) -> None:
        self._loader, self._seed, self._rank, self._ranks, self._stream = loader, seed, rank, ranks, stream
        # Accelerate's loader knows only the global one.
        self.batch_size: int = (
            getattr(loader, "batch_size", None) or getattr(loader, "total_batch_size", 1) // ranks or 1
        )
        self.can_restart = not isinstance(loader, Iterator)

    def length(self, place: Place) -> int | None:
        """The epoch's batches on this rank, if that is certain. An iterable data set's own figure is an estimate."""
        return None

    def read(self, epoch: int, place: Place) -> Iterator[Any]:
        if self._stream:
            self._stream.begin_epoch(self._loader)
        _set_epoch(epoch, self._loader, getattr(self._loader, "sampler", None), getattr(self._loader, "dataset", None))
        if place.batch and not self._rank:
            print(f"reading {place.batch} batches again to find the place; a StatefulDataLoader would not", flush=True)
        seed_generators(self._seed_for(epoch, "start"))
        return itertools.islice(self._seeded(iter(self._loader), epoch, 0), place.batch, None)

    def state(self) -> dict[str, Any]:
        """What `Place.loader_state` needs to go on after the last batch that was read."""
        return {}

    def go_on_from(self, place: Place) -> None:
        """Before the epoch that follows the one with that place."""

    def close(self) -> None:
        """End the workers that outlive an epoch. Left to the garbage collector, each would take 5 s."""

    def resize(self, place: Place, ranks: int, batch_size: int) -> str:
        """Adapt a place that was counted with another size. Returns what to tell the user."""
        before, now = ranks * batch_size, self._ranks * self.batch_size
        batch = f"so the global batch goes from {before} to {now}" if before != now else "with the same global batch"
        return (
            f"the checkpoint is from {ranks} ranks with batches of {batch_size}, and this run has {self._ranks} with "
            f"{self.batch_size}, {batch}: {self._move(place, before)}, and the run is not bit-exact"
        )

    def _move(self, place: Place, samples_per_step: int) -> str:
        place.batch = place.batch * samples_per_step // (self._ranks * self.batch_size)
        return "some samples of this epoch may be repeated or left out"

    def leak(self) -> str | None:
        """Why the batches may differ after a resume, if a reason can be seen."""
        if getattr(self._loader, "persistent_workers", False):
            return f"the workers of a {type(self._loader).__name__} outlive an epoch. Turn persistent_workers off"
        if isinstance(self._loader, Iterator):
            return "an iterator cannot be read again from its start. Pass the DataLoader itself"
        return None

    def _seed_for(self, epoch: int, *place: object) -> int:
        return derive_seed("data", self._seed, epoch, self._rank, *place)

    def _seeded(self, batches: Iterator[Any], epoch: int, first: int) -> Iterator[Any]:
        for number in itertools.count(first):
            seed_generators(self._seed_for(epoch, number))
            try:
                yield next(batches)
            except StopIteration:
                return


class IndexedReader(Reader):
    """For a map-style data set. It draws the epoch's indices again, and loads only the batches that are left."""

    def __init__(self, loader: DataLoader[Any], seed: int, rank: int, ranks: int) -> None:
        super().__init__(loader, seed, rank, ranks)
        self._sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        inner = getattr(self._sampler, "sampler", None)
        # torchdata's subclass only adds a position.
        is_plain = isinstance(self._sampler, BatchSampler) and type(self._sampler).__module__.startswith(
            ("torch.", "torchdata.")
        )
        self._shares_one_order = is_plain and isinstance(inner, DistributedSampler) and inner.num_replicas == ranks
        self.batch_size = getattr(self._sampler, "batch_size", None) or 1
        self._feed = _Feed()
        indices: dict[str, Any] = {"batch_sampler": self._feed}
        if loader.batch_sampler is None:
            indices = {"sampler": self._feed, "batch_size": None}
        self._fed = DataLoader(
            loader.dataset,
            collate_fn=loader.collate_fn,
            worker_init_fn=loader.worker_init_fn,
            # Such workers would keep the data set's first epoch.
            persistent_workers=loader.persistent_workers and not hasattr(loader.dataset, "set_epoch"),
            **indices,
            **{name: getattr(loader, name) for name in _OPTIONS},
        )

    def length(self, place: Place) -> int | None:
        if self._shares_one_order:
            samples = max(0, len(self._sampler.sampler) - self._own_share(place.samples_before))
            return int(samples // self.batch_size if self._sampler.drop_last else -(-samples // self.batch_size))
        # The length of another batch sampler may change with the epoch.
        sampler = self._sampler.sampler if type(self._sampler).__name__ == "BatchSampler" else self._sampler
        is_certain = isinstance(sampler, Sized) and (
            sampler is not self._sampler or self._loader.batch_sampler is None or isinstance(sampler, list)
        )
        return len(self._sampler) if is_certain else None

    def read(self, epoch: int, place: Place) -> Iterator[Any]:
        _set_epoch(epoch, self._sampler, getattr(self._sampler, "sampler", None), self._loader.dataset)
        self._feed.start = functools.partial(self._tasks, epoch, place.batch, place.samples_before)
        seed_generators(self._seed_for(epoch, "start"))
        return iter(self._fed)

    def close(self) -> None:
        self._fed._iterator = None

    def _move(self, place: Place, samples_per_step: int) -> str:
        if not self._shares_one_order:
            return "each rank goes on at the same batch of its own order"
        place.samples_before, place.batch = place.samples_before + place.batch * samples_per_step, 0
        return "the epoch goes on at the same sample of the same order"

    def leak(self) -> str | None:
        if isinstance(self._sampler, Iterator):
            return "the sampler is an iterator, which cannot be read again from its start. Give it an __iter__ method"
        inner = getattr(self._sampler, "sampler", None)
        samplers = [
            found for each in (self._sampler, inner) for found in attributes(each, 1) if found[2] != "generator"
        ]
        for path, owner, name in (*attributes(self._loader.dataset, 4), *samplers):
            if is_generator(owner[name]):
                return (
                    f"{path.split()[-1]} is a random generator of its own. "
                    "Draw from the global ones of torch, NumPy or random, which are seeded for each batch"
                )
        return None

    def _own_share(self, samples: int) -> int:
        """Of the first `samples` of the order, which a DistributedSampler deals out in turn."""
        return len(range(self._sampler.sampler.rank, samples, self._ranks))

    def _tasks(self, epoch: int, first: int, samples_before: int) -> Iterator[Any]:
        for number, indices in itertools.islice(enumerate(self._indices(epoch, samples_before)), first, None):
            seed = self._seed_for(epoch, samples_before, number)
            yield _SeedsItsWorker(seed, indices) if self._loader.num_workers else _seed_and_return(seed, indices)

    def _indices(self, epoch: int, samples_before: int) -> Iterator[Any]:
        seed_generators(self._seed_for(epoch, "order"))
        sampler = self._for_epoch(self._sampler, epoch)
        if samples_before and self._shares_one_order:
            left = itertools.islice(sampler.sampler, self._own_share(samples_before), None)
            sampler = BatchSampler(left, self.batch_size, sampler.drop_last)
        batches = iter(sampler)
        for draw in itertools.count():
            seed_generators(self._seed_for(epoch, "order", draw))
            drawn = list(itertools.islice(batches, _BATCHES_PER_DRAW))
            yield from drawn
            if len(drawn) < _BATCHES_PER_DRAW:
                return

    def _for_epoch(self, sampler: Any, epoch: int) -> Any:
        """A copy whose own generator depends on the epoch, and not on the epochs that this process has seen."""
        inner, generator = getattr(sampler, "sampler", None), getattr(sampler, "generator", None)
        if inner is not None:
            sampler = copy.copy(sampler)
            sampler.sampler = self._for_epoch(inner, epoch)
        if isinstance(generator, torch.Generator):
            # torchdata makes a generator with a random seed where the script gave none.
            is_given = generator is self._loader.generator or not type(sampler).__module__.startswith("torchdata.")
            seed = derive_seed(generator.initial_seed(), epoch) if is_given else self._seed_for(epoch, "order")
            sampler = copy.copy(sampler)
            sampler.generator = torch.Generator(generator.device).manual_seed(seed)
        return sampler


class StatefulReader(Reader):
    """For torchdata's StatefulDataLoader over an iterable data set that can save its position."""

    def __init__(self, loader: DataLoader[Any], seed: int, rank: int, ranks: int) -> None:
        super().__init__(loader, seed, rank, ranks)
        self.carries_state_between_epochs = not loader.num_workers
        self._reading: Any = None
        self._counts: list[int] = []

    def read(self, epoch: int, place: Place) -> Iterator[Any]:
        saved = place.loader_state
        _set_epoch(epoch, self._loader.dataset)
        self._counts = list(saved["counts"]) if saved else [0] * max(1, self._loader.num_workers)
        first = sum(self._counts)
        seeder = _WorkerSeeder(self._seed_for(epoch, "workers"), list(self._counts), self._loader)
        options = _stream_options(self._loader) | {"collate_fn": seeder.collate, "worker_init_fn": seeder.start}
        self._reading = sys.modules["torchdata.stateful_dataloader"].StatefulDataLoader(self._loader.dataset, **options)
        if saved:
            self._reading.load_state_dict(saved["loader"])
        seed_generators(self._seed_for(epoch, "start"))
        batches = self._counted(self._seeded(iter(self._reading), epoch, first))
        # The state may be from an earlier batch, as it is taken only for a save between two steps.
        return itertools.islice(batches, place.batch - first, None)

    def state(self) -> dict[str, Any]:
        return copy.deepcopy({"loader": self._reading.state_dict(), "counts": self._counts})

    def go_on_from(self, place: Place) -> None:
        if (left_at := place.loader_state.get("left_at")) and self.carries_state_between_epochs:
            self.read(0, Place(sum(left_at["counts"]), loader_state=left_at))

    def close(self) -> None:
        self._reading = None

    def leak(self) -> str | None:
        return None

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        for worker, batch in batches:
            self._counts[worker] += 1
            yield batch


class _Feed:
    """A sampler that can be given other indices for each epoch."""

    start: Callable[[], Iterator[Any]]

    def __iter__(self) -> Iterator[Any]:
        return self.start()


@dataclass
class _SeedsItsWorker:
    """A worker unpickles its indices just before it loads them. So the data set needs no wrapper to be seeded."""

    seed: int
    indices: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_and_return, (self.seed, self.indices)


class _WorkerSeeder:
    """Seeds a worker before each of its batches, by their number, since torchdata does not save its generators."""

    def __init__(self, seed: int, counts: list[int], loader: DataLoader[Any]) -> None:
        self._seed, self._counts = seed, counts
        self._collate, self._start = loader.collate_fn, loader.worker_init_fn

    def start(self, worker: int) -> None:
        if self._start:
            self._start(worker)
        seed_generators(derive_seed(self._seed, worker, self._counts[worker]))

    def collate(self, samples: Any) -> tuple[int, Any]:
        batch, info = self._collate(samples), data.get_worker_info()
        if info is None:
            return 0, batch
        self._counts[info.id] += 1
        seed_generators(derive_seed(self._seed, info.id, self._counts[info.id]))
        return info.id, batch


def _seed_and_return(seed: int, indices: Any) -> Any:
    seed_generators(seed)
    return indices


def _is_stateful(loader: object) -> bool:
    module = sys.modules.get("torchdata.stateful_dataloader")
    return module is not None and type(loader).__iter__ is module.StatefulDataLoader.__iter__  # type: ignore[attr-defined]


def _stream_options(loader: DataLoader[Any]) -> dict[str, Any]:
    return {
        name: getattr(loader, name) for name in (*_OPTIONS, "batch_size", "drop_last", "collate_fn", "worker_init_fn")
    }


def _set_epoch(epoch: int, *targets: Any) -> None:
    for target in targets:
        if hasattr(target, "set_epoch"):
            target.set_epoch(epoch)
