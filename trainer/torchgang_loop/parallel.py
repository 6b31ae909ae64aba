"""Which ranks train on different samples. Those that share a batch, as one model's parts, must share its seeds too."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import nn

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.parts import is_a, parameters_of
from torchgang_checkpoint.tensors import is_dtensor
from torchgang_checkpoint.values import checksum

from .exact import instances_of

_FOR_DATA = ("dp", "data", "fsdp", "efsdp", "ep", "expert", "replica", "shard", "batch")  # names of a mesh's dimensions


class DataParallel(NamedTuple):
    rank: int
    size: int


def data_parallel(
    given: Any, objects: Mapping[str, Any], wrappers: Sequence[Any], shapes: Sequence[object], control: ControlGroup
) -> DataParallel:
    """`given` is a process group or a mesh of one dimension. `shapes` describe each rank's models."""
    if given is not None:
        ranks = _ranks_of(given)
        return DataParallel(ranks.index(control.rank), len(ranks))
    parameters = [each for part in objects.values() for each in parameters_of(part)]
    modules = [each for part in objects.values() if isinstance(part, nn.Module) for each in part.modules()]
    replicas = max(
        [*(_ranks_of(each.process_group) for each in wrappers), *map(_sharded_among, modules)], key=len, default=[]
    )
    is_partial = 0 < len(replicas) < control.size
    weights = checksum([each.detach() for each in parameters]) if is_partial else ""
    by_rank = control.gather((replicas, weights, [] if replicas else _sharing_a_batch(parameters)))
    if replicas:
        # Groups with the same weights are replicas of each other, which the script joins in a way of its own.
        position = replicas.index(control.rank)
        is_split = len({by_rank[group[0]][1] for group, _, _ in by_rank if group}) > 1
        return DataParallel(position, len(replicas)) if is_split else DataParallel(control.rank, control.size)
    if not any(others for _, _, others in by_rank) and any(each != shapes[0] for each in shapes):
        alike = [rank for rank, each in enumerate(shapes) if each == shapes[control.rank]]  # stages, joined by hand
        return DataParallel(alike.index(control.rank), len(alike))
    first = list(range(control.size))
    while (lower := [min(first[each] for each in (rank, *by_rank[rank][2])) for rank in range(control.size)]) != first:
        first = lower
    return DataParallel(sorted(set(first)).index(first[control.rank]), len(set(first)))


def _ranks_of(group: Any) -> list[int]:
    return list(group.mesh.flatten().tolist() if hasattr(group, "mesh") else dist.get_process_group_ranks(group))


def _sharded_among(module: Any) -> list[int]:
    if is_a(module, "torch.distributed.fsdp", "FullyShardedDataParallel"):
        is_hybrid = getattr(module, "_inter_node_pg", None) is not None
        mesh = getattr(module, "_device_mesh", None)
        return _ranks_of(mesh if mesh is not None else dist.group.WORLD if is_hybrid else module.process_group)
    if not is_a(module, "torch.distributed.fsdp", "FSDPModule"):
        return []
    groups = getattr(state := module._get_fsdp_state(), "_fsdp_param_groups", ()) or [state._fsdp_param_group]
    return max((_ranks_of(each.mesh_info.mesh) for each in groups if each), key=len, default=[])


def _sharing_a_batch(parameters: list[Any]) -> list[int]:
    """By tensor parallelism, or in a pipeline."""
    groups = [
        mesh.get_group(number)
        for mesh in {each.device_mesh for each in parameters if is_dtensor(each)}
        for number, name in enumerate(mesh.mesh_dim_names or [""] * mesh.ndim)
        if not name.startswith(_FOR_DATA)
    ]
    if pipelining := sys.modules.get("torch.distributed.pipelining"):
        groups += [stage.group or dist.group.WORLD for stage in instances_of(pipelining.PipelineStage)]
    return [rank for group in groups for rank in _ranks_of(group)]
