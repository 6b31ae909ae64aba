"""Asks the workers where they stand: for their stacks, and for how many collectives they have entered."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from pathlib import Path

from torchgang_gang.protocol import Collectives, Trace
from torchgang_runtime.log import Log

from . import processes
from .failures import Notes
from .hook import SAMPLE_SECONDS, STACKS_SIGNAL, is_users_own

# These keep a report within its limit.
MOST_TRACES, MOST_FRAMES, MOST_GROUPS = 16, 5, 16
_FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')


class Stacks:
    def __init__(self, status_dir: Path, notes: Notes, log: Log) -> None:
        self._directory, self._notes, self._log = status_dir, notes, log
        self._asked: tuple[int, float] | None = None
        self._answer: tuple[int, tuple[Trace, ...]] = 0, ()

    def ask(self, number: int) -> None:
        for pid in self._notes.living():
            (self._directory / f"{pid}.collectives").unlink(missing_ok=True)
            processes.send(pid, STACKS_SIGNAL)
            with contextlib.suppress(OSError):
                pipe = os.open(self._directory / f"{pid}.ask", os.O_WRONLY | os.O_NONBLOCK)
                with os.fdopen(pipe, "wb") as file:
                    file.write(b"?")
        self._asked = number, time.monotonic()

    def poll(self) -> tuple[int, tuple[Trace, ...]]:
        """The last round that is complete, and its traces."""
        if self._asked is None:
            return self._answer
        living = self._notes.living()
        all_answered = all((self._directory / f"{pid}.collectives").exists() for pid in living)
        if all_answered or time.monotonic() - self._asked[1] > SAMPLE_SECONDS + 2:
            stacks = {pid: self._take_stacks(pid) for pid in living}
            parts = [
                f"stacks of {self._notes.name(pid)}:\n{text or 'it did not answer'}" for pid, text in stacks.items()
            ]
            self._log.say("\n".join(parts) or "no Python process to take stacks from")
            traces = filter(None, (self._trace(pid, text) for pid, text in stacks.items()))
            self._answer, self._asked = (self._asked[0], tuple(traces)[:MOST_TRACES]), None
        return self._answer

    def _take_stacks(self, pid: int) -> str:
        with contextlib.suppress(OSError), (self._directory / f"{pid}.stacks").open("r+", errors="replace") as file:
            threads = file.read().strip().split("\n\n")
            file.truncate(0)
            return "\n\n".join(thread for thread in threads if "in _answer_questions" not in thread)
        return ""

    def _trace(self, pid: int, stacks: str) -> Trace | None:
        answer = {}
        with contextlib.suppress(OSError):
            answer = json.loads((self._directory / f"{pid}.collectives").read_bytes())
        if (rank := answer.get("rank", self._notes.rank(pid))) is None:
            return None
        # The main thread comes last.
        frames = _FRAME.findall(stacks.rpartition("\n\n")[2])
        own = [frame for frame in frames if is_users_own(frame[0])] or frames
        return Trace(
            rank,
            frames=tuple(f"{Path(file).name}:{line} in {name}"[:120] for file, line, name in own[:MOST_FRAMES]),
            collectives=tuple(Collectives(*each) for each in answer.get("collectives", ())[:MOST_GROUPS]),
            has_answered=bool(answer),
            is_moving=answer.get("is_moving", False),
            is_communicating=any("/torch/distributed/" in file for file, _, _ in frames[:1]),
        )
