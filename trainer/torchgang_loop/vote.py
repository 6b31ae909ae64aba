"""Lets all ranks decide, at the same step, to save or to stop."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.store import CheckpointStore
from torchgang_runtime import contract

# A slower step waits for its own vote. A faster one leaves it to run beside the next step, and so never waits.
SLOW_STEP_SECONDS = 0.1
# Unless an interval is set, saving takes at most this share of the time.
SAVING_SHARE = 1 / 60


class Decision(NamedTuple):
    stop: bool = False
    save: bool = False


class Vote:
    """A signal is honoured at the end of its step if steps are slow, and at most two steps later if they were fast."""

    def __init__(self, control: ControlGroup, checkpoints: CheckpointStore) -> None:
        self._control, self._checkpoints = control, checkpoints
        self._interval = float(contract.setting(contract.CHECKPOINT_SECONDS))
        self._interval_is_set = bool(os.environ.get(contract.CHECKPOINT_SECONDS, "").strip())
        self._signalled = False
        self._steps_are_slow = True
        self._open: Callable[[], list[int]] | None = None
        self._open_is_from_before_a_save = False
        self._step_ended_at = self._saved_at = time.monotonic()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Outside this block there is nothing to save, so SIGTERM keeps its usual, immediate effect."""
        before = signal.signal(signal.SIGTERM, self._note_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def after_step(self, *, is_saving: bool = False) -> Decision:
        now = time.monotonic()
        was_slow, self._step_ended_at = now - self._step_ended_at >= SLOW_STEP_SECONDS, now
        if self._open is None:
            self._open = self._control.start_largest(self._signalled, self._is_save_due(is_saving), int(was_slow))
            self._open_is_from_before_a_save = False
            if not self._steps_are_slow and self._control.size > 1:
                return Decision()
        (stop, save, slow), self._open = self._open(), None
        self._steps_are_slow = bool(slow)
        return Decision(bool(stop), bool(save) and not self._open_is_from_before_a_save)

    def stop_now(self) -> bool:
        return self.poll(is_busy=False)[0]

    def poll(self, *, is_busy: bool) -> tuple[bool, bool]:
        """Whether any rank has been told to stop, and whether any is busy."""
        stop, busy = self._control.largest(int(self._signalled), int(is_busy))
        return bool(stop), bool(busy)

    def restart_timer(self) -> None:
        self._saved_at = time.monotonic()
        self._open_is_from_before_a_save = True

    def _is_save_due(self, is_saving: bool) -> bool:
        elapsed = time.monotonic() - self._saved_at
        if self._interval_is_set:
            return elapsed >= self._interval
        # Only rank 0 knows what a save costs, and only once it is over.
        interval = max(self._interval, self._checkpoints.seconds_per_save / SAVING_SHARE)
        return self._control.rank == 0 and not is_saving and elapsed >= interval

    def _note_signal(self, *_: object) -> None:
        self._signalled = True
