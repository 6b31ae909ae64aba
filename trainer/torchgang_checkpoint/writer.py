"""Writes a snapshot of the state to a checkpoint and commits it, at once or in the background."""

from __future__ import annotations

import os
import pickle
import shutil
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import torch

from torchgang_runtime.volume import writing_to

from .control_group import ControlGroup
from .store import Checkpoint, CheckpointStore
from .values import refusal_of, unstorable


@dataclass
class Save:
    """One rank's share of one checkpoint."""

    checkpoint: Checkpoint
    started: float
    files: Mapping[str, Any]
    finish_shards: Callable[[], dict[str, list[int]]] | None
    peers: ControlGroup | None  # if other ranks write too
    is_abandoned: bool = False


class CheckpointWriter:
    def __init__(self, checkpoints: CheckpointStore, control: ControlGroup) -> None:
        self._checkpoints, self._control = checkpoints, control
        self._thread = futures.ThreadPoolExecutor(1, "checkpoint")
        self._in_flight: tuple[Save, futures.Future[None]] | None = None
        self._background_peers: ControlGroup | None = None
        self._committing = threading.Lock()
        self.saved_step = 0  # rises on rank 0 alone, the only one to know that a checkpoint counts

    def peers(self, *, in_background: bool) -> ControlGroup:
        """A save in the background runs beside the loop's votes, so its collectives need a group of their own."""
        if not in_background:
            return self._control
        self._background_peers = self._background_peers or ControlGroup()
        return self._background_peers

    def start(self, save: Save) -> None:
        """The save before it must be over."""
        self._in_flight = save, self._thread.submit(self.write, save)

    def abandon(self) -> None:
        """Give up the save in flight for a newer one, as a grace period may have room for only one."""
        if self._in_flight:
            with self._committing:
                self._in_flight[0].is_abandoned = True

    def is_busy(self, *, wait: float = 0) -> bool:
        """Whether a save is still in flight after `wait` seconds. The error of one that has failed is raised here."""
        if self._in_flight is None:
            return False
        save, future = self._in_flight
        if wait:
            futures.wait([future], wait)
        if not future.done():
            return True
        self._in_flight = None
        if not save.is_abandoned:  # its directory may have been pruned under it
            future.result()
        return False

    def write(self, save: Save) -> None:
        """Returns once this rank's share is durable."""
        path, is_committed = save.checkpoint.path, False
        try:
            with writing_to(path.parent):
                files = self._write_with_peers(save, save.peers) if save.peers else _write_files(save)
            with self._committing:
                if files is None or save.is_abandoned:
                    return
                if self._control.rank == 0:
                    self._checkpoints.commit(save.checkpoint, files, started=save.started)
                    self.saved_step = save.checkpoint.step
                is_committed = True
        finally:
            if not is_committed and self._control.rank == 0:
                shutil.rmtree(path, ignore_errors=True)

    @staticmethod
    def _write_with_peers(save: Save, peers: ControlGroup) -> dict[str, list[int]] | None:
        """The checksums of all ranks' files, or None if one has abandoned its own. One's error is raised by all."""
        own: dict[str, list[int]] | Exception | None
        try:
            with writing_to(save.checkpoint.path.parent):
                own = _write_files(save)
        except Exception as error:
            own = error
        reports = peers.gather(own)
        files: dict[str, list[int]] = {}
        for report in [own, *reports]:
            if isinstance(report, Exception):
                raise report
            files.update(report or {})
        return None if None in reports else files


def _write_files(save: Save) -> dict[str, list[int]] | None:
    files = save.finish_shards() if save.finish_shards else {}
    for name, value in save.files.items():
        file = save.checkpoint.path / name
        with file.open("wb") as stream:
            summed = _SummingStream(stream, save)
            try:
                torch.save(value, summed)  # type: ignore[arg-type]
            except (pickle.PicklingError, AttributeError, TypeError) as error:
                raise unstorable(str(error)) from None
            if save.is_abandoned:
                return None
            stream.flush()
            os.fsync(stream.fileno())
        _try_loading(file)
        files[name] = [summed.size, summed.crc]
    save.files = {}  # frees the snapshot
    return files


def _try_loading(file: Path) -> None:
    """torch.save takes objects that torch.load refuses, and a value can change its type from one save to the next."""
    try:
        torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise unstorable(refusal_of(error)) from None


class _SummingStream:
    """Takes the checksum on the way out, and writes nothing more once the save is abandoned."""

    def __init__(self, stream: BinaryIO, save: Save) -> None:
        self._stream, self._save = stream, save
        self.size = self.crc = 0

    def write(self, content: bytes) -> int:
        view = memoryview(content)
        for start in range(0, len(view), 1 << 24):
            if not self._save.is_abandoned:
                block = view[start : start + (1 << 24)]
                self._stream.write(block)
                self.size, self.crc = self.size + len(block), zlib.crc32(block, self.crc)
        return len(view)

    def flush(self) -> None:
        self._stream.flush()
