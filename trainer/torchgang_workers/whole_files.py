"""Tells the files that a script has finished writing from those that it is writing, or was when it died."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

_LOG = re.compile(r"(^|[._-])logs?([._-]|$)|\.(out|csv|jsonl)$|tfevents")
# The clock that Linux stamps files with. It is some milliseconds behind the fine one.
_COARSE_CLOCK = 5
_LONGEST_JSON = 1 << 24
# Between two files of a directory, none of them is open.
QUIET_NANOSECONDS = 2_000_000_000


class Version(NamedTuple):
    """Of a file."""

    written_at: int  # nanoseconds
    size: int


def version_of(path: Path) -> Version | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        found = path.stat()
        return Version(found.st_mtime_ns, found.st_size)
    return None


def files_below(root: Path) -> dict[Path, Version]:
    """Without links, Python's caches and our own partial copies."""
    found = {}
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        for path in (Path(directory, name) for name in names if not re.fullmatch(r"\..*\.partial", name)):
            if not path.is_symlink() and path.is_file() and (version := version_of(path)):
                found[path.relative_to(root)] = version
    return found


def is_log(path: Path) -> bool:
    """It stays open for the whole run, and any first part of it is of use."""
    return bool(_LOG.search(path.name))


def is_whole_by_format(path: Path) -> bool | None:
    """None if the format does not tell. torch.save, Lightning, Keras and numpy.savez all write zip archives."""
    with contextlib.suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
        head, size = file.read(8), os.fstat(file.fileno()).st_size
        if head.startswith(b"PK\x03\x04"):
            file.seek(max(size - 1024, 0))
            return b"PK\x05\x06" in file.read()
        if path.suffix == ".safetensors":
            length = int.from_bytes(head, "little")
            try:
                tensors = json.loads(file.read(min(length, _LONGEST_JSON)))
                tensors.pop("__metadata__", None)
                return bool(size == 8 + length + max((each["data_offsets"][1] for each in tensors.values()), default=0))
            except (ValueError, LookupError, TypeError, AttributeError):
                return False
        if path.suffix == ".json" and size < _LONGEST_JSON:
            # Some are not JSON but one object a line, so only a success tells.
            with contextlib.suppress(ValueError, RecursionError):
                return isinstance(json.loads(head + file.read()), (dict, list)) or None
    return None


class Writes:
    """What the runner has seen of one generation's open files. Its thread writes this, and the volume's reads it."""

    def __init__(self) -> None:
        self._last_look: tuple[int, set[str]] = 0, set()
        self._interrupted: set[str] = set()
        self._interrupted_at: int | None = None
        self._look_at = 0
        self._has_ended_in_order = False

    @staticmethod
    def now() -> int:
        return time.clock_gettime_ns(_COARSE_CLOCK) if sys.platform == "linux" else time.time_ns()

    @property
    def is_look_due(self) -> bool:
        return self.now() >= self._look_at

    def note_open(self, began: int, cost: int, files: set[str], *, is_valid: bool, interrupts: bool) -> None:
        self._look_at = began + 100 * cost  # 1% of a core at the most
        if interrupts:
            # A signal's handler may leave by an exception, which closes a file as if it were complete.
            self._interrupted, self._interrupted_at = self._interrupted | files, self._interrupted_at or began
        if is_valid:
            self._last_look = began, files

    def note_orderly_end(self, *, by_exception: bool) -> None:
        self._has_ended_in_order = True
        if by_exception:
            self._interrupted = self._interrupted | self._last_look[1]

    def is_complete(self, written_at: int) -> bool:
        """Whether a directory that was last written to then will get no more files."""
        was_cut_short = self._interrupted_at is not None and written_at < self._interrupted_at
        is_quiet = self._last_look[0] - written_at > QUIET_NANOSECONDS
        return is_quiet or (self._has_ended_in_order and not was_cut_short)

    def is_whole(self, path: Path, version: Version) -> bool:
        """If the file still has this version afterwards."""
        name, (looked_at, were_open) = str(path.resolve()), self._last_look
        if is_log(path):
            return True
        if name in self._interrupted:
            return False
        if (verdict := is_whole_by_format(path)) is not None:
            return verdict
        return self._has_ended_in_order or (version.written_at < looked_at and name not in were_open)
