"""Where a state is saved: the volume, and the pods' memory. Finds the newest that is whole."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from torchgang_runtime import checkpoints, contract, volume
from torchgang_runtime.checkpoints import DAMAGED, Manifest, place_of
from torchgang_runtime.lease import own_generation
from torchgang_runtime.snapshots import PodMemory, Share

from .control_group import ControlGroup
from .exchange import Damaged, Saved

T = TypeVar("T")


class Places:
    """Every rank must create it, and make the same calls."""

    def __init__(self, directory: Path, control: ControlGroup, pulse: Callable[[], None] = lambda: None) -> None:
        self.directory, self.control, self.pulse = directory, control, pulse
        self.saved_step, self._volume_seconds = 0, 0.0  # of the newest on the volume, as far as the ranks know
        place, root = directory.resolve(), os.environ.get(contract.OUTPUT_ROOT)
        machines = set(control.gather((socket.gethostname(), place)))
        # Any other directory may be each pod's own.
        self.is_shared = place.is_relative_to(Path(root).resolve()) if root else len(machines) == 1
        has_memory = self.is_shared and own_generation() > 0 and contract.is_set(contract.SNAPSHOT_DIR)
        # Several pods' ranks that have not joined each other are no gang.
        has_memory = has_memory and control.size == int(os.environ.get("WORLD_SIZE", "1"))
        self.memory = PodMemory(Path(os.environ[contract.SNAPSHOT_DIR])) if has_memory else None
        self._relative = os.path.relpath(place, Path(os.environ.get(contract.OUTPUT_DIR, ".")).resolve())

    def load_newest(self, load: Callable[[Saved], T], *, marks: bool = True, says: bool = True) -> T | None:
        """What `load` makes of the newest one on which it does not raise Damaged."""
        listed = self.control.gather(checkpoints.committed(self.directory) if self.control.rank == 0 else [])[0]
        snapshot = self._snapshot()
        for name in [*(path.name for path in reversed(listed)), ""]:
            manifest = name and self._from_rank_0(functools.partial(checkpoints.read_manifest, self.directory / name))
            self.saved_step, self._volume_seconds = (manifest.step, manifest.seconds) if manifest else (0, 0.0)
            if snapshot and (manifest or not name) and snapshot.manifest.step >= self.saved_step:
                try:
                    loaded = load(snapshot)
                    if says:
                        self.control.say(f"the snapshot of step {snapshot.manifest.step} came from the pods' memory")
                    return loaded
                except Damaged as fault:
                    self.control.say(
                        f"warning: skipping the damaged snapshot of step {snapshot.manifest.step}: {fault}"
                    )
                    self._drop([snapshot.manifest.path.name])
                    snapshot = None
            try:
                if name:
                    return self._load_checkpoint(manifest or None, load)
            except Damaged as fault:
                self.control.say(f"warning: skipping the damaged checkpoint {self.directory / name}: {fault}")
                with contextlib.suppress(OSError):
                    (self.directory / name / DAMAGED).touch() if marks and self.control.rank == 0 else None
        return None

    def _own_shares(self) -> list[Share]:
        return (
            [each for each in self.memory.shares() if each.snapshot.directory == self._relative] if self.memory else []
        )

    def _drop(self, names: Collection[str]) -> None:
        if self.memory:
            self.memory.drop(names)

    def _snapshot(self) -> Saved | None:
        """The one that the launchers have chosen, or a later one of this generation's."""
        if not self.memory:
            return None
        chosen = os.environ.get(contract.SNAPSHOTS, "").split()
        own = [e for e in self._own_shares() if e.snapshot.name in chosen or e.snapshot.generation == own_generation()]
        shares = [share for theirs in self.control.gather(own) for share in theirs]
        for snapshot in sorted({each.snapshot for each in shares}, reverse=True):
            parts = {each.number: each for each in shares if each.snapshot == snapshot}
            if len(parts) == snapshot.shares:
                files = {file.name: file for each in parts.values() for file in each.files}
                local = {
                    f.name: self.memory.root / e.key / f.name for e in own if e.snapshot == snapshot for f in e.files
                }
                manifest = Manifest(self.directory / snapshot.name, snapshot.step, json.loads(parts[0].about), files)
                return Saved(manifest, local, is_snapshot=True)
        return None

    def _load_checkpoint(self, manifest: Manifest | None, load: Callable[[Saved], T]) -> T:
        if manifest is None:
            raise Damaged("its manifest cannot be read")
        # Known to be damaged, it must not get as far as the model.
        manifest = manifest._replace(path=(path := self.directory / manifest.path.name))
        if self._from_rank_0(lambda: DAMAGED in volume.names_in(path)):
            verify(manifest, self.control, self.pulse)
        places = {name: place_of(manifest.path, file) for name, file in manifest.files.items()}
        return load(Saved(manifest, None if self.is_shared else {k: v for k, v in places.items() if v.exists()}))

    def _from_rank_0(self, work: Callable[[], T]) -> T:
        """Its result or its error, on every rank."""
        result: Any = None
        try:
            result = work() if self.control.rank == 0 else None
        except (Exception, SystemExit) as error:
            result = error
        if isinstance(result := self.control.gather(result)[0], BaseException):
            raise result
        return result  # type: ignore[no-any-return]


def verify(manifest: Manifest, control: ControlGroup, pulse: Callable[[], None]) -> None:
    faults = []
    for name, file in sorted(manifest.files.items())[control.rank :: control.size]:
        try:
            if checkpoints.checksum(place_of(manifest.path, file)) != (file.size, file.crc):
                faults.append(f"{name} does not match its checksum")
        except FileNotFoundError:
            faults.append(f"{name} is missing")
        pulse()
    if faults := [fault for theirs in control.gather(faults) for fault in theirs]:
        raise Damaged(faults[0])
