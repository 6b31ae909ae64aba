"""What would make a resume inexact, as far as it can be seen after a step."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterable, Iterator, Mapping
from types import GeneratorType
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import BatchSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchgang_checkpoint.parts import inner_optimizer, is_a, parameters_of
from torchgang_checkpoint.tensors import is_dtensor

_COUNTERS = (enumerate, itertools.islice, zip)
_NOT_EXACT = "so a resume will not be exact"


def mistakes(objects: Mapping[str, Any], first_seed: int | None, *, counts_from_step: bool) -> Iterator[str]:
    """`first_seed` is that step's, in a loop that should read no DataLoader. The script must be asking for the next."""
    kinds = (LRScheduler, torch.optim.Optimizer, torch.amp.GradScaler, AveragedModel, *_COUNTERS, _BaseDataLoaderIter)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    held = list(_within(objects.values(), 3))
    modules = [each for part in held if isinstance(part, torch.nn.Module) for each in part.modules()]
    saved = set(map(id, held + modules))
    trained = {id(each) for part in objects.values() for each in parameters_of(part)}
    weights = {id(each) for part in held if not inner_optimizer(part) for each in parameters_of(part)}
    # Such a model shows other parameters while they are gathered, as after an evaluation.
    has_fsdp = any(is_a(each, "torch.distributed.fsdp", "FSDPModule") for each in modules)
    for name, optimizer in ((name, each) for name, each in objects.items() if inner_optimizer(each)):
        if any(id(each) not in weights and not (has_fsdp and is_dtensor(each)) for each in parameters_of(optimizer)):
            yield f"{name} trains parameters that are not in the Loop's state, {_NOT_EXACT}. Add their model."
    for each in (each for each in found if id(each) not in saved):
        is_ours = not trained.isdisjoint(map(id, parameters_of(getattr(each, "optimizer", each))))
        is_wrapper = isinstance(each, torch.optim.Optimizer) and id(getattr(each, "optimizer", each)) in saved
        if _has_state(each) and (
            isinstance(each, (AveragedModel, torch.amp.GradScaler)) or (is_ours and not is_wrapper)
        ):
            yield f"a {type(each).__name__} is not in the Loop's state, {_NOT_EXACT}. Add it."
    counters = (each for each in found if type(each) in _COUNTERS[counts_from_step:] and _is_asking(each))
    for name in {type(each).__name__ for each in counters}:
        yield (
            f"{name} counts from 0 again after a resume. If that decides anything, such as when the optimizer steps "
            "or the loop ends, the resume is not exact: use loop.step and break instead."
        )
    if first_seed is not None and any(
        _is_read(each, first_seed) for each in found if isinstance(each, _BaseDataLoaderIter)
    ):
        yield (
            f"a DataLoader is read beside loop.steps, {_NOT_EXACT} if it feeds the training. Write "
            "`for batch in loop.batches(loader, epochs=N)`."
        )


def _has_state(part: Any) -> bool:
    """Or will have, after the first update."""
    if not isinstance(part, torch.optim.Optimizer):
        return isinstance(part, (LRScheduler, AveragedModel)) or getattr(part, "_scale", None) is not None
    return any(part.state.values()) or any(each.get(key) for each in part.param_groups for key in ("betas", "momentum"))


def _is_asking(counter: object) -> bool:
    """Whether it holds a generator that is handing on the script's request for the next step."""
    held = (item for each in gc.get_referents(counter) for item in (each if type(each) is tuple else [each]))
    return any(
        type(each) is GeneratorType and each.gi_running and each.gi_code.co_filename != __file__ for each in held
    )


def _is_read(reading: Any, first_seed: int) -> bool:
    """One kind begins at its first batch wherever a resume falls. The other was started within the first step, and has
    drawn a number there that the step of an undisturbed run does not."""
    draw = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=torch.Generator().manual_seed(first_seed))
    is_plain = isinstance(reading._index_sampler, BatchSampler) and not hasattr(reading, "state_dict")
    return bool(reading._base_seed == draw.item() or (is_plain and reading._num_yielded))


def _within(values: Iterable[Any], depth: int) -> Iterator[Any]:
    """With what they hold, such as the schedulers of a SequentialLR."""
    for each in values:
        yield each
        own = each.values() if isinstance(each, dict) else each if isinstance(each, (list, tuple)) else ()
        # A scheduler refers to its optimizer, and does not save it.
        if depth and not isinstance(each, (torch.nn.Module, torch.Tensor)):
            held = [
                item
                for name, item in getattr(each, "__dict__", {}).items()
                if not (isinstance(each, LRScheduler) and name == "optimizer")
                and not (isinstance(each, torch.optim.Optimizer) and name == "param_groups")
            ]
            yield from _within([*own, *held][:64], depth - 1)
