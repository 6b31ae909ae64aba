"""The global random generators, which an attachment saves and never seeds."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch


def read_generators(device: torch.device | None = None) -> dict[str, Any]:
    states = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state()}
    return states | ({"cuda": torch.cuda.get_rng_state(device)} if device and device.type == "cuda" else {})


def set_generators(states: dict[str, Any], device: torch.device | None = None) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if device and device.type == "cuda" and "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"], device)


class RankValues:
    """A part of the state that each rank has for itself. After a change of size, the ranks share out the old ones."""

    def __init__(self, rank: int) -> None:
        self._rank, self.values = rank, dict[str, Any]()

    def state_dict(self) -> dict[str, Any]:
        return self.values

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values = state

    def merge_ranks(self, states: Iterable[dict[str, Any]]) -> dict[str, Any]:
        everyones = list(states)
        return everyones[self._rank % len(everyones)]
