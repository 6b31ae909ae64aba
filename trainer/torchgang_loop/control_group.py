"""The ranks of a run, and small exchanges among them that never wait for a GPU."""

from __future__ import annotations

import atexit
import os
import time
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from torchgang_runtime import contract

T = TypeVar("T")


@atexit.register
def _let_gloo_finish() -> None:
    """gloo's threads need the GIL to drop a finished collective, and abort the process if Python is shutting down."""
    if contract.EXITS_AT_ONCE not in os.environ:
        time.sleep(0.2)


class ControlGroup:
    """Has a gloo group of its own. Every rank must create it, and make the same calls in the same order."""

    def __init__(self) -> None:
        distributed = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if distributed else 0
        self.size = dist.get_world_size() if distributed else 1
        self.group: Any = dist.new_group(backend="gloo") if distributed else None

    def largest(self, *values: int) -> list[int]:
        """The maximum of each value over all ranks."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, device="cpu")
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.group)
        return tensor.tolist()

    def barrier(self) -> None:
        self.largest(0)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.group)
        return values

    def say(self, message: str) -> None:
        if self.rank == 0:
            print(message, flush=True)
