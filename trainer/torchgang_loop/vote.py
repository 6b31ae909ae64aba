"""Lets all ranks decide, at the same step, to save or to stop."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from torchgang_runtime import contract

from .control_group import ControlGroup

# Fast steps vote less often, so that voting costs nothing measurable and a stop still begins at once.
SECONDS_BETWEEN_VOTES = 0.2
MOST_STEPS_BETWEEN_VOTES = 64


class Decision(NamedTuple):
    stop: bool = False
    save: bool = False


class Vote:
    def __init__(self, control: ControlGroup) -> None:
        self._control = control
        self._save_interval = float(contract.setting(contract.CHECKPOINT_SECONDS))
        self._signalled = False
        self._stride = self._steps_left = 1
        self._voted_at = self._saved_at = time.monotonic()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Outside this block there is nothing to save, so SIGTERM keeps its usual, immediate effect."""
        before = signal.signal(signal.SIGTERM, self._note_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def after_step(self) -> Decision:
        self._steps_left -= 1
        if self._steps_left:
            return Decision()
        seconds_per_step = (time.monotonic() - self._voted_at) / self._stride
        fitting = int(SECONDS_BETWEEN_VOTES / max(seconds_per_step, 1e-6))
        wanted = max(1, min(fitting, 2 * self._stride, MOST_STEPS_BETWEEN_VOTES))
        save_due = time.monotonic() - self._saved_at >= self._save_interval
        stop, save, negated = self._control.largest(int(self._signalled), int(save_due), -wanted)
        self._stride = self._steps_left = -negated
        self._voted_at = time.monotonic()
        return Decision(bool(stop), bool(save))

    def stop_now(self) -> bool:
        return bool(self._control.largest(int(self._signalled))[0])

    def restart_timer(self) -> None:
        self._saved_at = time.monotonic()

    def _note_signal(self, *_: object) -> None:
        self._signalled = True
