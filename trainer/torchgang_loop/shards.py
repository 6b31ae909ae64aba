"""Sharded (FSDP) models and their optimizers, through torch.distributed.checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as sharded
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save

from .checkpoints import checksums
from .control_group import ControlGroup
from .state import Stateful, is_sharded


class Shards:
    def __init__(self, parts: Mapping[str, Stateful]) -> None:
        # Saving runs beside the loop's votes, so its collectives need a group of their own.
        self._control = ControlGroup()
        self._models = {name: part for name, part in parts.items() if isinstance(part, nn.Module) and is_sharded(part)}
        self._optimizers = {
            name: (model, part)
            for name, part in parts.items()
            for model in self._models.values()
            if isinstance(part, torch.optim.Optimizer) and _updates(part, model)
        }
        self.names = {*self._models, *self._optimizers}
        self._saving: Any = None

    def start_saving(self, directory: Path) -> None:
        """Returns once the shards are copied to the CPU."""
        self._saving = async_save(self._collect(), checkpoint_id=directory, process_group=self._control.group)

    def finish_saving(self, directory: Path) -> dict[str, list[int]]:
        """Wait for all ranks, and return the checksums of all that they wrote."""
        try:
            self._saving.result()
        except CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None
        own = [
            *directory.glob(f"__{self._control.rank}_*"),
            *(directory.glob(".metadata") if self._control.rank == 0 else ()),
        ]
        return {name: mark for marks in self._control.gather(checksums(directory, own)) for name, mark in marks.items()}

    def load(self, directory: Path) -> None:
        state = self._collect()
        load(state, checkpoint_id=directory, process_group=self._control.group)
        for name, model in self._models.items():
            sharded.set_model_state_dict(model, state[name])
        for name, (model, optimizer) in self._optimizers.items():
            sharded.set_optimizer_state_dict(model, optimizer, state[name])

    def _collect(self) -> dict[str, Any]:
        return {
            **{name: sharded.get_model_state_dict(model) for name, model in self._models.items()},
            **{name: sharded.get_optimizer_state_dict(*pair) for name, pair in self._optimizers.items()},
        }


def _updates(optimizer: torch.optim.Optimizer, model: nn.Module) -> bool:
    owned = {id(parameter) for parameter in model.parameters()}
    return any(id(parameter) in owned for group in optimizer.param_groups for parameter in group["params"])
