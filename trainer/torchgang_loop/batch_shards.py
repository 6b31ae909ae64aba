"""Data-parallel gradients that have the same bits on any number of ranks. docs/same-bits.md shows how."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from torchgang_checkpoint.parts import is_sharded
from torchgang_runtime.contract import SettingsError

from .exact import derive_seed, seed_generators, use_exact_kernels
from .order import Order
from .tree_sum import TreeSum, rank_and_ranks, share_of

_STATISTICS = ("running_mean", "running_var")  # of BatchNorm, InstanceNorm and their imitations
_NO_DDP = "BatchShards sums the gradients in DistributedDataParallel's place. Do not wrap the model."


class BatchShards:
    """Takes DDP's place. Cuts each global batch into `count` shards, which any rank computes to the same bits.

    Create it on every rank, after the process group and with the model on its device. `size` is the data set's,
    `batch_size` is global, and `device` is where indices are wanted. A model on the CPU computes with `threads`
    threads, since their number changes the rounding.
    """

    def __init__(
        self,
        model: nn.Module,
        count: int,
        *,
        size: int,
        batch_size: int,
        seed: int = 0,
        threads: int = 1,
        device: torch.device | str = "cpu",
    ) -> None:
        self._rank, ranks = rank_and_ranks()
        self._order = Order(size, batch_size, seed=seed, rank=0, ranks=1, device=device)
        if type(count) is not int or not 1 <= count <= batch_size:
            raise SettingsError(
                f"shards is {count!r}, and must be a whole number from 1 to the batch_size, {batch_size}."
            )
        _refuse_unsupported(model)
        self._model, self._count, self._seed, self._threads = model, count, seed, threads
        self._batch_size, self._device = batch_size, next(model.parameters()).device
        self._own = share_of(count, self._rank, ranks)
        self._first_sample = share_of(batch_size, self._own.start, count).start
        self.sizes = [len(share_of(batch_size, shard, count)) for shard in self._own]  # of this rank's shards
        self.steps_per_epoch = self._order.steps_per_epoch
        self._sum: TreeSum | None = None
        self._checked = False
        if self._rank == 0:
            self._warn(ranks)
        use_exact_kernels(print)
        self._fix_threads()
        for tensor in [*model.parameters(), *_Buffers(model).tensors]:
            _copy_from_rank_0([tensor.detach()])

    def indices(self, step: int) -> torch.Tensor:
        """This rank's samples, shard after shard. The global batches are those of `Loop.order` with this seed."""
        return self._order.indices(step)[self._first_sample : self._first_sample + sum(self.sizes)]

    def split(self, samples: torch.Tensor) -> list[torch.Tensor]:
        """Cut what is indexed as `indices(step)` into shards. They are copies: kernels are chosen by alignment too."""
        return [each.clone() for each in samples.split(self.sizes)]

    def backward(
        self,
        step: int,
        mean_loss: Callable[[Any], torch.Tensor],
        batches: Iterable[Any] | None = None,
        *,
        scaler: torch.amp.GradScaler | None = None,
    ) -> torch.Tensor:
        """Add the gradient of the global batch's mean loss to each `.grad`, and return that loss. For every rank.

        `mean_loss` is given each shard's indices, or each of `batches`, which the caller has loaded from those.
        """
        self._fix_threads()  # a Loop restores the threads that its checkpoint names
        batches = list(self.split(self.indices(step)) if batches is None else batches)
        if len(batches) != len(self._own):
            raise SettingsError(
                f"rank {self._rank} has {len(self._own)} shards, and was given {len(batches)} batches. "
                "Load one batch for each of split(indices(step))."
            )
        parameters = [each for each in self._model.parameters() if each.requires_grad]
        earlier, buffers = _take_gradients(parameters), _Buffers(self._model)
        one, all_used = torch.ones((), device=self._device), torch.ones(len(parameters), device=self._device)
        # Also on an idle rank: a scaler that has scaled nothing refuses to step.
        scale = scaler.scale(one) if scaler else one
        unused = set(range(len(parameters)))

        def terms() -> Iterator[list[torch.Tensor]]:
            for shard, size, batch in zip(self._own, self.sizes, batches):
                seed_generators(derive_seed("shard", self._seed, step, shard))
                loss = (mean_loss(batch) if self._checked else self._check(mean_loss, batch)) * (
                    size / self._batch_size
                )
                (loss * scale).backward()
                yield [loss.detach().reshape(()), *gradients(), *buffers.undo(keep=shard == 0)]

        def gradients() -> list[torch.Tensor]:
            """First, which parameters have one."""
            found = _take_gradients(parameters)
            unused.difference_update([number for number in unused if found[number] is not None])
            present = [each for each in found if each is not None]
            if any(each.is_sparse for each in present):
                raise SettingsError("BatchShards cannot sum sparse gradients. Set sparse=False in the embedding.")
            if len(present) == len(found):
                return [all_used, *present]
            used = torch.tensor([float(each is not None) for each in found]).to(self._device, non_blocking=True)
            return [used, *(torch.zeros_like(own) if each is None else each for own, each in zip(parameters, found))]

        like = [one, all_used, *parameters, *buffers.statistics]
        if self._sum is None or not self._sum.fits(like):  # a layer can be frozen in mid-run
            self._sum = TreeSum(self._count, like)
        total_loss, uses, *sums = self._sum(terms())

        # Reading waits for the GPU, so a rank does it only to ask about a parameter that its own shards left out.
        used_anywhere = uses.tolist() if unused else [True] * len(parameters)
        for parameter, before, total, used in zip(parameters, earlier, sums, used_anywhere):
            if not used:
                parameter.grad = before
            else:
                parameter.grad = total.to(parameter.dtype) if before is None else before.add_(total)
        buffers.update(sums[len(parameters) :], self._count)
        seed_generators(derive_seed("after the shards", self._seed, step))
        return total_loss.clone()

    def _warn(self, ranks: int) -> None:
        def warn(message: str) -> None:
            print(f"warning: {message}", file=sys.stderr, flush=True)

        if ranks > self._count:
            warn(f"{self._count} shards leave {ranks - self._count} of the {ranks} ranks idle.")
        if self._device.type == "cpu" and (threads := torch.get_num_threads()) > self._threads:
            warn(f"with shards, a rank uses {self._threads} of its {threads} threads. Start more ranks on each node.")
        if any(hasattr(module, "_orig_mod") for module in self._model.modules()):
            warn("torch.compile may choose other kernels in each process, so the bits may depend on the ranks.")

    def _fix_threads(self) -> None:
        if self._device.type == "cpu" and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)

    def _check(self, mean_loss: Callable[[Any], torch.Tensor], batch: Any) -> torch.Tensor:
        """The first shard's loss, which shows the mistakes that the model alone does not."""

        def refuse_wrapper(*_: object) -> None:
            if getattr(DistributedDataParallel, "_active_ddp_module", None) is not None:
                raise SettingsError(_NO_DDP)

        with self._model.register_forward_pre_hook(refuse_wrapper):
            loss = mean_loss(batch)
        known = set(self._model.parameters())
        if foreign := [each for each in _parameters_behind(loss) if each not in known]:
            raise SettingsError(
                f"the loss depends on a parameter of shape {tuple(foreign[0].shape)} that is not in the model given to "
                "BatchShards, so each rank would have its own gradient. Give it all trained modules in a ModuleList."
            )
        self._checked = True
        return loss


