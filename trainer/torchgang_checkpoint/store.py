"""A directory of checkpoints, each whole or absent.

A checkpoint is a directory with a fresh name. It counts once it has a manifest, written last, that lists the size and
CRC-32 of every file. Nothing is renamed or overwritten, so this holds on object-store mounts too.
Only what bears our mark is ever read or removed: a name from `fresh_path`, or a file that `mark` or `commit` wrote.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.lease import exit_if_superseded, own_generation
from torchgang_runtime.volume import names_in, write_durably, writing_to

from .control_group import ControlGroup

FORMAT = 2
MANIFEST = "manifest.json"
_MARK = ".torchgang"
_FRESH_NAME = re.compile(r"step-\d{9,}-g\d+-[0-9a-f]{6}")
_TRAINER_NAME = re.compile(r"checkpoint-\d+")


class Checkpoint(NamedTuple):
    path: Path
    step: int
    about: dict[str, Any]


class CheckpointStore:
    """With `named_by_trainer` the directories have the names that Hugging Face's Trainer gives them."""

    def __init__(self, directory: Path, control: ControlGroup, *, named_by_trainer: bool = False) -> None:
        self.directory = directory
        self.seconds_per_save = 0.0  # of the newest checkpoint
        self._control, self._named_by_trainer = control, named_by_trainer
        self._keep = max(2, int(contract.setting(contract.KEEP_CHECKPOINTS)))
        self._save_seconds = float(contract.setting(contract.SAVE_SECONDS))
        self._damaged: set[str] = set()

    def newest(self) -> Checkpoint | None:
        """The newest whole checkpoint. Every rank must call this: they share the reading."""
        names = self._control.gather(self._committed() if self._control.rank == 0 else [])[0]
        for name in reversed(names):
            manifest = self._read_manifest(name)
            faults = ["its manifest cannot be read"] if manifest is None else self._verify(name, manifest["files"])
            faults = [fault for theirs in self._control.gather(faults) for fault in theirs]
            if manifest is not None and not faults:
                self.seconds_per_save = manifest.get("seconds", 0.0)
                return Checkpoint(self.directory / name, manifest["step"], manifest["about"])
            self._damaged.add(name)
            self._control.say(f"warning: skipping the damaged checkpoint {self.directory / name}: {faults[0]}")
        return None

    def fresh_path(self, step: int) -> Path:
        return self.directory / f"step-{step:09d}-g{own_generation()}-{uuid.uuid4().hex[:6]}"

    def foreign(self) -> list[Checkpoint]:
        """The directories that are named as the Trainer's checkpoints and are not ours, oldest first."""
        names = [name for name in self._named(_TRAINER_NAME) if not self._is_marked(name)]
        return [Checkpoint(self.directory / name, _step_of(name), {}) for name in names]

    def mark(self, path: Path) -> None:
        """Make a directory ours before the Trainer writes to it, so that a kill leaves nothing that looks foreign."""
        if path.exists() and not (path.is_dir() and self._is_marked(path.name)):
            aside = path.rename(path.with_name(f"{path.name}-found-{uuid.uuid4().hex[:6]}"))
            print(f"warning: {path} was in the way of a new checkpoint, and is now {aside.name}", flush=True)
        path.mkdir(parents=True, exist_ok=True)
        (path / _MARK).touch()
        (path / MANIFEST).unlink(missing_ok=True)

    def commit(self, checkpoint: Checkpoint, files: dict[str, list[int]], *, started: float) -> None:
        """Make a written checkpoint count, and prune. For one rank, with every file's checksum."""
        exit_if_superseded()
        manifest = {"format": FORMAT, "step": checkpoint.step, "about": checkpoint.about, "files": files}
        manifest["seconds"] = round(time.monotonic() - started, 3)
        with writing_to(self.directory):
            write_durably(checkpoint.path / MANIFEST, json.dumps(manifest, indent=1).encode())
        for directory in (checkpoint.path, self.directory):
            # Object stores cannot sync a directory, and have no need to.
            with contextlib.suppress(OSError):
                _sync(directory)
        self._damaged.discard(checkpoint.path.name)
        seconds = time.monotonic() - started
        if seconds > self._save_seconds:
            print(
                f"warning: saving took {seconds:.1f} s, and a pod that is told to stop has {self._save_seconds:g} s. "
                "An eviction will lose the steps since the last checkpoint: raise terminationGracePeriodSeconds, "
                "or on spot capacity use a faster volume or a shorter checkpoint interval.",
                flush=True,
            )
        self._prune(checkpoint)
        self.seconds_per_save = time.monotonic() - started

    def _named(self, pattern: re.Pattern[str]) -> list[str]:
        names = [name for name in names_in(self.directory) if pattern.fullmatch(name)]
        directories = [name for name in names if (self.directory / name).is_dir()]
        return sorted(directories, key=lambda name: (_step_of(name), name))

    def _all(self) -> list[str]:
        if self._named_by_trainer:
            return list(filter(self._is_marked, self._named(_TRAINER_NAME)))
        return self._named(_FRESH_NAME)

    def _is_marked(self, name: str) -> bool:
        files = names_in(self.directory / name)
        # Release 0.1 wrote only the manifest.
        return _MARK in files or (MANIFEST in files and self._read_manifest(name) is not None)

    def _committed(self) -> list[str]:
        return [name for name in self._all() if MANIFEST in names_in(self.directory / name)]

    def _read_manifest(self, name: str) -> dict[str, Any] | None:
        try:
            manifest = dict(json.loads((self.directory / name / MANIFEST).read_bytes()))
            if manifest["format"] > FORMAT:
                raise SettingsError(
                    f"the checkpoint {self.directory / name} has format {manifest['format']}, and this torchgang reads "
                    f"up to {FORMAT}. Upgrade torchgang. The checkpoint was left as it is."
                )
            whole = manifest["step"] == _step_of(name) and isinstance(manifest["about"], dict)
            return manifest if whole and isinstance(manifest["files"], dict) else None
        except (ValueError, TypeError, KeyError):
            return None

    def _verify(self, name: str, files: dict[str, list[int]]) -> list[str]:
        faults = []
        for file in sorted(files)[self._control.rank :: self._control.size]:
            try:
                if _checksum(self.directory / name / file) != files[file]:
                    faults.append(f"{file} does not match its checksum")
            except FileNotFoundError:
                faults.append(f"{file} is missing")
        return faults

    def _prune(self, newest: Checkpoint) -> None:
        whole = [name for name in self._committed() if name not in self._damaged]
        kept = [*(name for name in whole if _step_of(name) < newest.step), newest.path.name][-self._keep :]
        for name in self._all():
            # A damaged one stays until it is older than all that are kept, in case someone wants to look at it.
            horizon = _step_of(kept[0]) if name in self._damaged else newest.step
            # A break saves its step a second time.
            is_replaced = name in whole and _step_of(name) == newest.step
            if name not in kept and (_step_of(name) < horizon or is_replaced):
                # The manifest goes first, so that a kill in the middle leaves no damaged checkpoint.
                with contextlib.suppress(OSError):
                    (self.directory / name / MANIFEST).unlink()
                shutil.rmtree(self.directory / name, ignore_errors=True)


def checksums(directory: Path, files: Iterable[Path]) -> dict[str, list[int]]:
    return {file.relative_to(directory).as_posix(): _checksum(file) for file in files}


def _checksum(file: Path) -> list[int]:
    size = crc = 0
    with file.open("rb") as stream:
        while block := stream.read(1 << 22):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return [size, crc]


def _step_of(name: str) -> int:
    return int(name.split("-")[1])


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
