"""Models under FSDP1 and their optimizers, by the shards of the original parameters, so that none is gathered whole."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType

from .values import Keys


@contextlib.contextmanager
def _by_shards(model: nn.Module) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, of its own calls, for each parameter
        with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
            yield


class FlatModel:
    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def state_dict(self) -> dict[str, Any]:
        with _by_shards(self._model):
            return self._model.state_dict()

    def load_state_dict(self, state: dict[str, Any], *, strict: bool = True) -> None:
        with _by_shards(self._model):
            self._model.load_state_dict(state, strict=strict)


class FlatOptimizer:
    def __init__(self, models: Sequence[nn.Module], optimizer: torch.optim.Optimizer) -> None:
        self._model, self._optimizer = nn.ModuleList(models) if models[1:] else models[0], optimizer

    def state_dict(self) -> dict[str, Any]:
        with _by_shards(self._model):
            return FullyShardedDataParallel.optim_state_dict(self._model, self._optimizer)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with _by_shards(self._model):
            flat = FullyShardedDataParallel.optim_state_dict_to_load(self._model, self._optimizer, state)
        self._optimizer.load_state_dict(flat)

    def like(self, _: object) -> dict[Keys, Any]:
        return {("state", key): each for key, each in FlatModel(self._model).state_dict().items()}


def sharded_like(tensor: Any, dtype: torch.dtype) -> Any:
    """torch.empty_like does not take a ShardedTensor."""
    shards = [copy.copy(each) for each in tensor.local_shards()]
    for shard in shards:
        shard.tensor = torch.empty_like(shard.tensor, dtype=dtype, requires_grad=False)
    (metadata := copy.deepcopy(tensor.metadata())).tensor_properties.dtype = dtype
    metadata.tensor_properties.requires_grad = False
    return tensor._init_from_local_shards_and_global_metadata(shards, metadata, process_group=tensor._process_group)
