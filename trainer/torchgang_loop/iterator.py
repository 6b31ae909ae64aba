"""The iterator of `steps` and `batches`, which tells a `break` from an exception in the loop's body."""

from __future__ import annotations

import dis
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


class Break(BaseException):
    """Thrown into the generator whose `for` statement was left by `break` or `return`."""


class BreakableIterator(Iterator[T]):
    """Runs `start(False)`, and `start(True)` if it is used again after a generator has returned True for a break."""

    def __init__(self, start: Callable[[bool], Generator[T, None, bool]]) -> None:
        self._start = start
        self._running = start(False)

    def __next__(self) -> T:
        try:
            return next(self._running)
        except StopIteration as end:
            self._note(end)
            raise StopIteration from None

    def __iter__(self) -> Iterator[T]:
        """A generator that only the `for` statement holds, so it is closed at once even if a progress bar holds us."""
        caller = _caller().f_code
        while True:
            try:
                item = next(self)
            except StopIteration:
                return
            try:
                yield item
            except GeneratorExit:
                self._leave(caller)
                raise

    def close(self) -> None:
        self._running.close()

    def _note(self, end: StopIteration) -> None:
        if end.value:
            self._running = self._start(True)

    def _leave(self, caller: object) -> None:
        # Python closes a generator alike for a break and for an exception. Only the caller's instruction differs: a
        # break pops the iterator, which cannot raise. In doubt nothing is saved, as the step may be half done.
        try:
            frame = _caller()
        except LookupError:  # Python is shutting down
            return
        if frame.f_code is caller and dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("POP_TOP", "POP_ITER"):
            try:
                self._running.throw(Break())
            except StopIteration as end:
                self._note(end)
            except BaseException as error:
                _raise_in(frame, error)


def is_enumerated() -> bool:
    """Whether the `for` statement that is asking for an item counts the items itself, from 0."""
    frame = _caller()
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return "enumerate(" in line and not re.search(r"\.step\b|\bstart=", line)


def _caller() -> FrameType:
    """The nearest frame outside this file that is not a generator's, such as that of a progress bar."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals is globals() or frame.f_code.co_flags & inspect.CO_GENERATOR):
        frame = frame.f_back
    if frame is None:
        raise LookupError
    return frame


def _raise_in(frame: FrameType, error: BaseException) -> None:
    """Python ignores what a closing generator raises. What a trace function raises, it passes on to the frame."""

    def trace(*_: object) -> None:
        raise error

    frame.f_trace = trace
    sys.settrace(lambda *_: None)