class _Buffers:
    """Lets each shard of one step start from the same buffers.

    Running statistics then move by the mean of the shards' changes: one shard's are too noisy. Any other buffer takes
    shard 0's value, as under DDP it takes rank 0's. Buffers that no checkpoint holds are caches, and are left alone.
    """

    def __init__(self, model: nn.Module) -> None:
        self._places: list[tuple[nn.Module, str, Any, Any]] = [
            (module, name, buffer, None if buffer is None else buffer.detach())
            for module in model.modules()
            for name, buffer in module._buffers.items()
            if name not in module._non_persistent_buffers_set
        ]
        present = [(name in _STATISTICS, view) for _, name, _, view in self._places if view is not None]
        self.statistics = [buffer for is_statistic, buffer in present if is_statistic]
        self._others = [buffer for is_statistic, buffer in present if not is_statistic]
        self.tensors = self.statistics + self._others
        self._before = [torch.empty_like(each) for each in self.tensors]
        _copy(self._before, self.tensors)
        self._of_shard_0: list[torch.Tensor] = []

    def undo(self, *, keep: bool) -> Sequence[torch.Tensor]:
        """Take back what a shard has done, and return its changes to the statistics."""
        assigned = []
        for module, name, original, view in self._places:
            now = module._buffers[name]
            if (now is None) != (view is None) or (now is not None and now.shape != view.shape):
                raise SettingsError(
                    f"the buffer {name} of {type(module).__name__} changes its shape in training, which BatchShards "
                    "cannot follow. If it is a cache, register it with persistent=False."
                )
            if now is not None and now.data_ptr() != view.data_ptr():  # assigned, not changed in place
                assigned.append((view, now.detach().clone()))
                original.data = view
            module._buffers[name] = original
        for view, value in assigned:
            view.copy_(value)
        count = len(self.statistics)
        changes = torch._foreach_sub(self.statistics, self._before[:count]) if count else ()
        if keep:
            self._of_shard_0 = [each.clone() for each in self._others]
        _copy(self.tensors, self._before)
        return changes

    def update(self, summed_changes: list[torch.Tensor], shards: int) -> None:
        if count := len(self.statistics):
            torch._foreach_div_(summed_changes, shards)
            torch._foreach_add_(self._before[:count], summed_changes)
            _copy(self.statistics, self._before[:count])
        _copy(self._others, self._of_shard_0)
        _copy_from_rank_0(self._others)


