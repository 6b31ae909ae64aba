"""A generation's status on the volume, where it outlives the pods: `.generations/N.status-<node rank>`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .codec import decode, encode
from .events import Event
from .lease import GENERATIONS_DIR
from .volume import names_in, replace_file

MARK = ".status-"
STORE_SECONDS = 10.0


class StoredStatus(NamedTuple):
    revision: str
    job: str
    event: Event


def store_status(experiment: Path, node_rank: int, status: StoredStatus) -> None:
    replace_file(experiment / GENERATIONS_DIR / f"{status.event.generation}{MARK}{node_rank}", encode(status).encode())


def read_statuses(experiment: Path) -> list[StoredStatus]:
    texts = []
    for name in names_in(experiment / GENERATIONS_DIR):
        with contextlib.suppress(FileNotFoundError):
            texts += [(experiment / GENERATIONS_DIR / name).read_bytes()] if MARK in name else []
    return parse_statuses(texts)


def parse_statuses(texts: Iterable[str | bytes]) -> list[StoredStatus]:
    """One for each generation, the oldest first, with the most that any of its pods knew."""
    found = filter(None, (decode(StoredStatus, text) for text in texts))
    merged: dict[int, StoredStatus] = {}
    for status in sorted(found, key=lambda each: (each.event.generation, each.event.time)):
        late = status.event
        early = merged.get(late.generation, status).event
        further = max(late.progress, early.progress, key=lambda progress: progress.step)
        progress = further._replace(saved=max(late.progress.saved, early.progress.saved))
        merged[late.generation] = status._replace(
            event=late._replace(progress=progress, metrics=late.metrics or early.metrics)
        )
    return list(merged.values())
