"""What keeps a pod from starting for ever: its Job has given up, or it is killed each time before it joins the gang."""

from __future__ import annotations

import contextlib
import os
import zlib
from pathlib import Path

from torchgang_gang.budgets import MOST_KILLS
from torchgang_gang.exits import Exit
from torchgang_gang.settings import Settings
from torchgang_runtime import contract, volume
from torchgang_runtime.codec import decode
from torchgang_runtime.events import Reason
from torchgang_runtime.lease import GENERATIONS_DIR, Kind, Record


class Starts:
    """Each start leaves a mark on the volume, until it has joined the gang or has ended in order."""

    def __init__(self, settings: Settings, experiment: Path) -> None:
        self._settings, self._directory = settings, experiment / GENERATIONS_DIR
        self._prefix = f"starting-{zlib.crc32(settings.job.encode()):08x}-{settings.pod}-"
        self._marks: list[str] = []

    def begin(self) -> None:
        settings, names = self._settings, volume.names_in(self._directory)
        file = self._directory / Kind.GAVE_UP.file(0, settings.job)
        if file.name in names and (record := decode(Record, file.read_bytes())):
            raise Exit(record.cause.message, record.status, record.cause.reason)
        earlier, newest = [name for name in names if name.startswith(self._prefix)], Kind.HOLDS.newest(names)
        others_train = settings.elects_leader and newest and Kind.ENDED.file(newest) not in names
        if len(earlier) > MOST_KILLS and not others_train:
            message = f"pod {settings.pod} was killed {len(earlier)} times as it started, perhaps for lack of memory"
            raise Exit(f"giving up: {message}", contract.EXIT_GAVE_UP, Reason.POD_LOST)
        self._marks = [*earlier, self._prefix + os.urandom(4).hex()]
        # This also finds out whether the volume can be written to.
        volume.create(self._directory / self._marks[-1], b"\n", has_rivals=False)

    def end(self) -> None:
        marks, self._marks = self._marks, []
        for name in marks:
            with contextlib.suppress(OSError):
                (self._directory / name).unlink()
