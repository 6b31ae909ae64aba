"""Copies the training state out of its objects into a checkpoint, and back."""

from __future__ import annotations

import copy
import hashlib
import os
import pickle
import shutil
import sys
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from torchgang_runtime.contract import SettingsError
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.volume import writing_to

from .checkpoints import Checkpoint, CheckpointStore, checksums
from .control_group import ControlGroup

STATE_FILE = "state.pt"


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class State:
    """Rank 0 writes what all ranks share. Sharded models and their optimizers are written by every rank."""

    def __init__(self, parts: Mapping[str, Stateful], checkpoints: CheckpointStore, control: ControlGroup) -> None:
        self._checkpoints, self._control = checkpoints, control
        parts = {name: _unwrap(part) for name, part in parts.items()}
        self._shape = _describe(parts)
        # They change how sums are rounded, so a resumed run keeps them.
        self._threads = control.gather(torch.get_num_threads())
        self._shards = None
        if any(is_sharded(part) for part in parts.values()):
            from .shards import Shards

            self._shards = Shards(parts)
        self._whole = {name: part for name, part in parts.items() if not (self._shards and name in self._shards.names)}
        self._writer = ThreadPoolExecutor(1, "checkpoint")
        self._writing: Future[None] | None = None
        self._known_to_load = False
        self.saved_step = 0  # rises on rank 0 alone, the only one to know that a checkpoint counts

    def restore(self) -> int:
        """Load the newest checkpoint, if there is one, and return its step."""
        checkpoint = self._checkpoints.newest()
        if checkpoint is None:
            return 0
        if checkpoint.about.get("shape") != self._shape:
            raise SettingsError(
                f"the checkpoint {checkpoint.path} is from another model, or holds other objects than "
                f"{', '.join(self._shape)}. Restore the model, or use a new experiment or directory. "
                "The checkpoint was left as it is."
            )
        stored = torch.load(checkpoint.path / STATE_FILE, map_location="cpu", weights_only=True)
        if self._shards:
            self._shards.load(checkpoint.path)
        for name, part in self._whole.items():
            part.load_state_dict(stored[name])
        if len(checkpoint.about["threads"]) == self._control.size:
            self._threads = checkpoint.about["threads"]
            torch.set_num_threads(self._threads[self._control.rank])
        self.saved_step = checkpoint.step
        return checkpoint.step

    def start_saving(self, step: int) -> None:
        """Take a copy now, and write it in the background. Every rank must call this."""
        self.wait()
        started = time.monotonic()
        exit_if_superseded()
        # On every rank, since a state_dict may be a collective.
        whole = {name: part.state_dict() for name, part in self._whole.items()}
        if self._control.rank != 0 and not self._shards:
            return
        path = self._checkpoints.fresh_path(step)
        if self._shards:
            path = self._control.gather(path)[0]
        about = {"shape": self._shape, "threads": self._threads}
        with writing_to(path.parent):
            path.mkdir(parents=True, exist_ok=True)
            if self._shards:
                self._shards.start_saving(path)
        snapshot = _copy_to_cpu(whole) if self._control.rank == 0 else None
        self._writing = self._writer.submit(self._write, Checkpoint(path, step, about), snapshot, started)

    def wait(self) -> None:
        """Until the save in flight is durable; its error, if any, is raised here."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def raise_if_failed(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def _write(self, checkpoint: Checkpoint, snapshot: Any, started: float) -> None:
        path = checkpoint.path
        try:
            with writing_to(path.parent):
                files = self._shards.finish_saving(path) if self._shards else {}
                if self._control.rank == 0:
                    self._write_whole(path / STATE_FILE, snapshot)
                    files.update(checksums(path, [path / STATE_FILE]))
                    self._checkpoints.commit(checkpoint, files, started=started)
                    self.saved_step = checkpoint.step
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)
            raise

    def _write_whole(self, file: Path, snapshot: Any) -> None:
        with file.open("wb") as stream:
            torch.save(snapshot, stream)
            stream.flush()
            os.fsync(stream.fileno())
        if self._known_to_load:
            return
        # torch.save takes objects that torch.load refuses. Better to learn that now than after a preemption.
        try:
            torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            detail = next((line for line in str(error).splitlines() if "Unsupported" in line), "").split(" was not")[0]
            raise SettingsError(
                f"the state could be saved but never loaded ({detail.strip()}). "
                "Let each state_dict return only tensors, numbers, strings, lists and dicts."
            ) from None
        self._known_to_load = True


def is_sharded(part: object) -> bool:
    if not isinstance(part, nn.Module):
        return False
    # Looked up, not imported: the import takes a second, and a sharded model has done it already.
    fsdp = sys.modules.get("torch.distributed.fsdp")
    wrapped = fsdp is not None and any(isinstance(each, fsdp.FullyShardedDataParallel) for each in part.modules())
    return wrapped or any(hasattr(parameter, "device_mesh") for parameter in part.parameters())


def _unwrap(part: Stateful) -> Stateful:
    """Leave DDP and torch.compile out of the keys, so that a checkpoint loads with or without them."""
    while isinstance(part, nn.Module):
        inner = (
            part.module if isinstance(part, nn.parallel.DistributedDataParallel) else getattr(part, "_orig_mod", None)
        )
        if inner is None:
            break
        part = inner
    return part


def _describe(parts: Mapping[str, Stateful]) -> dict[str, str]:
    def digest(model: nn.Module) -> str:
        shapes = [(key, tuple(getattr(value, "shape", ()))) for key, value in model.state_dict().items()]
        return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]

    return {name: digest(part) if isinstance(part, nn.Module) else "" for name, part in parts.items()}


def _copy_to_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        # A shallow copy keeps the type, and the _metadata that load_state_dict reads.
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = _copy_to_cpu(item)
        return result
    if type(value) in (list, tuple):
        return type(value)(_copy_to_cpu(item) for item in value)
    return copy.deepcopy(value)
