"""The iterator of `steps` and `batches`, which tells a loop that is left in order from one whose body has raised.

Python closes a generator alike in both cases, and ignores what it raises then. Only the instruction differs at which
the loop's frame stands, and only a trace function can raise there. Neither is assumed: both are tried on the Python
that runs, before the first step, and one on which they do not work is refused.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any, TypeVar

from torchgang_runtime.contract import SettingsError

T = TypeVar("T")


class Break(BaseException):
    """Thrown into the generator whose loop was left in order."""


class BreakableIterator(Iterator[T]):
    """Runs `start()`, and again if it is used after a break, or after a generator has returned True for one."""

    def __init__(self, start: Callable[[], Generator[T, None, bool]]) -> None:
        self._start, self._running, self._orderly = start, start(), _orderly_instructions()

    def __next__(self) -> T:
        try:
            return next(self._running)
        except StopIteration as end:
            self._running = self._start() if end.value else self._running
            raise StopIteration from None

    def __iter__(self) -> Iterator[T]:
        """A generator that only the `for` statement holds, so it is closed at once even if a progress bar holds us."""
        code = getattr(_caller(), "f_code", None)
        while True:
            try:
                item = next(self)
            except StopIteration:
                return
            try:
                yield item
            except GeneratorExit:
                # In doubt nothing is saved, as the step may be half done.
                if not (frame := _caller()) or frame.f_code is not code or _instruction(frame) not in self._orderly:
                    self.close()
                    raise
                try:
                    self.leave()
                except BaseException as error:
                    _raise_in(frame, error)
                raise

    def leave(self) -> None:
        if inspect.getgeneratorstate(self._running) == inspect.GEN_SUSPENDED:
            with contextlib.suppress(StopIteration):
                self._running.throw(Break())
            self._running = self._start()

    def close(self) -> None:
        self._running.close()


def _caller() -> FrameType | None:
    """The nearest frame that is not a generator's, such as that of a progress bar."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return frame


def _instruction(frame: FrameType | None) -> int:
    return frame.f_code.co_code[frame.f_lasti] if frame else -1


def _raise_in(frame: FrameType, error: BaseException) -> None:
    def trace(*_: object) -> None:
        raise error

    frame.f_trace = trace
    sys.settrace(lambda *_: None)


@functools.cache
def _orderly_instructions() -> frozenset[int]:
    def closed_at(body: str, items: str = "probe()", error: Exception | None = None) -> int:
        seen = [-1]

        def probe() -> Iterator[Any]:
            try:
                yield from (0, 0, 0)
            finally:
                seen.append(_instruction(frame := _caller()))
                _raise_in(frame, error) if frame and error else None

        try:
            exec(f"def loop():\n for each in {items}:\n  {body}\nloop()", {"probe": probe, "islice": itertools.islice})
        except (ArithmeticError, LookupError, AttributeError):
            return seen[-1]
        return -1 if error else seen[-1]

    tracer = sys.gettrace()
    orderly = {closed_at("break"), closed_at("return each"), closed_at("break", error=KeyError())}
    sys.settrace(tracer)
    orderly |= {closed_at("pass", "islice(probe(), 1)"), closed_at("pass", "zip('a', probe())")}
    failing = map(closed_at, ("raise KeyError", "1 / each", "divmod(1, each)", "each.absent", "()[each]"))
    if -1 in orderly or not orderly.isdisjoint(failing):
        raise SettingsError(
            f"on Python {sys.version.split()[0]}, torchgang_loop cannot tell a break from an error in a step. Use "
            "CPython 3.10 to 3.14, or upgrade torchgang."
        )
    return frozenset(orderly)
