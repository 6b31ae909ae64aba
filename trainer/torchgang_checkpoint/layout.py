"""Format 3: which rank writes which bytes of the state to which file.

Each part of the state is a skeleton and tensors. Their bytes are cut into pieces, each named by its digest, so that
what several ranks have is written once. index.json says what each rank's parts are made of, and where the pieces lie.
"""

from __future__ import annotations

import collections
import functools
import io
import json
import pickle
import struct
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from torchgang_runtime.checkpoints import UNCHANGED, WHOLE, Content

from . import tensors, values
from .tensors import PIECE_BYTES, SMALL_BYTES, Shape

INDEX = "index.json"
_FILE_BYTES = 1 << 26


class TensorEntry(NamedTuple):
    """One rank's part of a tensor."""

    dtype: str
    whole: Shape
    offsets: Shape
    shape: Shape
    stride: Shape
    pieces: tuple[str, ...]
    size: int
    is_on_cpu: bool
    placements: tuple[int, ...] | None  # if it is sharded: the dimension that each of the mesh's cuts, or -1
    role: str  # in a model: "buffer" or "frozen"


class Variant(NamedTuple):
    """A part of the state, as one rank has it."""

    signature: str  # of all but the tensors' numbers
    skeleton: tuple[str, int]  # a piece, and its size
    tensors: tuple[TensorEntry, ...]


class Captured:
    """It refers to the script's tensors, so it holds only until they change."""

    def __init__(self, value: Any, roles: Mapping[Any, str]) -> None:
        self.flat = flat = values.Flattened(value)
        skeleton = torch.frombuffer(bytearray(flat.pickled()), dtype=torch.uint8)
        self._places = {tensors.digest(skeleton): (skeleton, 0)}
        entries = tuple(
            self._entry(each, roles.get(path[0], "") if path else "") for each, path in zip(flat.tensors, flat.paths)
        )
        signature = values.checksum([flat.skeleton, repr([each[:2] for each in entries])])
        self.variant = Variant(signature, (next(iter(self._places)), len(skeleton)), entries)

    def __contains__(self, piece: str) -> bool:
        return piece in self._places

    def is_unchanged(self) -> bool:
        return all(tensors.digest(self._bytes(piece)) == piece for piece in self._places)

    def buffer(self, piece: str) -> Any:
        return tensors.as_buffer(self._bytes(piece).cpu())

    def _bytes(self, piece: str) -> torch.Tensor:
        tensor, number = self._places[piece]
        return tensors.pieces_of(tensors.dense(tensor))[number]

    def _entry(self, tensor: Any, role: str) -> TensorEntry:
        own = tensors.local_part(tensor)
        local = tensors.dense(own)
        pieces = tuple(map(tensors.digest, tensors.pieces_of(local)))
        self._places.update({piece: (own, number) for number, piece in enumerate(pieces)})
        cuts = tuple(getattr(each, "dim", -1) for each in getattr(tensor, "placements", ()))
        where = tuple(tensor.shape), tensors.offsets_of(tensor), tuple(local.shape), local.stride()
        kind = local.device.type == "cpu", cuts if tensors.is_shard(tensor) else None, role
        return TensorEntry(str(local.dtype).removeprefix("torch."), *where, pieces, local.nbytes, *kind)


def difference(variants: Sequence[Variant | None]) -> str:
    """Whether "all" of a part differs between the ranks, or its "buffers", or nothing but what is sharded."""
    if len({each and each.signature for each in variants}) > 1:
        return "all"
    seen: dict[object, tuple[str, ...]] = {}
    roles = {
        entry.role
        for variant in filter(None, set(variants))
        for number, entry in enumerate(variant.tensors)
        if seen.setdefault((number, entry.offsets, entry.shape), entry.pieces) != entry.pieces
    }
    return "all" if roles - {"buffer"} else "buffers" if roles else ""


