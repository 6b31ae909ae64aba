"""What a loader remembers from one epoch to the next, such as a count of its passes, as a part of the state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from torchgang_checkpoint.parts import generator_methods, is_generator

_MOST_ITEMS, _DEPTH = 16, 5


class Stream:
    """The numbers and random generators among the attributes of a loader that is read from each epoch's start."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[dict[str, Any], str]] = {}
        self._first: dict[str, Any] = {}
        self._at_start: dict[str, Any] = {}  # of this epoch, as far as reading has changed them
        self._is_restored = False

    def begin_epoch(self, loader: object) -> None:
        self._places = {path: (owner, name) for path, owner, name in attributes(loader, _DEPTH)}
        self._first = self._read() | self._first
        for path in self._places.keys() & self._at_start.keys() if self._is_restored else ():
            owner, name = self._places[path]
            if methods := generator_methods(owner[name]):
                methods[1](self._at_start[path])
            else:
                owner[name] = self._at_start[path]
        self._is_restored = False
        self.end_epoch()

    def end_epoch(self) -> None:
        if not self._is_restored:
            now = self._read().items()
            self._at_start = {
                path: each for path, each in now if type(each) is not int or each != self._first.get(path, each)
            }

    def state_dict(self) -> dict[str, Any]:
        return self._at_start

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._at_start, self._is_restored = state, True

    def merge_ranks(self, states: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """What differs belongs to ranks that are no more."""
        first, *others = states
        return {
            path: each for path, each in first.items() if type(each) is int and all(o.get(path) == each for o in others)
        }

    def _read(self) -> dict[str, Any]:
        values = {path: owner[name] for path, (owner, name) in self._places.items() if name in owner}
        return {path: methods[0]() if (methods := generator_methods(each)) else each for path, each in values.items()}


def attributes(owner: object, depth: int, path: str = "") -> Iterator[tuple[str, dict[str, Any], str]]:
    """Its whole numbers and generators, with those of the data sets, samplers and transforms that it holds."""
    own = getattr(owner, "__dict__", None)
    for name, value in (
        list(own.items()) if depth and type(own) is dict and not isinstance(owner, torch.nn.Module) else ()
    ):
        if type(value) is int or is_generator(value):
            yield f"{path}{type(owner).__name__}.{name}", own, name  # type: ignore[misc]
        elif not isinstance(value, type(torch)):
            for place, item in enumerate(value[:_MOST_ITEMS] if isinstance(value, (list, tuple)) else [value]):
                yield from attributes(item, depth - 1, f"{path}{name}.{place} ")
