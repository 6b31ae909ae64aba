"""The saves that a script has made of its own accord, and our copies of them, in `.generations/saves/`.

NAME.json  lists one save's files. It is written last
NAME/      holds the copies that were made for it. Later saves refer to those that have not changed
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from torchgang_runtime import volume
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.lease import GENERATIONS_DIR

from .files import Files, Version, version_of

ON_VOLUME = -1  # in the place of a pod's number


class FileChanged(Exception):
    """A file, while it was being copied."""


class SavedFile(NamedTuple):
    name: str
    version: Version
    copy: str = ""  # from the experiment's directory


class ScriptSave(NamedTuple):
    match: str = ""  # the newest of the script's checkpoints
    written_at: int = 0
    files: tuple[SavedFile, ...] = ()  # beside the code, those of all its checkpoints
    fresh: tuple[str, ...] = ()  # those that this save wrote
    logs: tuple[str, ...] = ()
    place: int = ON_VOLUME  # or beside the code of the pod with this number, where rank 0's is 0
    generation: int = 0
    is_first: bool = False
    is_watched: bool = False  # it was seen being made, so on the number of ranks that the next one has
    is_unfinished: bool = False
    is_set_aside: bool = False  # its copies are the script's own files
    name: str = ""

    @property
    def versions(self) -> Files:
        return {each.name: each.version for each in self.files}

    @property
    def is_copied(self) -> bool:
        return all(each.copy or each.version.link for each in self.files)


class Saves:
    def __init__(self, experiment: Path) -> None:
        self.experiment, self.directory = experiment, experiment / GENERATIONS_DIR / "saves"

    def read(self) -> list[ScriptSave]:
        """The oldest first."""
        found = []
        for name in volume.names_in(self.directory):
            with contextlib.suppress(FileNotFoundError):
                found += [decode(ScriptSave, (self.directory / name).read_bytes())] if name.endswith(".json") else []
        return sorted(filter(None, found), key=lambda each: (each.generation, each.written_at, each.name))

    def copied(
        self, save: ScriptSave, root: Path, known: Collection[SavedFile], advance: Callable[[], None]
    ) -> ScriptSave:
        """`save`, with a copy of each file that none of `known` is the same as."""
        save, copies, files = self._named(save), {each[:2]: each for each in known if each.copy}, []
        try:
            for entry in save.files:
                if entry[:2] in copies or entry.version.link:
                    files.append(copies.get(entry[:2], entry))
                    continue
                target = self.directory / save.name / entry.name
                copy_version(root, entry.name, entry.version, target, advance, volume.copy_new)
                files.append(entry._replace(copy=str(target.relative_to(self.experiment))))
        except BaseException:
            shutil.rmtree(self.directory / save.name, ignore_errors=True)
            raise
        return save._replace(files=tuple(files))

    def set_aside(self, save: ScriptSave) -> ScriptSave:
        """Moves a save on the volume out of the script's way. It is never deleted."""
        save, files = self._named(save), []
        for entry in save.files:
            source, target = self.experiment / entry.name, self.directory / save.name / entry.name
            target.parent.mkdir(parents=True, exist_ok=True)
            volume.move_whole(source, target)
            remove_empty_parents(self.experiment, entry.name)
            files.append(entry._replace(copy=str(target.relative_to(self.experiment))))
        return self.commit(save._replace(files=tuple(files), is_set_aside=True))

    def commit(self, save: ScriptSave) -> ScriptSave:
        save = save if save.name else self._named(save)
        volume.create(self.directory / f"{save.name}.json", encode(save).encode(), has_rivals=False)
        return save

    def prune(self, place: int, keep: int) -> None:
        """Keeps the newest listing of that place, and the newest `keep` that have copies."""
        every = self.read()
        own = [each for each in every if each.place == place and not each.is_set_aside]
        distinct = {each.written_at: each for each in own if each.is_copied}
        doomed = [each for each in own[:-1] if each not in list(distinct.values())[-keep:]]
        needed = {entry.copy for each in every if each not in doomed for entry in each.files}
        for save in doomed:
            (self.directory / f"{save.name}.json").unlink(missing_ok=True)
            for copy in {entry.copy for entry in save.files if entry.copy} - needed:
                if (path := self.experiment / copy).is_relative_to(self.directory) and not any(
                    path.is_relative_to(self.directory / each.name) for each in every if each.is_set_aside
                ):
                    path.unlink(missing_ok=True)
                    remove_empty_parents(self.directory, str(path.relative_to(self.directory)))

    def clear(self) -> None:
        """Once the results are whole. What is set aside stays, and is not resumed from any more."""
        kept = {each.name for each in self.read() if each.is_set_aside}
        for name in sorted(volume.names_in(self.directory) - kept, key=lambda name: not name.endswith(".json")):
            (self.directory / name).unlink() if name.endswith(".json") else shutil.rmtree(self.directory / name)

    @staticmethod
    def _named(save: ScriptSave) -> ScriptSave:
        return save._replace(name=f"{save.generation}-{time.time_ns()}-{os.urandom(2).hex()}")


def copy_version(
    root: Path, name: str, version: Version, target: Path, advance: Callable[[], None], copy: volume.Copy
) -> None:
    def check() -> None:
        advance()
        if version_of(root, name) != version:
            raise FileChanged

    try:
        with (root / name).open("rb") as file, volume.writing_to(target):
            copy(file, target, check)
    except FileNotFoundError:
        check()
        raise


def remove_empty_parents(root: Path, name: str) -> None:
    """A script may take an empty directory for a checkpoint."""
    with contextlib.suppress(OSError):
        for parent in list(Path(name).parents)[:-1]:
            (root / parent).rmdir()
