"""The ranks of a run, and small exchanges among them that never wait for a GPU."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from torchgang_runtime import contract

T = TypeVar("T")


@atexit.register
def _let_gloo_finish() -> None:
    """gloo's threads need the GIL to drop a finished collective, and abort the process if Python is shutting down."""
    if contract.EXITS_AT_ONCE not in os.environ:
        time.sleep(0.2)


def _timeout() -> timedelta:
    """The script's own, if that is longer than gloo's: the ranks wait here for rank 0's evaluation."""
    world: Any = dist.group.WORLD
    longest = timedelta(minutes=30)
    with contextlib.suppress(AttributeError, RuntimeError):
        longest = max(longest, world._get_backend(world._device_types[0]).options._timeout)
    return longest


class ControlGroup:
    """Has a gloo group of its own. Every rank must create it, and make the same calls in the same order."""

    def __init__(self, *, alone: bool = False) -> None:
        distributed = not alone and dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if distributed else 0
        self.size = dist.get_world_size() if distributed else 1
        self.group: Any = dist.new_group(backend="gloo", timeout=_timeout()) if distributed else None

    def largest(self, *values: int) -> list[int]:
        """The maximum of each value over all ranks."""
        return self.start_largest(*values)()

    def start_largest(self, *values: int) -> Callable[[], list[int]]:
        """As `largest`, in the background. Returns what waits for the result."""
        if self.size == 1:
            return lambda: list(values)
        tensor = torch.tensor(values, device="cpu")
        work = dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.group, async_op=True)

        def result() -> list[int]:
            work.wait()
            return tensor.tolist()

        return result

    def barrier(self) -> None:
        self.largest(0)

    def exit_stopped(self, message: str) -> NoReturn:
        self.say(message)
        raise SystemExit(contract.EXIT_STOPPED)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.group)
        return values

    def say(self, message: str) -> None:
        if self.rank == 0:
            print(message, flush=True)
