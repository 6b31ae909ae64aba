"""What a script writes beside its code, as in torch.save(model, "model.pt"): mirrored to the volume, and cleared away.

Rank 0's pod has `working-folder/`, and pod N `working-folder-N/`. At the end they are gathered in the first.
"""

from __future__ import annotations

import contextlib
import filecmp
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from torchgang_runtime import contract, volume
from torchgang_runtime.lease import GENERATIONS_DIR

from .files import Files, Version, files_below, files_of, may_be_log, version_of, without_numbers
from .saves import FileChanged, SavedFile, copy_version, remove_empty_parents

KEPT_IN = "working-folder"
_SHARED_BYTES = 1 << 20  # a smaller file is copied sooner than it is compared


def kept_in(experiment: Path, place: int) -> Path:
    return experiment / (f"{KEPT_IN}-{place}" if place else KEPT_IN)


class WorkingFolder:
    def __init__(self, code: Path, experiment: Path, unpack: Callable[[], None]) -> None:
        self.code, self._experiment, self._unpack = code, experiment, unpack
        self.shipped = files_below(code)
        self._directories = {Path(directory) for directory, _, _ in os.walk(code)}
        self.kept = kept_in(experiment, 0)
        self._mirrored: dict[str, Version | None] = {}  # None if the volume may have another version
        self._earlier: set[str] = set()  # on the volume, from earlier starts
        self.borrowed: Files = {}  # put back, and another pod's to keep

    def written(self) -> Files:
        known = self.shipped | self.borrowed
        return {name: version for name, version in files_below(self.code).items() if known.get(name) != version}

    def reset(
        self, place: int, own: Iterable[SavedFile], borrowed: Iterable[SavedFile], advance: Callable[[], None]
    ) -> None:
        """To the code as it was shipped, and those files."""
        wanted = {entry.name: entry for entry in (*borrowed, *own)}
        here = files_below(self.code)
        for name, version in here.items():
            if version not in (self.shipped.get(name), name in wanted and wanted[name].version):
                (self.code / name).unlink()
        for directory in (Path(each) for each, _, _ in os.walk(self.code, topdown=False)):
            is_new = directory not in self._directories and directory.name != "__pycache__"
            if is_new and volume.names_in(directory) <= {"__pycache__"}:
                shutil.rmtree(directory)
        if any(name not in wanted and here.get(name) != each for name, each in self.shipped.items()):
            self._unpack()
            self.shipped = {name: version_of(self.code, name) or each for name, each in self.shipped.items()}
        for name, entry in wanted.items():
            if version_of(self.code, name) != entry.version:
                put_in_place(self._experiment / entry.copy, self.code / name, entry.version, advance, volume.copy_new)
        self.kept, names = kept_in(self._experiment, place), {entry.name for entry in own}
        now = {name: version_of(self.code, name) or entry.version for name, entry in wanted.items()}
        self._earlier = set(files_below(self.kept))
        self.borrowed = {name: version for name, version in now.items() if name not in names}
        self._mirrored = {name: now[name] if version_of(self.kept, name) == now[name] else None for name in names}

    def mirror(self, files: Files, copies: Mapping[str, Path], advance: Callable[[], None]) -> list[str]:
        """Returns those that have changed meanwhile. `copies` are on the volume already, and are linked to."""
        changed = []
        # Or a large data set would hold up all the rest.
        for name, version in sorted(files.items(), key=lambda each: (bool(each[1].link), each[1].size)):
            if self._mirrored.get(name) == version:
                continue
            try:
                advance()
                if self._is_shared(name, version):
                    continue
                _make_way(self.kept / name)
                if version.link:
                    self._keep_link(name, version, advance)
                elif name not in copies or not volume.link_whole(copies[name], self.kept / name):
                    self._keep_file(name, version, self.kept / name, advance)
                self._mirrored[name] = version
            except FileChanged:
                changed.append(name)
        return changed

    def remove_gone(self, here: Collection[str], left_out: Collection[str], advance: Callable[[], None]) -> None:
        """A script removes an old model when it has a new one, which must be on the volume first."""
        # What it has written again is its own to remove, though we may have had no time to copy it.
        self._mirrored = dict.fromkeys(self._earlier.intersection(here)) | self._mirrored
        awaited = set(map(without_numbers, left_out))
        for name in [name for name in self._mirrored if name not in here and without_numbers(name) not in awaited]:
            advance()
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                (self.kept / name).unlink()
            remove_empty_parents(self.kept, name)
            del self._mirrored[name]

    def _is_shared(self, name: str, version: Version) -> bool:
        """Each of a hundred pods may have downloaded the same data set."""
        first = kept_in(self._experiment, 0)
        theirs = version_of(first, name) if self.kept != first and name not in self._mirrored else None
        if not theirs or version.size != theirs.size or version.size < _SHARED_BYTES:
            return False
        with contextlib.suppress(FileNotFoundError):
            return filecmp.cmp(self.code / name, first / name, shallow=False)
        return False

    def _keep_file(self, name: str, version: Version, target: Path, advance: Callable[[], None]) -> None:
        try:
            if may_be_log(name):
                put_in_place(self.code / name, target, version, advance, volume.copy_whole)
            else:
                copy_version(self.code, name, version, target, advance, volume.copy_whole)
                _set_times(self.code / name, target, version)
        except (FileNotFoundError, PermissionError) as error:
            if version_of(self.code, name) != version:
                raise FileChanged from None
            if os.access(self.code / name, os.R_OK):
                raise
            raise contract.SettingsError(f"cannot read {self.code / name}: {error.strerror}.") from None

    def _keep_link(self, name: str, version: Version, advance: Callable[[], None]) -> None:
        """Where the volume has no links, what it leads to is copied, or else its text."""
        if volume.link_whole(Path(version.link), self.kept / name, is_symbolic=True):
            return
        path = self.code / name
        is_inside = path.exists() and path.resolve().is_relative_to(self.code.resolve())
        if not is_inside or path.parent.resolve().is_relative_to(path.resolve()):
            volume.replace_file(self.kept / f"{name}.link", os.fsencode(version.link))
            return
        for member in [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]:
            real = os.path.relpath(member.resolve(), self.code.resolve())
            target = self.kept / member.relative_to(self.code)
            self._keep_file(real, files_of(self.code, real)[real], target, advance)


