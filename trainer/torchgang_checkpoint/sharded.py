"""Sharded (FSDP) models and their optimizers, through torch.distributed.checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.checkpoint import state_dict as sharded
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.distributed.fsdp import FSDPModule

from .control_group import ControlGroup
from .parts import is_sharded
from .shard_files import writer_for
from .store import checksums


class Shards:
    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._models = {name: part for name, part in parts.items() if isinstance(part, nn.Module) and is_sharded(part)}
        self._optimizers = {
            name: (model, part)
            for name, part in parts.items()
            for model in self._models.values()
            if isinstance(part, torch.optim.Optimizer) and _updates(part, model)
        }
        self.names = {*self._models, *self._optimizers}
        self._has_warned = False

    def start_saving(
        self, directory: Path, control: ControlGroup, *, in_background: bool
    ) -> Callable[[], dict[str, list[int]]]:
        """Returns what finishes the save on all ranks, and gives the checksums of this rank's files."""
        if not self._has_warned and any(map(_has_unreduced_gradients, self._models.values())):
            self._has_warned = True
            control.say(
                "warning: FSDP holds gradients that it has not reduced, and they are not saved, so a resume from here "
                "is not exact. Leave the gradient sync on, or accumulate within one step of the loop."
            )
        unused = [name for name, (_, optimizer) in self._optimizers.items() if not optimizer.state]
        state = self._collect()
        # PyTorch makes up a state for an optimizer that has yet to step, which would count as its first step.
        for name in unused:
            state[name]["state"] = {}
            self._optimizers[name][1].state.clear()
        writer = writer_for(directory)
        # This returns once the shards are copied to the CPU.
        saving: Any = in_background and async_save(state, storage_writer=writer, process_group=control.group)

        def finish() -> dict[str, list[int]]:
            try:
                if in_background:
                    saving.result()
                else:
                    save(state, storage_writer=writer, process_group=control.group)
            except CheckpointException as error:
                raise next(iter(error.failures.values()))[0] from None
            metadata = directory.glob(".metadata") if control.rank == 0 else ()
            return checksums(directory, [*directory.glob(f"__{control.rank}_*"), *metadata])

        return finish

    def load(self, directory: Path, control: ControlGroup) -> None:
        for model in self._models.values():
            model.zero_grad()  # or PyTorch makes no optimizer's state to load into
        state, keys = self._collect(), FileSystemReader(directory).read_metadata().state_dict_metadata
        unused = [name for name in self._optimizers if not any(key.startswith(f"{name}.state.") for key in keys)]
        made_up = {name: state[name].pop("state") for name in unused}
        load(state, checkpoint_id=directory, process_group=control.group)
        for name, model in self._models.items():
            sharded.set_model_state_dict(model, state[name])
        for name, (model, optimizer) in self._optimizers.items():
            sharded.set_optimizer_state_dict(model, optimizer, {"state": made_up.get(name, {}), **state[name]})
            if name in unused:
                optimizer.state.clear()

    def _collect(self) -> dict[str, Any]:
        return {
            **{name: sharded.get_model_state_dict(model) for name, model in self._models.items()},
            **{name: sharded.get_optimizer_state_dict(*pair) for name, pair in self._optimizers.items()},
        }


def _has_unreduced_gradients(model: nn.Module) -> bool:
    """After set_requires_gradient_sync(False) they are on FSDP's own copies of the parameters."""
    states: list[Any] = [each._get_fsdp_state() for each in model.modules() if isinstance(each, FSDPModule)]
    # Older releases of PyTorch have at most one group.
    groups = (
        each for state in states for each in getattr(state, "_fsdp_param_groups", ()) or [state._fsdp_param_group]
    )
    return any(
        parameter.unsharded_accumulated_grad is not None
        or (hasattr(parameter, "_unsharded_param") and parameter._unsharded_param.grad is not None)
        for group in filter(None, groups)
        for parameter in group.fsdp_params
    )


def _updates(optimizer: torch.optim.Optimizer, model: nn.Module) -> bool:
    owned = {id(parameter) for parameter in model.parameters()}
    return any(id(parameter) in owned for group in optimizer.param_groups for parameter in group["params"])