class Layout:
    """Every rank works out the same one. Piece by piece, the writer is whoever has it and has the least to write."""

    def __init__(
        self,
        by_rank: Sequence[Mapping[str, Variant]],
        earlier: Collection[str],
        claims: Mapping[str, int] | None,
        whole: Collection[str] | None,
    ) -> None:
        """`earlier` are the last save's pieces. `claims` are the ranks that have files at hand; with none, the first
        rank writes all that it can. Rank 0's tensors of the parts `whole` go into state.pt."""
        self._by_rank, self._whole, self.loads = by_rank, whole, [0] * len(by_rank)
        self.places: dict[str, tuple[str, int, int]] = {}  # by piece: the file, the offset and the size
        self.files: dict[str, tuple[int, list[str]]] = {}  # the writer and the pieces
        self.sizes: collections.Counter[str] = collections.Counter()
        found: dict[str, tuple[str, int, list[int]]] = {}
        for rank, parts in enumerate(by_rank):
            for number, variant in enumerate(parts.values()):
                found.setdefault(variant.skeleton[0], ("skeletons", variant.skeleton[1], []))[2].append(rank)
                for entry in variant.tensors:
                    for place, piece in enumerate(entry.pieces):
                        size = min(PIECE_BYTES, entry.size - place * PIECE_BYTES)
                        is_still = entry.role == "frozen" or (piece in earlier and size >> 20)
                        kind = "small" if size <= SMALL_BYTES else UNCHANGED if is_still else f"part-{number}"
                        found.setdefault(piece, (kind, size, []))[2].append(rank)
        taken = {piece for name in whole or () for entry in by_rank[0][name].tensors for piece in entry.pieces}
        # Those with the least choice go first.
        for piece, (kind, size, holders) in sorted(found.items(), key=lambda each: len(each[1][2])):
            if piece not in taken:
                self._place(piece, kind, size, holders, claims)

    def _place(self, piece: str, kind: str, size: int, holders: list[int], claims: Mapping[str, int] | None) -> None:
        is_little = kind in ("small", "skeletons")
        rank = holders[0] if claims is None or is_little else min(holders, key=self.loads.__getitem__)
        if kind == UNCHANGED:
            file = f"{UNCHANGED}-{piece}"
            rank = claims[file] if claims and claims.get(file) in holders else rank
        else:
            file = f"rank-{rank}-{kind}" + f"-{self.loads[rank] // _FILE_BYTES}" * (not is_little)
        self.places[piece] = file, self.sizes[file], size
        self.files.setdefault(file, (rank, []))[1].append(piece)
        self.sizes[file] += size
        self.loads[rank] += size

    def contents(self, rank: int, captured: Mapping[str, Captured]) -> dict[str, Content]:
        """That rank's files, in the order in which they must be written."""

        def pieces(own: list[str], write: Callable[[Any], object]) -> None:
            for piece in own:
                write(next(each for each in captured.values() if piece in each).buffer(piece))

        def state(write: Callable[[Any], object]) -> None:
            self.places |= write_whole({name: captured[name] for name in self._whole or ()}, write)

        files = {name: functools.partial(pieces, own) for name, (writer, own) in self.files.items() if writer == rank}
        last: dict[str, Content] = {} if self._whole is None else {WHOLE: state}
        return {**files, **last, INDEX: lambda write: write(self._index())} if rank == 0 else dict(files)

    def _index(self) -> bytes:
        parts = {}
        for name in {name: 0 for each in self._by_rank for name in each}:
            numbers: dict[Variant | None, int] = {}
            of = [numbers.setdefault(each.get(name), len(numbers)) for each in self._by_rank]
            parts[name] = {"variants": list(numbers), "by_rank": of}
        return json.dumps({"parts": parts, "pieces": self.places}, separators=(",", ":")).encode()


class _Storage(NamedTuple):
    key: str
    size: int


def write_whole(captured: Mapping[str, Captured], write: Callable[[Any], object]) -> dict[str, tuple[str, int, int]]:
    """What torch.save would write of a copy on the CPU, with no such copy. Returns where the pieces lie."""
    records: dict[str, tuple[Captured, TensorEntry]] = {}
    foreign: dict[str, torch.Tensor] = {}
    places, written = {}, 0
    storages: Any = (torch.UntypedStorage, torch.TypedStorage)

    class StandIn(SimpleNamespace):
        def __reduce__(self) -> tuple[Any, ...]:
            records[key := str(len(records))] = self.part, (entry := self.entry)
            hooks: dict[int, Any] = collections.OrderedDict()
            geometry = _Storage(key, entry.size), 0, entry.shape, entry.stride, False, hooks
            return torch._utils._rebuild_tensor_v3, (*geometry, getattr(torch, entry.dtype))

    def persistent_id(each: Any) -> tuple[Any, ...] | None:
        if not isinstance(each, storages):
            return ("storage", torch.UntypedStorage, each.key, "cpu", each.size) if type(each) is _Storage else None
        # Of a tensor that is part of a skeleton, such as a sparse one.
        foreign[key := f"other-{len(foreign)}"] = torch.empty(0, dtype=torch.uint8, device="cpu").set_(each.untyped())
        kind = torch.UntypedStorage if each is each.untyped() else getattr(torch, each._pickle_storage_type())
        return "storage", kind, key, "cpu", each.size()

    def counted(block: Any) -> int:
        nonlocal written
        write(block)
        written += len(block)
        return len(block)

    def record(name: str, size: int) -> Any:
        # torch.load maps a record only if it is aligned. The header has 30 bytes, this field 4 and ZIP64's 20.
        info = zipfile.ZipInfo(f"state/{name}")
        padding = -(written + len(info.filename) + 34 + 20 * bool(size >> 30)) % 64
        info.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
        return archive.open(info, "w", force_zip64=bool(size >> 30))

    state = {
        name: values.with_tensors(part.flat.skeleton, [StandIn(part=part, entry=each) for each in part.variant.tensors])
        for name, part in captured.items()
    }
    pickled = io.BytesIO()
    type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(persistent_id)})(pickled, 2).dump(state)
    stream: Any = SimpleNamespace(write=counted, flush=lambda: None)
    with zipfile.ZipFile(stream, "w") as archive:
        small = {"data.pkl": pickled.getvalue(), "byteorder": b"little", "version": b"3\n"}
        for name, content in (
            small | {f"data/{key}": tensors.as_buffer(each) for key, each in foreign.items()}
        ).items():
            with record(name, len(content)) as file:
                file.write(content)
        for key, (part, entry) in records.items():
            with record(f"data/{key}", entry.size) as file:
                for piece in entry.pieces:
                    places[piece] = WHOLE, written, len(content := part.buffer(piece))
                    file.write(content)
    return places
