"""A saved state for one process: read whole, or written as state.pt once it is known to be the last."""

from __future__ import annotations

import functools
import os
import sys
import time
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torchgang_runtime import checkpoints, contract, volume
from torchgang_runtime.checkpoints import WHOLE, StoredFile
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.lease import own_generation
from torchgang_runtime.progress import ProgressFile
from torchgang_runtime.snapshots import FLUSHING, PodMemory, Snapshot

from .control_group import ControlGroup
from .exchange import Damaged, Saved
from .layout import Captured, write_whole
from .old_formats import open_saved
from .storage import Places

_due: dict[Path, Any] = {}


def load(directory: Path | str, rank: int = 0) -> dict[str, Any]:
    """The state in a checkpoint, or in the newest one of a Loop's folder, on the CPU and with its shards joined."""

    def read(saved: Saved) -> dict[str, Any]:
        return open_saved(saved, control).read(dict.fromkeys(saved.manifest.about["shape"], rank))

    path, control = Path(directory), ControlGroup(alone=True)
    _await_flush(path)
    if manifest := checkpoints.read_manifest(path):
        try:
            return read(Saved(manifest))
        except Damaged as fault:
            raise SettingsError(f"the checkpoint {path} is damaged: {fault}. Use an earlier one.") from None
    for each in (path / "checkpoints", path):
        if (state := Places(each, control).load_newest(read, marks=False)) is not None:
            return state
    raise SettingsError(
        f"{path} has no whole checkpoint of torchgang_loop. Name one, or the directory of an experiment."
    )


def later(owner: object, path: Path, captured: Mapping[str, Captured], pulse: Callable[[], None]) -> None:
    """When `owner` goes or the script ends, unless it has trained on in that directory by then."""
    cancel(path.parent)
    _due[path.parent] = weakref.finalize(owner, _write, path, captured, pulse)


def cancel(directory: Path) -> None:
    if due := _due.pop(directory, None):
        due.detach()


def _await_flush(place: Path) -> None:
    """What the script has saved or resumed from there may still be on its way to the volume."""
    if not own_generation() or not contract.is_set(contract.SNAPSHOT_DIR):
        return
    memory, progress = PodMemory(Path(os.environ[contract.SNAPSHOT_DIR])), ProgressFile(0, 0)
    chosen, place = os.environ.get(contract.SNAPSHOTS, "").split(), place.resolve()

    def is_owed(snapshot: Snapshot) -> bool:
        directory = Path(os.environ[contract.OUTPUT_DIR], snapshot.directory).resolve()
        is_bound = snapshot.name in chosen or (snapshot.urgency > 0 and snapshot.generation == own_generation())
        if not is_bound or place not in (directory / snapshot.name, directory, directory.parent):
            return False
        manifests = filter(None, map(checkpoints.read_manifest, checkpoints.committed(directory)))
        return all(each.step < snapshot.step for each in manifests)

    while any(map(is_owed, {share.snapshot for share in memory.shares()})):
        if memory.marked(FLUSHING):  # the launcher gives up a flush that does not advance
            progress.beat()
        time.sleep(0.2)


def _write(path: Path, captured: Mapping[str, Captured], pulse: Callable[[], None]) -> None:
    if hasattr(sys, "last_value"):  # the script has crashed
        return
    if not all(each.is_unchanged() for each in captured.values()):
        captured = {name: Captured(value, {}) for name, value in load(path).items()}
    with volume.writing_to(path):
        checkpoints.write_file(
            path, StoredFile(WHOLE, path=WHOLE), functools.partial(write_whole, captured), lambda _: pulse()
        )
