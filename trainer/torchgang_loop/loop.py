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
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        *,
        folder: Path | str | None = None,
        seed: int = 0,
        exact: bool = True,
        bookkeeping: Collection[str] = (),
    ) -> None:
        self._driver = Driver(state, folder, seed, exact, bookkeeping)
        self._control, self._replay = self._driver.control, self._driver.replay
        self.folder = self._driver.folder

    @property
    def step(self) -> int:
        return self._driver.step

    @property
    def epoch(self) -> int:
        """The epoch that `batches` is in, from 0. After a call, the epochs that are done."""
        return self._driver.position.epoch if self._driver.is_in_call else self._replay.calls.last_epoch_goal

    def order(self, size: int, batch_size: int, *, device: torch.device | str = "cpu") -> Order:
        """This rank's share of each global batch of a data set with `size` samples."""
        return Order(
            size, batch_size, seed=self._driver.seed, rank=self._control.rank, ranks=self._control.size, device=device
        )

    def steps(self, total: int, *, save_every: int | None = None) -> Iterator[int]:
        """Yield each step up to `total`. Saves on a timer, every `save_every` steps, at the end and on SIGTERM."""
        return BreakableIterator(functools.partial(self._driver.run, Steps(self._driver, total), save_every))

    def batches(self, loader: Iterable[T], *, epochs: int = 1, save_every: int | None = None) -> Iterator[T]:
        """Yield the batches of one more epoch, or up to the end of `epochs` in all. Each is a step, as in `steps`."""
        done = self._replay.calls.last_epoch_goal
        if not isinstance(epochs, int) or (epochs != 1 and epochs <= done):
            raise contract.SettingsError(
                f"epochs is {epochs!r}, and must be a whole number above the {done} that earlier calls of batches "
                "have covered. Leave it out to train one more epoch."
            )
        goal = self._replay.calls.last_epoch_goal = done + 1 if epochs == 1 else epochs
        self._driver.state.leave_out(loader)
        source = Batches(loader, range(done, goal), self._driver.position, self._driver.seed, self._control)
        return BreakableIterator(functools.partial(self._driver.run, source, save_every))

    def epochs(self, total: int) -> Iterator[int]:
        """As range(total) around `steps` or `batches`, except that a resume leaves out the finished epochs' code."""
        with contextlib.closing(self._replay.epochs(total)) as epochs:
            for epoch in epochs:
                self._driver.seed_generators("epoch", epoch)
                yield epoch

    def report(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record rank 0's numbers at this step, for `status`, `compare` and TensorBoard. Other ranks need not call."""
        # Until a resumed script has reached its checkpoint's call, it repeats what it has reported before.
        if self._control.rank == 0 and self._replay.where is Where.LIVE:
            self._driver.reports.add(self.step, {**(metrics or {}), **named})

    def stop_if_asked(self) -> None:
        """Call this now and then, on every rank, in a long evaluation that comes before the step's training."""
        self._driver.stop_if_asked()
