"""The parts of a saved state, of any format, as trees whose tensors are read only into the place where they belong."""

from __future__ import annotations

import abc
import collections
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from torchgang_runtime.contract import SettingsError

from . import tensors, values
from .control_group import ControlGroup
from .exchange import Saved, Wanted, fetch
from .layout import INDEX, TensorEntry, Variant
from .tensors import PIECE_BYTES, SMALL_BYTES, Shape

Slices = tuple[slice, ...]


class StoredShard(NamedTuple):
    offsets: Shape
    shape: Shape
    copy: Callable[[Slices, torch.Tensor], object]  # that part of it into the tensor, by the next `finish`


class StoredTensor(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    stride: Shape | None  # unless it is sharded
    is_on_cpu: bool
    placements: tuple[int, ...] | None
    shards: Callable[[], Iterable[StoredShard]]  # the likeliest first

    def empty(self, device: torch.device | str) -> torch.Tensor:
        if self.stride is None:
            return torch.empty(self.shape, dtype=self.dtype, device=device)
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)

    def fill(self, target: torch.Tensor) -> torch.Tensor:
        local, offsets, seen = tensors.local_part(target), tensors.offsets_of(target), set()
        lacking = local.numel()
        for shard in self.shards() if lacking else ():
            bounds = zip(offsets, local.shape, shard.offsets, shard.shape)
            common = [(max(own, other), min(own + size, other + length)) for own, size, other, length in bounds]
            if shard[:2] not in seen and all(first < end for first, end in common):
                seen.add(shard[:2])
                into, out_of = (
                    tuple(slice(first - at, end - at) for (first, end), at in zip(common, origin))
                    for origin in (offsets, shard.offsets)
                )
                shard.copy(out_of, local[into])
                if not (lacking := lacking - math.prod(end - first for first, end in common)):
                    break
        if lacking:
            raise SettingsError("the checkpoint lacks a part of a sharded tensor. Resume with the mesh that saved it.")
        return target


class Stored(abc.ABC):
    """Every rank must call `trees` and `finish` equally often."""

    def __init__(self, saved: Saved, control: ControlGroup, pulse: Callable[[], None]) -> None:
        self.saved, self.control, self.pulse = saved, control, pulse
        self.ranks = len(saved.manifest.about["threads"])

    @abc.abstractmethod
    def trees(self, ranks: dict[str, int]) -> dict[str, Any]:
        """Those parts as those ranks had them, if they did, with a StoredTensor for each tensor."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Raises Damaged, once all has been copied."""

    def read(self, ranks: dict[str, int]) -> dict[str, Any]:
        """Into new tensors, whole and on the CPU."""
        result = filled(self.trees(ranks), lambda stored, _: stored.empty("cpu"))
        self.finish()
        return dict(values.decoded(result))


def filled(tree: Any, target: Callable[[StoredTensor, values.Keys], torch.Tensor]) -> Any:
    made: dict[int, torch.Tensor] = {}

    def replace(each: Any, path: values.Keys) -> Any:
        if isinstance(each, StoredTensor) and id(each) not in made:
            made[id(each)] = each.fill(target(each, path))
        return made.get(id(each), each)

    return values.rebuild(tree, replace)


class Pieces(Stored):
    """Format 3."""

    def __init__(self, saved: Saved, control: ControlGroup, pulse: Callable[[], None]) -> None:
        super().__init__(saved, control, pulse)
        self._wanted: dict[str, list[Wanted]] = collections.defaultdict(list)
        self._small: dict[str, torch.Tensor] = {}  # a replay loads its counters again and again
        self._later: list[Callable[[], object]] = []
        self._skeletons: dict[str, Any] = {}
        text = bytearray(saved.manifest.files[INDEX].size)
        self._wanted[INDEX].append(_into(torch.frombuffer(text, dtype=torch.uint8), 0))
        self.finish()
        index = json.loads(text)
        self.places: dict[str, list[Any]] = index["pieces"]
        self._parts = {
            name: [part["variants"][each] for each in part["by_rank"]] for name, part in index["parts"].items()
        }

    def trees(self, ranks: dict[str, int]) -> dict[str, Any]:
        found = {name: self._parts[name][rank] for name, rank in ranks.items() if name in self._parts}
        variants = {name: Variant(*each) for name, each in found.items() if each}
        texts = {piece: bytearray(size) for _, (piece, size), _ in variants.values() if piece not in self._skeletons}
        for piece, text in texts.items():
            self._want(piece, torch.frombuffer(text, dtype=torch.uint8))
        self.finish()
        self._skeletons |= {piece: values.load(bytes(text)) for piece, text in texts.items()}
        return {
            name: values.with_tensors(
                self._skeletons[variant.skeleton[0]],
                [self._tensor(name, number, TensorEntry(*each)) for number, each in enumerate(variant.tensors)],
            )
            for name, variant in variants.items()
        }

    def finish(self) -> None:
        wanted, later, self._wanted, self._later = self._wanted, self._later, collections.defaultdict(list), []
        fetch(self.saved, wanted, self.control, self.pulse)
        for each in later:
            each()

    def _tensor(self, name: str, number: int, own: TensorEntry) -> StoredTensor:
        def shards() -> Iterator[StoredShard]:
            others = (TensorEntry(*each[2][number]) for each in self._parts[name] if each and each[2][number:])
            for entry in (each for group in ([own], others) for each in group):
                yield StoredShard(tuple(entry.offsets), tuple(entry.shape), functools.partial(self._copy, entry))

        stride = tuple(own.stride) if own.placements is None else None
        return StoredTensor(getattr(torch, own.dtype), tuple(own.whole), stride, own.is_on_cpu, own.placements, shards)

    def _copy(self, entry: TensorEntry, part: Slices, target: torch.Tensor) -> None:
        dtype, geometry = getattr(torch, entry.dtype), (tuple(entry.shape), tuple(entry.stride))
        if (target.dtype, target.shape, target.stride()) == (dtype, *geometry) and tensors.is_dense(target):
            for piece, place in zip(entry.pieces, tensors.pieces_of(target)):
                # A frozen base model is in its place already.
                if entry.role != "frozen" or tensors.digest(place) != piece:
                    self._want(piece, place)
            return
        # Made when its first bytes come, and gone with its last.
        temporary, lacking = list[torch.Tensor](), entry.size

        def take(number: int, at: int, content: torch.Tensor) -> None:
            nonlocal lacking
            temporary[:] = temporary or [torch.empty_strided(*geometry, dtype=dtype, device="cpu")]
            tensors.pieces_of(temporary[0])[number][at : at + len(content)].copy_(content)
            if not (lacking := lacking - len(content)):
                target.copy_(temporary.pop()[part])

        for number, piece in enumerate(entry.pieces):
            file, offset, size = self.places[piece]
            self._wanted[file].append(Wanted(offset, min(size, PIECE_BYTES), functools.partial(take, number)))

    def _want(self, piece: str, target: torch.Tensor) -> None:
        file, offset, size = self.places[piece]
        if size > SMALL_BYTES:
            self._wanted[file].append(_into(target, offset))
            return
        if piece not in self._small:
            self._small[piece] = torch.empty(size, dtype=torch.uint8, device="cpu")
            self._wanted[file].append(_into(self._small[piece], offset))
        self._later.append(functools.partial(target.copy_, self._small[piece]))


def _into(target: torch.Tensor, offset: int) -> Wanted:
    return Wanted(offset, len(target), lambda at, content: target[at : at + len(content)].copy_(content))
