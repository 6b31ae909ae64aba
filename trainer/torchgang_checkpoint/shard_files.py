"""torch.distributed.checkpoint ends a save by renaming its index, which a bucket's mount may refuse."""

from __future__ import annotations

import os
from pathlib import Path

from torch.distributed.checkpoint.filesystem import FileSystem, FileSystemWriter

from torchgang_runtime.volume import move_whole


class _AnyVolume(FileSystem):
    def rename(self, path: str | os.PathLike[str], new_path: str | os.PathLike[str]) -> None:
        move_whole(Path(path), Path(new_path))


def writer_for(directory: Path) -> FileSystemWriter:
    writer = FileSystemWriter(directory)
    writer.fs = _AnyVolume()
    return writer
