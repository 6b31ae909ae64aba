"""The snapshots in one pod's memory: files in a directory that outlives the workers. Ranks and the launcher share it.

NAME.N/       rank N's share of the snapshot NAME. A file that an earlier share has too is a link to that
NAME.N.json   seals the share, and lists its files
NAME.stored   the same state is on the volume
NAME.flushing the launcher is writing it there
spare/        files to write over, since fresh pages are ten times slower
room          the bytes that all this may take, as the launcher sees it
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from .checkpoints import UNCHANGED, Content, StoredFile
from .codec import decode, encode
from .volume import names_in, replace_file

STORED, FLUSHING = ".stored", ".flushing"
LEAST_SPARE_BYTES = 1 << 22
USABLE_SHARE = 0.85  # of the memory limit. The rest is for what the workers take before the launcher can give way


class Snapshot(NamedTuple):
    """They sort from the oldest to the newest. The step does not name one: two generations can take the same."""

    generation: int = 0
    taken_at: int = 0  # by rank 0's clock
    name: str = ""  # also of the checkpoint that it becomes
    step: int = 0
    shares: int = 0
    directory: str = ""  # of the checkpoints, from the experiment's
    urgency: int = 0  # 1: flush it with no wait for the timer. -1: only once its ranks are gone


class Share(NamedTuple):
    snapshot: Snapshot
    number: int
    files: tuple[StoredFile, ...] = ()
    about: str = "{}"  # for the manifest, as JSON

    @property
    def key(self) -> str:
        return f"{self.snapshot.name}.{self.number}"


class PodMemory:
    def __init__(self, root: Path) -> None:
        self.root, self._spare = root, root / "spare"
        self._sealed: dict[str, Share | None] = {}
        self._spare.mkdir(parents=True, exist_ok=True)

    def shares(self) -> list[Share]:
        sealed = {}
        for name in (name for name in names_in(self.root) if name.startswith("step-") and name.endswith(".json")):
            with contextlib.suppress(FileNotFoundError):
                sealed[name] = self._sealed.get(name) or decode(Share, (self.root / name).read_bytes())
        self._sealed = sealed
        return sorted(filter(None, sealed.values()))

    def begin(self, share: Share) -> list[StoredFile]:
        """Returns the files that it still lacks."""
        (directory := self.root / share.key).mkdir(exist_ok=True)
        there = {file.name: self.root / each.key / file.name for each in self.shares() for file in each.files}
        for name in (file.name for file in share.files if file.name.startswith(UNCHANGED) and file.name in there):
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                os.link(there[name], directory / name)
        return [file for file in share.files if not (directory / file.name).exists()]

    def write(self, share: Share, file: StoredFile, content: Content) -> None:
        draft = self.root / share.key / f".{os.urandom(4).hex()}"
        spares = names_in(self._spare) if file.size >= LEAST_SPARE_BYTES else ()
        for name in sorted(spares, key=lambda name: abs(int(name.split("-")[0]) - file.size)):
            with contextlib.suppress(FileNotFoundError):  # another writer has taken it
                (self._spare / name).rename(draft)
                break
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
            content(stream.write)
            stream.truncate()
        draft.rename(draft.with_name(file.name))

    def seal(self, share: Share) -> None:
        replace_file(self.root / f"{share.key}.json", encode(share).encode())

    def drop(self, names: Collection[str]) -> None:
        """Those snapshots, sealed or not. Their files become spares."""
        for name in sorted(names_in(self.root), reverse=True) if names else ():
            with contextlib.suppress(OSError):
                if (path := self.root / name).name.partition(".")[0] in names and not path.is_dir():
                    path.unlink()
                elif name.partition(".")[0] in names:
                    for file, found in ((file, file.stat()) for file in list(path.iterdir())):
                        if found.st_nlink == 1 and found.st_size >= LEAST_SPARE_BYTES and not file.name.startswith("."):
                            file.rename(self._spare / f"{found.st_size}-{found.st_ino}")
                    shutil.rmtree(path)

    def discard_unsealed(self, key: str) -> None:
        if not (self.root / f"{key}.json").exists():
            shutil.rmtree(self.root / key, ignore_errors=True)

    def spare_bytes(self) -> int:
        return sum(int(name.split("-")[0]) for name in names_in(self._spare))

    def add_spare(self, size: int) -> None:
        draft, zeros = self.root / ".spare", bytes(1 << 20)
        with draft.open("wb", 0) as file:
            for _ in range(size >> 20):
                file.write(zeros)
        draft.rename(self._spare / f"{size}-{draft.stat().st_ino}")

    def free(self, keep: int = 0) -> None:
        """The spares beyond so many bytes, the smallest first."""
        for size, name in sorted(((int(name.split("-")[0]), name) for name in names_in(self._spare)), reverse=True):
            if (keep := keep - size) < 0:
                (self._spare / name).unlink(missing_ok=True)

    def size(self, *, with_spares: bool) -> int:
        sizes = {}
        for directory, _, names in os.walk(self.root):
            for name in names if with_spares or directory != str(self._spare) else ():
                with contextlib.suppress(FileNotFoundError):
                    found = Path(directory, name).stat()
                    sizes[found.st_ino] = found.st_size
        return sum(sizes.values())

    def mark(self, name: str, mark: str) -> None:
        (self.root / f"{name}{mark}").touch()

    def marked(self, mark: str) -> set[str]:
        return {name.removesuffix(mark) for name in names_in(self.root) if name.endswith(mark)}

    def note_room(self, room: int) -> None:
        replace_file(self.root / "room", str(room).encode())

    def room(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            return int((self.root / "room").read_text())
        return 0
