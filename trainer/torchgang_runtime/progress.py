"""How far a worker is, in a small file on the pod's own disk that the launcher reads."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from . import contract

_FILE = "progress"
_LAYOUT = struct.Struct("<5q?")


class Progress(NamedTuple):
    resumed: int = 0  # the step that this process started from
    step: int = 0
    saved: int = 0
    total: int = 0  # 0 while it is unknown; at the end of a call it equals `step`
    pulse: int = 0  # also rises during an evaluation, while the step does not; 0 if the script reports no steps
    has_left: bool = False  # its loop before the end, as by an exception

    def __bool__(self) -> bool:
        return self.pulse > 0

    @property
    def is_training(self) -> bool:
        """Steps are still to come. A total of 0 is unknown."""
        return bool(self) and not self.has_left and not 0 < self.total <= self.step


class ProgressFile:
    def __init__(self, resumed: int, total: int) -> None:
        self._resumed, self.total, self._pulse = resumed, total, 0
        self._file = None
        if contract.STATUS_DIR in os.environ and os.environ.get("LOCAL_RANK", "0") == "0":
            with contextlib.suppress(FileNotFoundError):  # the script has emptied /tmp
                self._file = open_progress(Path(os.environ[contract.STATUS_DIR]))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at shutdown
        if self._file is not None:
            close(self._file)

    def write(self, step: int, saved: int, *, has_left: bool = False) -> None:
        if self._file is not None:
            self._pulse += 1
            os.pwrite(self._file, _LAYOUT.pack(self._resumed, step, saved, self.total, self._pulse, has_left), 0)


def open_progress(status_dir: Path) -> int:
    """Both sides keep the file open, so it outlasts a script that empties /tmp."""
    return os.open(status_dir / _FILE, os.O_RDWR | os.O_CREAT, 0o644)


def read_progress(file: int) -> Progress:
    content = os.pread(file, _LAYOUT.size, 0)
    return Progress(*_LAYOUT.unpack(content)) if len(content) == _LAYOUT.size else Progress()
