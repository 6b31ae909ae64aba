"""Attaches to a trainer whenever a script calls one. Until then it imports none, and not PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

_calls: list[None] = []


@contextlib.contextmanager
def left_alone() -> Iterator[None]:
    """No trainer is attached to within this block: an adapter has it already, or it is a callback's own."""
    _calls.append(None)
    try:
        yield
    finally:
        _calls.pop()
