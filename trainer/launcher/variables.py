"""The workers' variables that come from the output volume: where the first weights are, and the tracker's run."""

from __future__ import annotations

import itertools
import os
import time
import zlib
from pathlib import Path

from torchgang_gang.exits import Exit
from torchgang_runtime import contract, lease, volume

_WANDB_ID = "WANDB_RUN_ID"
_ID_FILE = "id"
_ID_SECONDS = 5.0


def variables_of(experiment: Path, environment: dict[str, str]) -> dict[str, str]:
    """`environment`, with them."""
    found = {**environment, contract.OUTPUT_DIR: str(experiment)}
    if source := found.get(contract.INIT_FROM):
        found[contract.INIT_FROM] = str(_find_source(experiment, source))
    if _WANDB_ID not in found:
        found = {_WANDB_ID: _random_id(experiment), "WANDB_RESUME": "allow", **found}
    elif not found[_WANDB_ID]:
        del found[_WANDB_ID]
    return found


def _find_source(experiment: Path, name: str) -> Path:
    root = experiment.parents[1]
    source = root / name
    if source == experiment:
        raise Exit(
            f"the Run's initFrom names this experiment itself, {name}. Remove initFrom, or the pinned experiment."
        )
    # Once this experiment has begun, it may have no more need of the other.
    if not source.is_dir() and "1.json" not in volume.names_in(experiment / lease.GENERATIONS_DIR):
        beside = source.parent if source.parent.is_dir() else root
        others = (beside / each for each in volume.names_in(beside) if not each.startswith("."))
        names = sorted(str(each.relative_to(root)) for each in others if each != experiment)
        raise Exit(
            f"the Run's initFrom names {name}, which is not on the output volume. "
            f"There are: {', '.join(names[:20]) or 'none'}."
        )
    return source


def secret_of(experiment: Path, revision: str) -> bytes:
    """What a pod must know to be given snapshots, or to give any. Its node groups may be Jobs of their own."""
    files = (
        experiment / lease.GENERATIONS_DIR / lease.Kind.SECRET.file(number, revision) for number in itertools.count()
    )
    return next(filter(None, (_agreed(file, 32) for file in files))).encode()


def _random_id(experiment: Path) -> str:
    """Not its name: an experiment that is purged and trained again is another run to a tracker."""
    return _agreed(experiment / lease.GENERATIONS_DIR / _ID_FILE, 8) or f"{zlib.crc32(os.fsencode(experiment)):08x}"


def _agreed(file: Path, size: int) -> str:
    """Random, and the same for all pods. It stays empty if its writer was killed."""
    volume.create(file, os.urandom(size).hex().encode())
    give_up_at = time.monotonic() + _ID_SECONDS
    while not (found := file.read_text()) and time.monotonic() < give_up_at:
        time.sleep(0.05)
    return found
