"""Mirrors what a script writes beside its code, as in torch.save(model, "model.pt"), to the volume and back."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from torchgang_runtime import contract, volume

from .whole_files import Version, files_below, is_log, version_of

KEPT_IN = "working-folder"


class _Changed(Exception):
    pass


class WorkingFolder:
    def __init__(self, code: Path, experiment: Path) -> None:
        self.code, self.kept = code, experiment / KEPT_IN
        self._shipped = files_below(code)
        self._mirrored: dict[Path, tuple[Version, Version | None]] = {}  # here, and on the volume

    def unsaved(self, here: dict[Path, Version] | None = None) -> dict[Path, Version]:
        known = self._shipped | {name: own for name, (own, _) in self._mirrored.items()}
        files = files_below(self.code) if here is None else here
        return {name: version for name, version in files.items() if known.get(name) != version}

    def save(self, is_whole: Callable[[Path, Version], bool], advance: Callable[[], None]) -> list[Path]:
        """Returns the files that were left out, as they are unfinished."""
        here, left_out = files_below(self.code), []
        # The oldest first: on a volume that sets no times, the newest file must still be the newest.
        for name, version in sorted(self.unsaved(here).items(), key=lambda each: each[1]):
            try:
                if not is_whole(self.code / name, version):
                    raise _Changed
                _copy(self.code / name, version, self.kept / name, advance)
                self._mirrored[name] = version, version_of(self.kept / name)
            except _Changed:
                left_out.append(name)
        # A script removes an old checkpoint when it has a new one, which must be on the volume first.
        for name in () if left_out else [name for name in self._mirrored if name not in here]:
            advance()
            _remove(self.kept, name, self.code)
            del self._mirrored[name]
        return left_out

    def restore(self, advance: Callable[[], None], *, had_rank_0: bool) -> None:
        """A pod that had rank 0 also gives up what it could not save, so that all pods start with the same files."""
        there, here = files_below(self.kept), files_below(self.code)
        for name in {*self._mirrored, *(self.unsaved(here) if had_rank_0 else ())} - there.keys():
            self._mirrored.pop(name, None)
            if name not in self._shipped:
                _remove(self.code, name, self.kept)
        for name, version in there.items():
            if self._mirrored.get(name) != (here.get(name), version):
                with contextlib.suppress(_Changed):
                    _copy(self.kept / name, version, self.code / name, advance)
                    self._mirrored[name] = version_of(self.code / name) or version, version


def _copy(source: Path, version: Version, target: Path, advance: Callable[[], None]) -> None:
    def check() -> None:
        advance()
        if not is_log(source) and version_of(source) != version:
            raise _Changed

    try:
        file = source.open("rb")
    except FileNotFoundError:
        raise _Changed from None
    except PermissionError as error:
        raise contract.SettingsError(f"cannot read {source}: {error.strerror}.") from None
    with file, volume.writing_to(target):
        # The script may have put a file where it had a directory, or the other way round.
        for parent in filter(Path.is_file, target.parents):
            parent.unlink()
        if target.is_dir():
            shutil.rmtree(target)
        volume.copy_whole(file, target, check)
        # SMB and FUSE refuse both.
        with contextlib.suppress(OSError):
            os.utime(target, ns=(version.written_at, version.written_at))
            if os.fstat(file.fileno()).st_mode & 0o100:
                target.chmod(0o755)


def _remove(root: Path, name: Path, other_root: Path) -> None:
    """Also its directories, once empty and gone from the other side: a script may take one for a checkpoint."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
        (root / name).unlink()
    with contextlib.suppress(OSError):
        for parent in list(name.parents)[:-1]:
            if not (other_root / parent).is_dir():
                (root / parent).rmdir()
