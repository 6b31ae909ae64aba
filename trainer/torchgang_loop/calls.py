"""Where a script is among its calls of `steps` and `batches`, so that a resumed one finds the same place."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import Any, Protocol


class Source(Protocol):
    """What one call yields."""

    goal: int  # the step or the epoch at which it ends

    def distance(self) -> int:
        """The steps or epochs to its goal. Below zero if the checkpoint is from a later call."""

    def steps_left(self) -> int | None: ...

    def items(self) -> Generator[Any, None, None]: ...

    def advance(self) -> None:
        """The last item has been trained on."""


class Calls:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._saved = saved
        self.number = self._goal = 0
        self._breaks = {(number, goal) for number, goal in saved.get("breaks", ())}
        self.last_epoch_goal = 0  # of the last call of `batches`
        self.has_steps_left = False  # in this call, as far as is known
        # The number of the call that the checkpoint is from the middle of, or 0.
        self.unfinished_at_resume: int = saved["number"] if saved.get("has_steps_left") else 0
        self._epoch_loops = 0
        self.epoch: tuple[int, int] | None = None  # of `loop.epochs`, and how many there are
        self._outer: dict[str, Any] = {}

    def state(self) -> dict[str, Any]:
        place = {"number": self.number, "goal": self._goal, "has_steps_left": self.has_steps_left}
        return place | {"breaks": sorted(map(list, self._breaks)), "outer": self._outer}

    def begin(self, goal: int) -> None:
        self.number, self._goal = self.number + 1, goal

    def note_break(self) -> None:
        self._breaks.add((self.number, self._goal))

    @property
    def ended_in_break(self) -> bool:
        return (self.number, self._goal) in self._breaks

    def is_before_checkpoint(self, distance: int) -> bool:
        is_earlier = self.number < self._saved.get("number", 0)
        is_over = self.ended_in_break or (distance == 0 and self._goal != self._saved.get("goal"))
        return distance < 0 or (is_earlier and is_over)

    def steps_later(self, total: int) -> int:
        """After a call that ends at step `total`, or -1 if that is unknown. A script may always make another."""
        if self.epoch:
            return -(-max(total, 1) * (self.epoch[1] - self.epoch[0] - 1) // (self.epoch[0] + 1))
        return 0 if self.number == 1 else -1

    def has_another_goal(self) -> bool:
        """Than the call in which the checkpoint was saved. For a script's only call, that is training for longer."""
        return bool(self._saved.get("number", 0) > 1 and self._saved["goal"] != self._goal)

    def epochs(self, total: int) -> Generator[int, None, None]:
        """Begins with the checkpoint's epoch, and counts the calls of the earlier ones as made."""
        self._epoch_loops += 1
        first, saved = 0, self._saved.get("outer") or {"loop": 0}
        if self._epoch_loops < saved["loop"]:
            return
        if self._epoch_loops == saved["loop"]:
            self.number, self.last_epoch_goal = saved["calls"], saved["last_epoch_goal"]
            first = total if saved["epoch"] is None else saved["epoch"]
        try:
            for epoch in range(first, total):
                self.epoch = epoch, total
                self._note_epoch(epoch)
                yield epoch
        finally:
            self.epoch = None
            self._note_epoch(None)

    def _note_epoch(self, epoch: int | None) -> None:
        self._outer = {"loop": self._epoch_loops, "epoch": epoch, "calls": self.number}
        self._outer["last_epoch_goal"] = self.last_epoch_goal