def _refuse_unsupported(model: nn.Module) -> None:
    modules, parameters = list(model.modules()), list(model.parameters())
    if any(isinstance(each, DistributedDataParallel) for each in modules):
        raise SettingsError(_NO_DDP)
    if is_sharded(model):
        raise SettingsError("BatchShards needs the whole model on every rank, so it cannot be used with FSDP.")
    if any(isinstance(each, nn.SyncBatchNorm) for each in modules):
        raise SettingsError(
            "SyncBatchNorm's statistics depend on the number of ranks. With BatchShards, use BatchNorm."
        )
    if any(nn.parameter.is_lazy(each) for each in (*parameters, *model.buffers())):
        raise SettingsError("the model has lazy layers. Run it once before you create BatchShards.")
    if any(each.is_complex() for each in parameters):
        raise SettingsError("BatchShards cannot sum complex gradients. Keep such a parameter as its view_as_real.")
    if len(devices := {str(each.device) for each in parameters}) != 1:
        raise SettingsError(f"BatchShards needs parameters on one device, and the model has them on {sorted(devices)}.")


def _parameters_behind(loss: torch.Tensor) -> Iterator[nn.Parameter]:
    waiting: list[Any] = [loss.grad_fn]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting.extend(following for following, _ in node.next_functions)
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf


def _take_gradients(parameters: Sequence[nn.Parameter]) -> list[torch.Tensor | None]:
    gradients = [each.grad for each in parameters]
    for each in parameters:
        each.grad = None
    return gradients


def _copy(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """With one kernel for each dtype."""
    groups: dict[torch.dtype, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    for target, source in zip(targets, sources):
        group = groups.setdefault(target.dtype, ([], []))
        group[0].append(target)
        group[1].append(source)
    for group in groups.values():
        torch._foreach_copy_(*group)


def _copy_from_rank_0(tensors: Sequence[torch.Tensor]) -> None:
    """As bytes, which every backend can send, and in one broadcast."""
    if not tensors or rank_and_ranks()[1] == 1:
        return
    tensors = sorted(tensors, key=lambda each: -each.element_size())  # so that each is aligned
    packed = torch.cat([each.contiguous().view(-1).view(torch.uint8) for each in tensors])
    dist.broadcast(packed, 0)
    pieces = packed.split([each.nbytes for each in tensors])
    _copy(tensors, [piece.view(each.dtype).view(each.shape) for piece, each in zip(pieces, tensors)])
