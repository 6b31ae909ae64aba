"""A resumed script runs from its top, and so repeats code whose effect its checkpoint already has."""

from __future__ import annotations

from collections.abc import Generator
from enum import Enum
from pathlib import Path

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.state import State
from torchgang_runtime.checkpoints import Manifest

from .calls import Calls, Source
from .folder_use import FolderUse


class Where(Enum):
    """The script is, in relation to its checkpoint. It only moves down this list."""

    REPEATING = "the script has yet to reach the call in which that was saved, and what it changes will be undone"
    LIVE = "it has reached that call, or there was no checkpoint"


class Replay:
    def __init__(self, checkpoint: Manifest | None, state: State, folder: Path, control: ControlGroup) -> None:
        self._checkpoint, self._state, self._control = checkpoint, state, control
        self._folder_use = FolderUse(folder, state.models.values())
        self.where = Where.REPEATING if checkpoint else Where.LIVE
        self.calls = Calls(checkpoint.about.get("calls", {}) if checkpoint else {})

    def epochs(self, total: int) -> Generator[int, None, None]:
        self._state.settings.enter()
        return self.calls.epochs(total)

    def enter(self, source: Source) -> bool:
        """Begin a call. Returns whether it is to train, which those before the checkpoint's are not."""
        calls, checkpoint, say = self.calls, self._checkpoint, self._control.say
        self._state.settings.enter()
        calls.begin(source.goal)
        has_work = source.distance() > 0 and not calls.ended_in_break
        if warning := self._folder_use.begin(has_resumed=self.where is not Where.LIVE, has_work=has_work):
            say(warning)
        if checkpoint is None or self.where is Where.LIVE:
            return True
        if calls.is_before_checkpoint(source.distance()):
            if calls.number < calls.unfinished_at_resume:
                self._folder_use.expect_another_call(checkpoint.step)
            self._state.undo_changes(is_final=False)
            return False
        self._state.undo_changes(is_final=True)
        self.where = Where.LIVE
        if calls.has_another_goal():
            say(
                f"warning: step {checkpoint.step} was saved in a call of steps or batches that ended elsewhere than "
                "this one, so the resume may not be exact. Make the same calls in every start, or use loop.epochs."
            )
        if calls.ended_in_break:
            say(f"the loop was left by a break at step {checkpoint.step}, and is not entered again")
        return not calls.ended_in_break

    def leave(self) -> None:
        if self.where is Where.LIVE:
            self._folder_use.end()
