"""A sum over all ranks that rounds in the same way however many ranks share its terms.

The terms are the leaves of one fixed binary tree. A rank adds up the subtrees that lie within its own terms. Each rank
then finishes the tree for one slice of the elements, and the slices are gathered: an all-reduce in a fixed order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

_ALIGNMENT = 16  # elements; vectorised kernels need aligned tensors


def rank_and_ranks() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def share_of(count: int, rank: int, ranks: int) -> range:
    """Consecutive terms, and as many as any other rank's, to within one. Rank 0 always has term 0."""
    return range(-(-count * rank // ranks), -(-count * (rank + 1) // ranks))


class _Accumulator(NamedTuple):
    flat: torch.Tensor
    views: list[torch.Tensor]


class TreeSum:
    """Adds `count` terms, each a list of tensors shaped as `like`, in fp32 or, if any of them is, in fp64."""

    def __init__(self, count: int, like: Sequence[torch.Tensor]) -> None:
        self._count, self._like = count, _describe(like)
        self._rank, self._ranks = rank_and_ranks()
        self._subtrees = [_subtrees(share_of(count, rank, self._ranks)) for rank in range(self._ranks)]
        self._dtype = torch.float64 if any(each.dtype == torch.float64 for each in like) else torch.float32
        self._device = like[0].device
        # With their strides, since a fused optimizer needs a gradient laid out as its parameter is.
        self._layouts = [(each.shape, torch.empty_like(each, device="meta").stride()) for each in like]
        *self._offsets, length = itertools.accumulate((_round_up(each.numel(), _ALIGNMENT) for each in like), initial=0)
        self._length = _round_up(length, _ALIGNMENT * self._ranks)
        self._stack: list[_Accumulator] = []  # kept from call to call

    def fits(self, like: Sequence[torch.Tensor]) -> bool:
        return _describe(like) == self._like

    def __call__(self, own_terms: Iterable[Sequence[torch.Tensor]]) -> list[torch.Tensor]:
        """The sum, in new tensors, on every rank. It takes this rank's terms one by one, and keeps none."""
        first = number = share_of(self._count, self._rank, self._ranks).start
        depth = 0
        for term in own_terms:
            term = [each if each.dtype == self._dtype else each.to(self._dtype) for each in term]
            if number % 2 and number > first:
                torch._foreach_add_(self._stack[depth - 1].views, term)
            else:
                if depth == len(self._stack):
                    flat = torch.zeros(self._length, dtype=self._dtype, device=self._device)
                    self._stack.append(_Accumulator(flat, self._views(flat)))
                torch._foreach_copy_(self._stack[depth].views, term)
                depth += 1
            del term  # before the next one is computed
            number, size = number + 1, 4
            while number % size == 0 and number - size >= first:  # a subtree of this size is complete
                depth, size = depth - 1, 2 * size
                self._stack[depth - 1].flat.add_(self._stack[depth].flat)
        return self._views(self._all_reduce([each.flat for each in self._stack[:depth]]))

    def _all_reduce(self, own_sums: list[torch.Tensor]) -> torch.Tensor:
        root = range(1 << (self._count - 1).bit_length())
        if self._ranks == 1:
            return self._finish(root, dict(zip(self._subtrees[0], own_sums))).clone()
        total = torch.empty(self._length, dtype=self._dtype, device=self._device)
        piece = self._length // self._ranks
        slices: dict[range, torch.Tensor] = {}
        exchanges: list[Any] = []
        # Each rank's first subtree, then the second of those that have one, and so on.
        for subtrees, own in itertools.zip_longest(itertools.zip_longest(*self._subtrees), own_sums):
            sent = total[:0] if own is None else own
            sizes = [piece if subtree else 0 for subtree in subtrees]
            received = total.new_empty(sum(sizes))
            exchanges.append(
                dist.all_to_all_single(received, sent, sizes, [sizes[self._rank]] * self._ranks, async_op=True)
            )
            slices.update(zip(filter(None, subtrees), received.split(piece)))
        for exchange in exchanges:
            exchange.wait()
        all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor  # PyTorch has renamed it
        all_gather(total, self._finish(root, slices))
        return total

    def _finish(self, tree: range, sums: dict[range, torch.Tensor]) -> torch.Tensor:
        if tree in sums:
            return sums[tree]
        left, right = tree[: len(tree) // 2], tree[len(tree) // 2 :]
        total = self._finish(left, sums)
        return total.add_(self._finish(right, sums)) if right.start < self._count else total

    def _views(self, flat: torch.Tensor) -> list[torch.Tensor]:
        return [flat.as_strided(*layout, offset) for layout, offset in zip(self._layouts, self._offsets)]


def _subtrees(terms: range) -> list[range]:
    """The fewest that cover the terms. A subtree's size is a power of two, and divides its start."""
    if not terms:
        return []
    size = 1
    while terms.start % (2 * size) == 0 and 2 * size <= len(terms):
        size *= 2
    return [terms[:size], *_subtrees(terms[size:])]


def _describe(tensors: Sequence[torch.Tensor]) -> list[object]:
    return [(each.shape, each.stride(), each.dtype) for each in tensors]


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
