"""`initFrom`: the models' weights from another experiment's newest checkpoint, and nothing else of it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError

from . import values
from .control_group import ControlGroup
from .parts import is_sharded
from .store import Checkpoint, CheckpointStore

BY_ITSELF = f"A script that loads its first weights itself removes {contract.INIT_FROM} from os.environ beforehand."
_MOST_NAMED = 6


def find_source(own: Path, usual: str, control: ControlGroup, *, named_by_trainer: bool = False) -> Checkpoint | None:
    """It is looked for where this script keeps its `own` checkpoints, and then in the `usual` directory."""
    if not (experiment := os.environ.get(contract.INIT_FROM)):
        return None
    own, output = own.resolve(), Path(os.environ.get(contract.OUTPUT_DIR, ".")).resolve()
    places = [own.relative_to(output)] if own.is_relative_to(output) else []
    directories = list(dict.fromkeys(Path(experiment, place) for place in (*places, Path(usual))))
    for directory in directories:
        if checkpoint := CheckpointStore(directory, control, named_by_trainer=named_by_trainer).newest():
            return checkpoint
    raise SettingsError(
        f"initFrom finds no checkpoint of torchgang_loop in {' or '.join(map(str, directories))}. Name an experiment "
        f"that has saved one. {BY_ITSELF}"
    )


def load_weights(models: Mapping[str, nn.Module], checkpoint: Checkpoint, whole: Path, control: ControlGroup) -> None:
    """A tensor that is new or has another shape, such as a new classifier, keeps its value. `whole` is state.pt."""
    stored, sharded = values.load(whole, mmap=True), _sharded_shapes(checkpoint.path)
    theirs = [name for name, shape in checkpoint.about["shape"].items() if shape]
    sources = {name: name for name in models if name in theirs}
    if len(models) == len(theirs) == 1:
        sources = dict(zip(models, theirs))
    fitting: dict[str, dict[str, Any]] = {}
    fresh, sizes = [name for name in models if name not in sources], {True: 0, False: 0}
    for name, source in sources.items():
        shapes = {key: _shape(value) for key, value in stored.get(source, {}).items()} or sharded.get(source, {})
        fitting[name] = {}
        for key, value in _state_of(models[name]).items():
            fits = shapes.get(key) == _shape(value)
            sizes[fits] += value.numel() if hasattr(value, "numel") else 0
            if fits:
                fitting[name][key] = value
            else:
                fresh.append(f"{name}.{key}")
    listed = ", ".join(fresh[:_MOST_NAMED]) + f" and {len(fresh) - _MOST_NAMED} more" * (len(fresh) > _MOST_NAMED)
    if sizes[True] <= sizes[False]:
        raise SettingsError(
            f"initFrom's checkpoint {checkpoint.path} is from another model: its {', '.join(theirs) or 'state'} has "
            f"no weights of the name and shape of {listed or 'any model'}. Name another experiment. {BY_ITSELF}"
        )
    for name, source in sources.items():
        if source in stored:
            _set(models[name], {key: stored[source][key] for key in fitting[name]}, is_whole=True)
        else:
            from torch.distributed.checkpoint.state_dict_loader import load

            load({source: fitting[name]}, checkpoint_id=checkpoint.path, process_group=control.group)
            _set(models[name], fitting[name], is_whole=False)
    control.say(f"the first weights are those of {checkpoint.path}")
    if fresh:
        control.say(f"warning: that checkpoint has none of this name and shape, so these are not loaded: {listed}")


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))


def _sharded_shapes(path: Path) -> dict[str, dict[str, tuple[int, ...]]]:
    """By the name in the state, and then by the key."""
    if not (path / ".metadata").exists():
        return {}
    from torch.distributed.checkpoint.filesystem import FileSystemReader

    metadata = FileSystemReader(path).read_metadata()
    shapes: dict[str, dict[str, tuple[int, ...]]] = {}
    for flat, entry in metadata.state_dict_metadata.items():
        name, key, *_ = metadata.planner_data[flat]
        shapes.setdefault(name, {})[key] = tuple(getattr(entry, "size", ()))
    return shapes


def _state_of(model: nn.Module) -> dict[str, Any]:
    if not is_sharded(model):
        return model.state_dict()
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    return get_model_state_dict(model)


def _set(model: nn.Module, state: dict[str, Any], *, is_whole: bool) -> None:
    if not is_sharded(model):
        model.load_state_dict(state, strict=False)
        return
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=is_whole, strict=False))
