"""Runs in the user's image, on Python 3.9 or later: `pack DIRECTORY [LEFT_OUT...]` to stdout, or `remove DIRECTORY`."""

import contextlib
import os
import shutil
import sys
import tarfile
from pathlib import Path


def pack(top: Path, *left_out: str) -> None:
    if not top.is_dir():
        others = sorted(path.name for path in top.parent.iterdir() if path.is_dir()) if top.parent.is_dir() else []
        print(
            f"Beside it are: {', '.join(others[:20])}." if others else "Nothing has been written yet.", file=sys.stderr
        )
        sys.exit(3)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        for directory, below, names in os.walk(top):
            below[:] = sorted(name for name in below if name not in left_out)
            for path in filter(Path.is_file, (Path(directory, name) for name in sorted(names))):
                # A run that is still going replaces its checkpoints.
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    archive.addfile(archive.gettarinfo(arcname=str(path.relative_to(top)), fileobj=file), file)


def remove(top: Path) -> None:
    if top.exists():
        shutil.rmtree(top)
        print(top)


if __name__ == "__main__":
    try:
        pack(Path(sys.argv[2]), *sys.argv[3:]) if sys.argv[1] == "pack" else remove(Path(sys.argv[2]))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
