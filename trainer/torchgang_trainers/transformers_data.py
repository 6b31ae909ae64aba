"""The place of Transformers' Trainer in its data, counted in rows so that it holds on any number of ranks."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any

from accelerate.data_loader import BatchSamplerShard, SeedableRandomSampler, SkipBatchSampler, skip_first_batches
from torch.utils.data import BatchSampler, SequentialSampler

from .attachment import Sizes
from .generators import read_generators, set_generators


class EpochReader:
    """Hands the Trainer its batches, and counts them."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.epoch = self.rows = 0
        # As they were before the epoch's first batch and before its last. Accelerate collates one batch ahead.
        self.generators: dict[str, Any] = {}
        self._resumed: Iterator[Any] | None = None

    def begin(self, epoch: int) -> None:
        self.epoch, self.rows, self.generators, self._resumed = epoch, 0, {}, None

    def read(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            before = read_generators()
            for batch in itertools.islice(self._resumed or batches, 1):
                self.generators = {"first": self.generators.get("first", before), "last": before}
                self.rows += self._sizes.ranks * self._sizes.rows
                yield batch
                break
            else:
                return

    def go_on(self, trainer: Any, loader: Any) -> None:
        """From `rows`. The two batches before are read again, for the order and for the one that was collated ahead."""
        done, odd = divmod(self.rows // self._sizes.rows, self._sizes.ranks)
        again = min(done, 2) * bool(self.generators)
        if hasattr(loader, "set_epoch"):
            loader.set_epoch(self.epoch)
        rest = getattr(trainer, "get_resumed_dataloader", skip_first_batches)(loader, done - again)
        if odd and fits_any_size(loader):
            shard = rest.batch_sampler.batch_sampler = copy.copy(loader.batch_sampler)
            shard.batch_sampler = SkipBatchSampler(shard.batch_sampler, odd)
        self._resumed = iter(rest)
        for name in ("first", "last")[:again]:
            set_generators(self.generators[name])
            next(self._resumed, None)


def fits_any_size(loader: Any) -> bool:
    """Whether its batches come in one order, which Accelerate deals out to any number of ranks."""
    batches: Any = getattr(loader, "batch_sampler", None)
    if type(batches) is BatchSamplerShard and not batches.split_batches:
        batches = batches.batch_sampler
    return type(batches) is BatchSampler and type(batches.sampler) in (SeedableRandomSampler, SequentialSampler)


def update_at(rows: int, sizes: Sizes, loader: Any, updates: int) -> int:
    """The number that the epoch's next update must have, for the epoch to end with its last rows."""
    if not rows % sizes.batch or not fits_any_size(loader):
        return -(-rows // sizes.batch)
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    left = max(0, len(batches) - rows // sizes.rows)
    left = left // sizes.ranks if batches.drop_last else -(-left // sizes.ranks)
    return (len(loader) - left) // sizes.accumulation if left else updates
