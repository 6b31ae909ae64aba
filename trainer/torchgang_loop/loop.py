"""The loop that stops, saves and resumes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch

from torchgang_runtime import contract

from .batches import Batches
from .calls import Source
from .driver import Driver, Steps
from .iterator import BreakableIterator
from .order import Order
from .replay import Where

T = TypeVar("T")


class Loop:
    """Restores `state` from the newest checkpoint, and yields the steps or the batches that are left.

    Create it on every rank, after the process group, the DDP or FSDP wrapper and the optimizer. `state` names all that
    changes: objects with state_dict and load_state_dict, dicts, lists, tensors and random generators. `bookkeeping`
    names those of them that do not affect training, such as timings: every rank gets rank 0's copy.
    `folder` is by default the experiment's, or ./output.
    With `exact`, a resumed run ends with the bits of an undisturbed one; without, it takes the fastest kernels.
    `data_parallel` is the process group or mesh of the ranks that train on other samples, if it cannot be seen.
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        *,
        folder: Path | str | None = None,
        seed: int = 0,
        exact: bool = True,
        bookkeeping: Collection[str] = (),
        data_parallel: Any = None,
    ) -> None:
        self._driver = Driver(state, folder, seed, exact, bookkeeping, data_parallel)
        self._control, self._replay = self._driver.control, self._driver.replay
        self.folder = self._driver.folder
        self._call: BreakableIterator[Any] | None = None

    @property
    def step(self) -> int:
        if not self._driver.is_in_call:  # as in enumerate(loop.batches(loader), start=loop.step)
            self._driver.counts_from_step = True
        return self._driver.step

    @property
    def epoch(self) -> int:
        """The epoch that `batches` is in, from 0. After a call, the epochs that are done."""
        return self._driver.position.epoch if self._driver.is_in_call else self._replay.calls.last_epoch_goal

    def order(self, size: int, batch_size: int, *, device: torch.device | str = "cpu") -> Order:
        """This rank's share of each global batch of a data set with `size` samples."""
        rank, ranks = self._driver.data
        return Order(size, batch_size, seed=self._driver.seed, rank=rank, ranks=ranks, device=device)

    def steps(self, total: int, *, save_every: int | None = None) -> Iterator[int]:
        """Yield each step up to `total`. Saves on a timer, every `save_every` steps, at the end and on SIGTERM."""
        self._leave_call()
        return self._begin_call(Steps(self._driver, total), save_every)

    def batches(self, loader: Iterable[T], *, epochs: int = 1, save_every: int | None = None) -> Iterator[T]:
        """Yield the batches of one more epoch, or up to the end of `epochs` in all. Each is a step, as in `steps`."""
        self._leave_call()
        done = self._replay.calls.last_epoch_goal
        if not isinstance(epochs, int) or (epochs != 1 and epochs <= done):
            raise contract.SettingsError(
                f"epochs is {epochs!r}, and must be a whole number above the {done} that earlier calls of batches "
                "have covered. Leave it out to train one more epoch."
            )
        goal = self._replay.calls.last_epoch_goal = done + 1 if epochs == 1 else epochs
        self._driver.state.leave_out(loader)
        return self._begin_call(Batches(loader, range(done, goal), self._driver), save_every)

    def epochs(self, total: int) -> Iterator[int]:
        """As range(total) around `steps` or `batches`, except that a resume leaves out the finished epochs' code."""
        with contextlib.closing(self._replay.epochs(total)) as epochs:
            for epoch in epochs:
                self._driver.seed_generators("epoch", epoch)
                yield epoch
                self._leave_call()

    def report(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record rank 0's numbers at this step, for `status`, `compare` and TensorBoard. Other ranks need not call."""
        # Until a resumed script has reached its checkpoint's call, it repeats what it has reported before.
        if self._control.rank == 0 and self._replay.where is Where.LIVE:
            self._driver.reports.add(self._driver.step, {**(metrics or {}), **named})

    def stop_if_asked(self) -> None:
        """Call this now and then, on every rank, in a long evaluation that comes before the step's training."""
        self._driver.stop_if_asked()

    def _begin_call(self, source: Source, save_every: int | None) -> Iterator[Any]:
        self._driver.counts_from_step = False
        self._call = BreakableIterator(functools.partial(self._driver.run, source, save_every))
        return self._call

    def _leave_call(self) -> None:
        """The last one is still open if the script keeps its iterator, or calls `next` on it."""
        if self._call:
            self._call.leave()
