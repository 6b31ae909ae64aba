"""Formats 1 and 2: state.pt, rank-N.pt with what differs on rank N, and shards of torch.distributed.checkpoint."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch

from torchgang_runtime.checkpoints import WHOLE

from . import tensors, values
from .control_group import ControlGroup
from .exchange import Saved
from .reader import Pieces, Slices, Stored, StoredShard, StoredTensor
from .storage import verify


def open_saved(saved: Saved, control: ControlGroup, pulse: Callable[[], None] = lambda: None) -> Stored:
    return (Pieces if saved.manifest.format > 2 else _OldFiles)(saved, control, pulse)


class _OldFiles(Stored):
    def __init__(self, saved: Saved, control: ControlGroup, pulse: Callable[[], None]) -> None:
        super().__init__(saved, control, pulse)
        verify(saved.manifest, control, pulse)
        self._path = saved.manifest.path
        self._file = functools.cache(lambda name: values.load(self._path / name, mmap=True))
        self._sharded = self._read_metadata() if ".metadata" in saved.manifest.files else {}

    def trees(self, ranks: dict[str, int]) -> dict[str, Any]:
        per_rank, trees = self.saved.manifest.about.get("per_rank", {}), dict[str, Any]()
        for name, rank in ranks.items():
            found = {name: self._file(WHOLE)[name]} if name in self._file(WHOLE) else {}
            own = self._file(f"rank-{rank}.pt") if rank and name in per_rank else {}
            if name in own:
                found[name] = found[name] | own[name] if per_rank[name] == "buffers" else own[name]
            trees |= values.rebuild(found, lambda each, _: _whole(each) if tensors.is_plain(each) else each)
        return trees | {name: tree for name, tree in self._sharded.items() if name in ranks}

    def finish(self) -> None:
        self.pulse()

    def _read_metadata(self) -> dict[str, Any]:
        from torch.distributed.checkpoint._nested_dict import unflatten_state_dict
        from torch.distributed.checkpoint.filesystem import FileSystemReader

        metadata: Any = FileSystemReader(self._path).read_metadata()
        places = {(index.fqn, tuple(index.offset or ())): place for index, place in metadata.storage_data.items()}

        def read(name: str, offsets: tuple[int, ...] = ()) -> Any:
            with (self._path / (place := places[name, offsets]).relative_path).open("rb") as file:
                file.seek(place.offset)
                return values.load(file.read(place.length))

        def copy(name: str, offsets: tuple[int, ...], part: Slices, target: torch.Tensor) -> None:
            target.copy_(read(name, offsets)[part])

        flat: collections.OrderedDict[str, Any] = collections.OrderedDict()
        for name, entry in metadata.state_dict_metadata.items():
            boxes = [(tuple(each.offsets), tuple(each.sizes)) for each in getattr(entry, "chunks", ())]
            shards = [StoredShard(*box, functools.partial(copy, name, box[0])) for box in boxes]
            cut = () if boxes and entry.size else None
            flat[name] = (
                StoredTensor(entry.properties.dtype, tuple(entry.size), None, True, cut, shards.copy)
                if boxes
                else read(name)
            )
        trees = unflatten_state_dict(flat, metadata.planner_data)
        # An optimizer that had yet to step has no entry for its state.
        return {name: {"state": {}} | tree if "param_groups" in tree else tree for name, tree in trees.items()}


def _whole(tensor: torch.Tensor) -> StoredTensor:
    local = tensors.local_part(tensor)
    shards = [StoredShard(tensors.offsets_of(tensor), tuple(local.shape), lambda part, into: into.copy_(local[part]))]
    stride = tensor.stride() if not tensors.is_shard(tensor) and tensors.is_dense(tensor) else None
    return StoredTensor(
        tensor.dtype, tuple(tensor.shape), stride, True, () if tensors.is_shard(tensor) else None, shards.copy
    )
