"""Sets of installed packages on the output volume. Each is one archive, which every pod unpacks on its own disk.

HOME/NAME.tar        the packages
HOME/NAME.tar.needs  the home of the packages that these depend on, if there is one
HOME/NAME.tar.done   written last, as some volumes cannot rename
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from torchgang_runtime import volume


def publish(staged: Path, home: Path, needs: Path | None) -> None:
    import tarfile

    path = home / f"{os.urandom(4).hex()}.tar"
    try:
        with path.open("wb") as file:
            with tarfile.open(fileobj=file, mode="w|") as archive:
                archive.add(staged, ".")
            file.flush()
            os.fsync(file.fileno())
        if needs:
            volume.write_durably(Path(f"{path}.needs"), os.fsencode(os.path.relpath(needs, home)))
        volume.write_durably(Path(f"{path}.done"), b"\n")
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


def archives_of(home: Path) -> list[Path]:
    """With those that they need. There are none if someone has removed one of them."""
    names = volume.names_in(home)
    for name in sorted(name for name in names if name.endswith(".tar") and f"{name}.done" in names):
        if f"{name}.needs" not in names:
            return [home / name]
        if others := archives_of(Path(os.path.normpath(home / (home / f"{name}.needs").read_text()))):
            return [home / name, *others]
    return []


def unpack(path: Path, scratch: Path) -> Path:
    import tarfile

    target = scratch / "packages" / path.stem
    with tarfile.open(path, mode="r|", bufsize=1 << 20) as archive:
        # Whoever could forge this archive could as well forge the packages in it. Python 3.9 has no filters.
        archive.extraction_filter = lambda member, _: member
        archive.extractall(target)
    return target