def put_in_place(source: Path, target: Path, version: Version, advance: Callable[[], None], copy: volume.Copy) -> None:
    _make_way(target)
    if version.link:
        target.unlink(missing_ok=True)
        target.symlink_to(version.link)
        with contextlib.suppress(OSError):
            os.utime(target, ns=(version.written_at, version.written_at), follow_symlinks=False)
        return
    with source.open("rb") as file, volume.writing_to(target):
        copy(file, target, advance)
    _set_times(source, target, version)


def gather(experiment: Path) -> None:
    """Once all pods have succeeded. A file stays in its pod's folder only if the first has another of that name."""
    first, record = kept_in(experiment, 0), experiment / GENERATIONS_DIR / "gathered"
    others = sorted(name for name in volume.names_in(experiment) if name.startswith(f"{KEPT_IN}-"))
    # An experiment that goes on after it has finished replaces what its pods brought the last time.
    earlier = json.loads(record.read_bytes() or "{}") if others and record.exists() else {}
    moved = {}
    for folder in (experiment / name for name in others if name.rpartition("-")[2].isdecimal()):
        for name, version in files_below(folder).items():
            theirs = version_of(first, name)
            is_free = not os.path.lexists(first / name) and not any(map(Path.is_file, (first / name).parents))
            if is_free or (theirs and name not in moved and earlier.get(name) == list(theirs)):
                (first / name).parent.mkdir(parents=True, exist_ok=True)
                volume.move_whole(folder / name, first / name)
                moved[name] = version_of(first, name)
            elif (
                theirs
                and theirs[1:] == version[1:]
                and (theirs.link or filecmp.cmp(folder / name, first / name, False))
            ):
                (folder / name).unlink()
            remove_empty_parents(experiment, f"{folder.name}/{name}")
    if moved:
        volume.replace_file(record, json.dumps(earlier | moved).encode())


def _make_way(target: Path) -> None:
    """The script may have put a file where it had a directory, or the other way round."""
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    for parent in filter(Path.is_file, target.parents):
        parent.unlink()
    with volume.writing_to(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)


def _set_times(source: Path, target: Path, version: Version) -> None:
    # SMB and FUSE refuse both.
    with contextlib.suppress(OSError):
        os.utime(target, ns=(version.written_at, version.written_at))
        if source.stat().st_mode & 0o100:
            target.chmod(0o755)
