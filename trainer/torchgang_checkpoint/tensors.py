"""A tensor's bytes on this rank, their digest, and where they lie in a sharded tensor."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import warnings
from typing import Any

import torch

Shape = tuple[int, ...]
PIECE_BYTES = 1 << 25
SMALL_BYTES = 1 << 16
_ROW = 1021  # words of eight bytes. It is odd, so that no change of all their top bits cancels out


# FSDP1 hands these out, and then objects to each look at their shape.
warnings.filterwarnings("ignore", "Please use DTensor instead", FutureWarning, "torchgang_checkpoint")


def is_dtensor(value: object) -> bool:
    return isinstance(value, torch.Tensor) and hasattr(value, "device_mesh")


def is_shard(value: object) -> bool:
    """A DTensor, or a ShardedTensor of FSDP1."""
    return is_dtensor(value) or (isinstance(value, torch.Tensor) and hasattr(value, "local_shards"))


def is_plain(value: object) -> bool:
    """Whether this rank's part of it is only numbers in memory."""
    local = local_part(value) if isinstance(value, torch.Tensor) else None
    is_strided = type(local) is torch.Tensor and local.layout == torch.strided
    return local is not None and is_strided and not (local.is_quantized or local.is_meta or local.is_nested)


def local_part(tensor: Any) -> torch.Tensor:
    if hasattr(tensor, "local_shards"):
        own = tensor.local_shards()
        tensor = own[0].tensor if own else torch.empty([0] * len(tensor.shape), dtype=tensor.dtype, device="cpu")
    local: Any = (tensor._local_tensor if is_dtensor(tensor) else tensor).detach()
    # Such as torchao's weights, which are cast on their way to the other ranks.
    inner = (
        [getattr(local, name) for name in local.__tensor_flatten__()[0]]
        if is_dtensor(tensor) and hasattr(local, "__tensor_flatten__")
        else []
    )
    is_wrapper = len(inner) == 1 and (inner[0].shape, inner[0].dtype) == (local.shape, local.dtype)
    return inner[0] if is_wrapper else local  # type: ignore[no-any-return]


def offsets_of(tensor: Any) -> Shape:
    if is_dtensor(tensor):
        return _offsets(tensor.shape, tensor.device_mesh, tensor.placements)
    own = tensor.local_shards() if is_shard(tensor) else ()
    return tuple(own[0].metadata.shard_offsets) if own else (0,) * len(tensor.shape)


@functools.cache
def _offsets(*layout: Any) -> Shape:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return tuple(map(int, compute_local_shape_and_global_offset(*layout)[1]))


def is_dense(tensor: torch.Tensor) -> bool:
    """Its numbers lie side by side in memory, in any order of the dimensions."""
    if tensor.is_conj() or tensor.is_neg():
        return False
    return tensor.is_contiguous() or tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()


def dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if is_dense(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def pieces_of(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Views of a dense tensor's bytes."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).split(PIECE_BYTES) if tensor.numel() else ()


def as_buffer(piece: torch.Tensor) -> Any:
    """For a piece on the CPU. It is no copy, and keeps the piece alive."""
    buffer: Any = (ctypes.c_char * len(piece)).from_address(piece.data_ptr())
    buffer.owner = piece
    return buffer


def digest(piece: torch.Tensor) -> str:
    """Equal for equal bytes. A large piece is summed by rows and columns where it is, at the speed of its memory."""
    size, rows = len(piece), len(piece) // (8 * _ROW)
    if size > SMALL_BYTES:
        piece = piece.clone() if piece.storage_offset() % 8 else piece
        matrix = piece[: rows * 8 * _ROW].view(torch.int64).view(rows, _ROW)
        blocks = matrix.split(256) if piece.device.type == "cpu" else [matrix]  # so that the cache has the second pass
        by_rows, by_columns = zip(*((block.sum(1), block.sum(0)) for block in blocks))
        sums = torch.cat([*by_rows, torch.stack(by_columns).sum(0)])
        piece = torch.cat([sums.view(torch.uint8), piece[rows * 8 * _ROW :]])
    return hashlib.blake2b(as_buffer(piece.cpu()), digest_size=10, salt=b"%d" % size).hexdigest()
