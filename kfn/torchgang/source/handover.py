"""Brings code that is too large for the manifests from a render to the command that sends it.

The render may run in another process, under kustomize. It hands over the very bytes that it has named.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchgang.errors import InputError
from torchgang.source.archive import pack, unpack
from torchgang.source.tree import SourceFile

_DIRECTORY = "TORCHGANG_HANDOVER"


@contextlib.contextmanager
def receiving() -> Iterator[list[list[SourceFile]]]:
    """Yields a list, which at the end has the files of each such directory that was rendered meanwhile."""
    received: list[list[SourceFile]] = []
    with tempfile.TemporaryDirectory(prefix="torchgang-") as directory:
        os.environ[_DIRECTORY] = directory
        try:
            yield received
        finally:
            del os.environ[_DIRECTORY]
        for path in Path(directory).iterdir():
            with path.open("rb") as file:
                received.append(unpack(file))


def offer(files: list[SourceFile], digest: str) -> bool:
    """Whether a command takes them."""
    if _DIRECTORY not in os.environ:
        return False
    path = Path(os.environ[_DIRECTORY], digest)
    try:
        if not path.exists():
            path.write_bytes(pack(files, level=0))
    except OSError as error:
        raise InputError(f"cannot keep the code in {path.parent}: {error.strerror}. Set TMPDIR.") from None
    return True
