"""The tensors that a saved state is read into: the model's own, or new ones that are laid out as the script's are."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from . import values
from .parts import Stateful, inner_optimizer, parameters_of
from .reader import StoredTensor, filled
from .tensors import is_dense, is_dtensor, is_plain, is_shard, local_part


def device_of(objects: Mapping[str, Any]) -> torch.device:
    """This rank's GPU, which need not be the current one."""
    devices = (each.device for part in objects.values() for each in parameters_of(part) if each.device.type != "cpu")
    return next(devices, torch.device("cuda" if torch.cuda.is_initialized() else "cpu"))


class Targets:
    def __init__(self, parts: Mapping[str, Stateful], objects: Mapping[str, Any], *, fills_models: bool) -> None:
        """With `fills_models` no second copy is made of a model, nor of an optimizer's state."""
        self._parts, self._objects, self._fills_models, self._device = parts, objects, fills_models, device_of(objects)
        self._sharded = {
            each.shape: each for part in objects.values() for each in parameters_of(part) if is_dtensor(each)
        }

    def fill(self, name: str, tree: Any) -> Any:
        part, is_model = self._parts[name], isinstance(self._objects.get(name), nn.Module)
        present, like = functools.cache(part.state_dict), part.like(tree) if hasattr(part, "like") else {}
        if is_model:
            # Format 2 has a sharded model's keys without torch.compile's.
            keys = {key.replace("_orig_mod.", ""): key for key in present()}
            tree = {keys.get(key, key): each for key, each in tree.items()} if tree.keys() - present().keys() else tree
        elif self._fills_models and (optimizer := inner_optimizer(self._objects.get(name))):
            optimizer.state.clear()

        def target(stored: StoredTensor, path: values.Keys) -> Any:
            own: Any = (
                values.item_at(present(), path) if is_model or (stored.placements is not None and not like) else None
            )
            fits = is_plain(own) and (own.dtype, own.shape) == (stored.dtype, stored.shape)
            if fits and is_model and self._fills_models and is_dense(local_part(own)):
                return own
            return self._new(stored, own if fits else like.get(path[:2]))

        return filled(tree, target)

    def _new(self, stored: StoredTensor, like: Any) -> Any:
        if like is None and stored.placements is not None:
            like = self._sharded.get(torch.Size(stored.shape), next(iter(self._sharded.values()), None))
        if is_shard(like) and like.shape == stored.shape:
            if is_dtensor(like):
                return torch.empty_like(like, dtype=stored.dtype, requires_grad=False)
            from .flat_shards import sharded_like

            return sharded_like(like, stored.dtype)
        if is_dtensor(like) and stored.placements:  # such as Adafactor's sums over rows
            from torch.distributed.tensor import Replicate, Shard, empty

            placements = [Replicate() if each < 0 else Shard(each) for each in stored.placements]
            return empty(stored.shape, dtype=stored.dtype, device_mesh=like.device_mesh, placements=placements)
        return stored.empty("cpu" if stored.is_on_cpu else self._device)
