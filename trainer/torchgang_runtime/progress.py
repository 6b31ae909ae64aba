"""How far a worker is, in a small file on the pod's own disk that the launcher reads."""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from . import contract

_FILE = "progress"
_LAYOUT = struct.Struct("<5q?5q")


class Progress(NamedTuple):
    resumed: int = 0  # the step that this process started from
    step: int = 0
    saved: int = 0
    total: int = 0  # 0 while it is unknown; at the end of a call it equals `step`
    pulse: int = 0  # also rises during an evaluation, while the step does not; 0 if the script reports no steps
    has_left: bool = False  # its loop before the end, as by an exception
    in_memory: int = 0  # the step of the newest snapshot that would outlast a pod, which only the launchers know
    needs_ranks: int = 0  # if what is saved fits only that many
    later: int = 0  # about how many steps follow `total`, or -1 if that is unknown
    batch: int = 0  # the global one, if a change of size has changed it,
    batch_before: int = 0  # and from what

    def __bool__(self) -> bool:
        return self.pulse > 0

    @property
    def kept(self) -> int:
        """The newest step that is saved anywhere."""
        return max(self.saved, self.in_memory)

    @property
    def is_training(self) -> bool:
        """Steps are still to come. A total of 0 is unknown."""
        return bool(self) and not self.has_left and not 0 < self.total <= self.step


class ProgressFile:
    def __init__(self, resumed: int, total: int) -> None:
        self.progress, self._file = Progress(resumed, resumed, total=total), None
        self._is_first = os.environ.get("LOCAL_RANK", "0") == "0"
        if contract.STATUS_DIR in os.environ:
            with contextlib.suppress(FileNotFoundError):  # the script has emptied /tmp
                self._file = open_progress(Path(os.environ[contract.STATUS_DIR]))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at shutdown
        if self._file is not None:
            close(self._file)

    def note(self, **fields: int) -> None:
        """For the next write."""
        self.progress = self.progress._replace(**fields)  # type: ignore[arg-type]

    def write(self, step: int, saved: int, **fields: int) -> None:
        self.note(**{"has_left": False, **fields}, step=step, saved=saved, pulse=self.progress.pulse + 1)
        if self._file is not None and self._is_first:
            os.pwrite(self._file, _LAYOUT.pack(*self.progress), 0)

    def beat(self) -> None:
        """A long save or load is no stall."""
        if self._file is not None:
            os.pwrite(self._file, struct.pack("<q", time.monotonic_ns()), _LAYOUT.size)


def open_progress(status_dir: Path) -> int:
    """Both sides keep the file open, so it outlasts a script that empties /tmp."""
    return os.open(status_dir / _FILE, os.O_RDWR | os.O_CREAT, 0o644)


def read_progress(file: int) -> Progress:
    content = os.pread(file, _LAYOUT.size, 0)
    return Progress(*_LAYOUT.unpack(content)) if len(content) == _LAYOUT.size else Progress()


def read_beat(file: int) -> bytes:
    return os.pread(file, 8, _LAYOUT.size)
