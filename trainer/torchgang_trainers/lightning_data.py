"""The place of Lightning's Trainer in its data. The script's loaders stay as they are."""

from __future__ import annotations

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from .attachment import replace
from .generators import read_generators, set_generators


class Fetching:
    """Notes the generators that an epoch's order comes from, and draws it again."""

    def __init__(self, trainer: Any, stack: contextlib.ExitStack) -> None:
        self._trainer, self.generators = trainer, dict[str, Any]()
        kind = sys.modules[type(trainer.fit_loop).__module__].CombinedLoader
        begin = kind.__iter__

        def noting(loader: Any) -> Any:
            if loader is trainer.fit_loop._combined_loader:
                self.generators = {"start": read_generators(), "own": [each.get_state() for each in self._own()]}
            return begin(loader)

        kind.__iter__ = noting
        stack.callback(setattr, kind, "__iter__", begin)

    def before_batch(self) -> None:
        """A loader with no length is read one batch ahead."""
        now = read_generators()
        self.generators = {"first": now, **self.generators, "last": now}

    def forget(self) -> None:
        self.generators = {}

    def go_on(self, fetcher: Any, saved: dict[str, Any], batches: int, share: int | None) -> int:
        """After that many batches, or after this rank's `share` of the rows. Returns the next batch's number."""
        loader, rest = _indexed_loader(self._trainer), None
        for generator, state in zip(self._own(), saved.get("own", ())):
            generator.set_state(state)
        if loader and share is not None:
            left, rows = len(loader.batch_sampler.sampler) - share, loader.batch_sampler.batch_size
            left = left // rows if loader.batch_sampler.drop_last else -(-left // rows)
            # With none left, the last is trained on again, as an epoch cannot end without a batch.
            batches, share = len(loader) - max(left, 1), share if left > 0 else None
        with contextlib.ExitStack() as stack:
            if loader and (batches or share):
                replace(stack, loader, "batch_sampler", rest := _Rest(loader.batch_sampler, batches, share))
                loader._iterator = None
            set_generators(saved.get("start") or read_generators())
            iter(fetcher)
        set_generators(saved.get("first") or read_generators())
        if rest:
            rest.skip()
            fetcher.fetched += batches
        for number in range(0 if rest else batches):
            if number + 1 == batches and "last" in saved:
                set_generators(saved["last"])
            next(fetcher, None)
        self.generators = saved
        return batches

    def _own(self) -> list[torch.Generator]:
        loaders = self._trainer.fit_loop._combined_loader.flattened
        samplers = [getattr(each, name, None) for each in loaders for name in ("sampler", "batch_sampler")]
        owners = (*loaders, *samplers, *(getattr(each, "sampler", None) for each in samplers))
        return [found for each in owners if isinstance(found := getattr(each, "generator", None), torch.Generator)]


class _Rest:
    """A batch sampler whose next epoch lacks its beginning. Workers that outlive the epoch keep it."""

    def __init__(self, whole: Any, batches: int, share: int | None) -> None:
        self._whole = whole
        if share is None:
            self._rest: Iterator[Any] | None = itertools.islice(itertools.chain.from_iterable([whole]), batches, None)
        else:
            rows = itertools.islice(whole.sampler, share, None)
            self._rest = iter(BatchSampler(rows, whole.batch_size, whole.drop_last))

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[Any]:
        rest, self._rest = self._rest, None
        yield from rest or self._whole

    def skip(self) -> None:
        """Draws the order now, unless the workers have asked for it already."""
        if self._rest:
            self._rest = itertools.chain(list(itertools.islice(self._rest, 1)), self._rest)


def _indexed_loader(trainer: Any) -> Any:
    """The only one, if its batches can be passed over without being loaded."""
    loader, *others = trainer.fit_loop._combined_loader.flattened
    is_plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    is_indexed = is_plain and not isinstance(loader.dataset, IterableDataset) and loader.batch_sampler is not None
    return loader if is_indexed and not others and math.isfinite(trainer.num_training_batches) else None


def rows_in_batch(trainer: Any) -> int:
    """On one rank. It is 0 unless the rows come in one order, which is dealt out to any number of ranks."""
    batches: Any = getattr(_indexed_loader(trainer), "batch_sampler", None)
    is_dealt = (type(batches), type(getattr(batches, "sampler", None))) == (BatchSampler, DistributedSampler)
    return batches.batch_size if is_dealt and len(batches) == trainer.num_training_batches else 0
