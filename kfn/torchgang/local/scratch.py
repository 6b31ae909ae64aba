"""The directory that holds a local run's pods."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_REMOVE_AT_EOF = "import shutil, sys; sys.stdin.read(); [shutil.rmtree(each, True) for each in sys.argv[1:]]"
_DISK, _MEMORY = Path("/tmp"), Path("/dev/shm")


def in_memory(path: Path) -> Path:
    """The place for what a scratch directory keeps in memory. It is the same place on a machine that has no other."""
    return _MEMORY / path.relative_to(_DISK) if _MEMORY.is_dir() and path.is_relative_to(_DISK) else path


class Scratch(NamedTuple):
    path: Path
    holder: int  # the directory stays while any process has this descriptor open


@contextlib.contextmanager
def scratch_directory() -> Iterator[Scratch]:
    """Another process removes it, so that it goes even if this one is killed, and only once the pods have saved."""
    # Not TMPDIR: DataLoader workers put sockets below it, and their paths must be short.
    path = tempfile.mkdtemp(prefix="torchgang-", dir=_DISK)
    in_memory(Path(path)).mkdir(0o700, exist_ok=True)
    reader, holder = os.pipe()
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AT_EOF, path, str(in_memory(Path(path)))]
    silent = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=reader, stdout=silent, stderr=silent, start_new_session=True):
        os.close(reader)
        try:
            yield Scratch(Path(path), holder)
        finally:
            os.close(holder)
