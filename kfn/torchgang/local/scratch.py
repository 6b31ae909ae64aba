"""The directory that holds a local run's pods."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_REMOVE_AT_EOF = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class Scratch(NamedTuple):
    path: Path
    holder: int  # the directory stays while any process has this descriptor open


@contextlib.contextmanager
def scratch_directory() -> Iterator[Scratch]:
    """Another process removes it, so that it goes even if this one is killed, and only once the pods have saved."""
    # Not TMPDIR: DataLoader workers put sockets below it, and their paths must be short.
    path = tempfile.mkdtemp(prefix="torchgang-", dir="/tmp")
    reader, holder = os.pipe()
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AT_EOF, path]
    silent = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=reader, stdout=silent, stderr=silent, start_new_session=True):
        os.close(reader)
        try:
            yield Scratch(Path(path), holder)
        finally:
            os.close(holder)
