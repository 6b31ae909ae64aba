"""Lets all ranks decide, at the same step, to save or to stop."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.progress import ProgressFile

from .control_group import ControlGroup
from .saver import Saver
from .state import OtherSize

# A slower step waits for its own vote. A faster one leaves it to run beside the next step, and so never waits.
SLOW_STEP_SECONDS = 0.1


class Decision(NamedTuple):
    stop: bool = False
    save: bool = False


class Vote:
    """A signal is honoured at the end of its step if steps are slow, and at most two steps later if they were fast."""

    def __init__(self, saver: Saver) -> None:
        self._control, self._saver = saver.control, saver
        self.is_signalled = False
        self._steps_are_slow = True
        self._open: Callable[[], list[int]] | None = None
        self._step_ended_at = time.monotonic()
        self._saves = saver.attempts

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Outside this block there is nothing to save, so SIGTERM keeps its usual, immediate effect."""
        before = signal.signal(signal.SIGTERM, self._note_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)

    def after_step(self, *, is_leaving: bool = False) -> Decision:
        now = time.monotonic()
        was_slow, self._step_ended_at = now - self._step_ended_at >= SLOW_STEP_SECONDS, now
        # One that leaves the loop needs the others' answer to this very step.
        if self._open and is_leaving:
            self._result()
        if self._open is None:
            own = self.is_signalled, self._saver.is_due(), was_slow, is_leaving, not is_leaving
            self._open, self._saves = self._control.start_largest(*map(int, own)), self._saver.attempts
            if not self._steps_are_slow and self._control.size > 1 and not is_leaving:
                return Decision()
        return self._result()

    def stop_now(self) -> bool:
        return bool(self._control.largest(int(self.is_signalled))[0])

    def _result(self) -> Decision:
        assert self._open
        (stop, save, slow, has_left, goes_on), self._open = self._open(), None
        if has_left and goes_on:
            raise SettingsError("some ranks have left the loop, and others go on. Let all break at the same step.")
        self._steps_are_slow = bool(slow)
        return Decision(bool(stop), bool(save) and self._saves == self._saver.attempts)

    def _note_signal(self, *_: object) -> None:
        self.is_signalled = True


def wait_for_size(error: OtherSize, progress: ProgressFile, control: ControlGroup) -> NoReturn:
    """Leaves it to the launchers to start that many ranks, if the run can have them."""
    pods, rest = divmod(error.ranks, int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
    most = int(os.environ.get(contract.NODES, "0")) - int(contract.setting(contract.SPARES))
    if (
        rest
        or contract.STATUS_DIR not in os.environ
        or not int(os.environ.get(contract.MIN_NODES) or most) <= pods <= most
    ):
        raise SettingsError(str(error)) from None
    progress.write(0, 0, needs_ranks=error.ranks, has_left=True)
    control.barrier()
    control.exit_stopped(f"what is saved fits only {error.ranks} ranks, so the run waits for that many")
