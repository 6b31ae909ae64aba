"""A resumed script runs from its top, and so repeats code whose effect its checkpoint already has."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from enum import Enum
from pathlib import Path

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.state import State
from torchgang_checkpoint.store import Checkpoint

from .calls import Calls, Source
from .folder_use import FolderUse


class Where(Enum):
    """The script is, in relation to its checkpoint. It only moves down this list."""

    RESTORED = "the state is the checkpoint's, and the script has yet to reach the call in which that was saved"
    REPEATING = "as before, but code has run again whose effect must be undone"
    LIVE = "it has reached that call, or there was no checkpoint"


class Replay:
    def __init__(self, checkpoint: Checkpoint | None, state: State, folder: Path, control: ControlGroup) -> None:
        self._checkpoint, self._state, self._control = checkpoint, state, control
        self._folder_use = FolderUse(folder, state.models.values())
        self.where = Where.RESTORED if checkpoint else Where.LIVE
        self.calls = Calls(checkpoint.about.get("calls", {}) if checkpoint else {})

    def note_repeated_code(self) -> None:
        self.where = Where.LIVE if self.where is Where.LIVE else Where.REPEATING

    def epochs(self, total: int) -> Generator[int, None, None]:
        with contextlib.closing(self.calls.epochs(total)) as epochs:
            for epoch in epochs:
                self.note_repeated_code()
                yield epoch

    def enter(self, source: Source) -> bool:
        """Begin a call. Returns whether it is to train, which those before the checkpoint's are not."""
        calls, checkpoint, say = self.calls, self._checkpoint, self._control.say
        calls.begin(source.goal)
        has_work = source.distance() > 0 and not calls.ended_in_break
        if warning := self._folder_use.begin(has_resumed=self.where is not Where.LIVE, has_work=has_work):
            say(warning)
        if checkpoint is None or self.where is Where.LIVE:
            return True
        if calls.is_before_checkpoint(source.distance()):
            if calls.number < calls.unfinished_at_resume:
                self._folder_use.expect_another_call(checkpoint.step)
            self._state.load_light_parts(checkpoint)
            self.where = Where.REPEATING
            return False
        if self.where is Where.REPEATING or self._state.has_a_scheduler_moved():
            self._state.load(checkpoint)
        self.where = Where.LIVE
        if calls.has_another_goal():
            say(
                f"warning: step {checkpoint.step} was saved in a call of steps or batches that ended elsewhere than "
                "this one, so the resume may not be exact. Make the same calls in every start, or use loop.epochs."
            )
        if calls.ended_in_break:
            say(f"the loop was left by a break in step {checkpoint.step}, and is not entered again")
        return not calls.ended_in_break

    def leave(self) -> None:
        if self.where is Where.LIVE:
            self._folder_use.end()
