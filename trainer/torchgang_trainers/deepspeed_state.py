"""A DeepSpeed engine as two parts of the state. What its own checkpoint would write to files is taken in memory."""

from __future__ import annotations

import contextlib
import io
import pickle
import re
import tempfile
from pathlib import Path
from typing import Any

import torch

from .attachment import replace

FIRST_RANKS = "engine's model"  # below stage 3 the first rank alone saves that, and all load it


def parts_of_engine(engine: Any) -> dict[str, Any]:
    files: dict[str, Any] = {}
    shared = _SharedFiles(engine, files)
    shared.state_dict()  # so that a release which does not allow this shows before any step
    return {FIRST_RANKS: shared, "engine": _OwnFiles(engine, files)}


class _SharedFiles:
    """It comes first, and leaves the rest of the work to the other."""

    def __init__(self, engine: Any, files: dict[str, Any]) -> None:
        self._engine, self._files = engine, files

    def state_dict(self) -> dict[str, Any]:
        def take(state_dict: Any, path: str) -> None:
            self._files[Path(path).name] = _without_objects(state_dict)

        engine = self._engine
        self._files.clear()
        with contextlib.ExitStack() as stack:
            replace(stack, engine.checkpoint_engine, "save", take)
            (place := Path(stack.enter_context(tempfile.TemporaryDirectory()), "state")).mkdir()
            is_peft = hasattr(engine.module, "peft_config")
            engine.save_checkpoint(str(place.parent), place.name, save_latest=False, exclude_frozen_parameters=is_peft)
        return {name: self._files.pop(name) for name in list(self._files) if name.startswith("mp_rank")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._files.update(state)


class _OwnFiles:
    def __init__(self, engine: Any, files: dict[str, Any]) -> None:
        self._engine, self._files = engine, files

    def state_dict(self) -> dict[str, Any]:
        return {name: self._files.pop(name) for name in sorted(self._files)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        engine, files = self._engine, self._files | state
        self._files.clear()
        with contextlib.ExitStack() as stack:
            replace(stack, engine.checkpoint_engine, "load", lambda path, **_: _with_objects(files[Path(path).name]))
            (place := Path(stack.enter_context(tempfile.TemporaryDirectory()), "state")).mkdir()
            # It looks whether every rank's files are there, and reads only its own.
            for name, rank in ((name, rank) for name in files for rank in range(engine.world_size)):
                (place / re.sub(r"pp_rank_\d+", f"pp_rank_{rank}", name)).touch()
            is_peft = hasattr(engine.module, "peft_config")
            if not engine.load_checkpoint(str(place.parent), place.name, load_module_strict=not is_peft)[0]:
                raise RuntimeError("DeepSpeed has not loaded its checkpoint")


def _without_objects(value: Any) -> list[torch.Tensor]:
    """Its tensors, and last the pickle of all else. On the CPU, or loading would need room for a copy on the GPU."""
    tensors: list[torch.Tensor] = []

    def persistent_id(each: Any) -> int | None:
        if not isinstance(each, torch.Tensor):
            return None
        tensors.append(each.detach().cpu())
        return len(tensors) - 1

    type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(persistent_id)})(rest := io.BytesIO()).dump(value)
    return [*tensors, torch.frombuffer(bytearray(rest.getvalue()), dtype=torch.uint8)]


def _with_objects(tensors: list[torch.Tensor]) -> Any:
    """It trusts the checkpoint, as DeepSpeed does its own."""
    kind = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(tensors.__getitem__)})
    return kind(io.BytesIO(tensors[-1].numpy().tobytes())).load()
