"""Gradients that have been accumulated and not yet used, as a part of the state."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from .parts import inner_optimizer, is_a, is_flat, parameters_of
from .tensors import is_dtensor, local_part
from .values import Keys

_IN_BUCKETS = " in buckets"


class Gradients:
    """Those that an optimizer has used are left out, once the script has been seen to discard them."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        # Optimizers first, so that a model answers only for the parameters that none of them has.
        self._parts = dict(sorted(parts.items(), key=lambda item: not isinstance(item[1], torch.optim.Optimizer)))
        self._modules = [each for part in parts.values() if isinstance(part, nn.Module) for each in part.modules()]
        self.fits_any_size = not any(map(is_flat, parts.values()))
        # DDP rounds the mean in another way for a gradient that is in its bucket already, so it must go back there.
        self.bucket_views: dict[int, torch.Tensor] = {}
        optimizers = {name: inner_optimizer(part) for name, part in parts.items()}
        self._last_steps = {
            name: _LastStep(each)
            for name, each in optimizers.items()
            if each and hasattr(each, "_optimizer_step_post_hooks")
        }

    @property
    def updates(self) -> int:
        return sum(each.count for each in self._last_steps.values())

    def can_be_saved(self) -> bool:
        """Not in the middle of an accumulation whose sums or count a library keeps to itself."""
        accelerate = sys.modules.get("accelerate.state")
        if accelerate and not accelerate.GradientState._shared_state.get("sync_gradients", True):
            return False
        gradients = (
            each.grad for part in self._parts.values() for each in parameters_of(part) if is_dtensor(each.grad)
        )
        is_partial = any(each.is_partial() for gradient in gradients for each in gradient.placements)  # type: ignore[union-attr]
        return not is_partial and not any(map(_holds_whole_gradients, self._modules))

    def like(self, _: object) -> dict[Keys, torch.Tensor]:
        return {(name, at): each for name, part in self._parts.items() for at, each in enumerate(parameters_of(part))}

    def state_dict(self) -> dict[str, dict[int, torch.Tensor]]:
        pending: dict[str, dict[int, torch.Tensor]] = {}
        seen: set[int] = set()
        for name, part in self._parts.items():
            parameters = parameters_of(part)
            are_used = name in self._last_steps and self._last_steps[name].has_used_the_gradients()
            for place, parameter in enumerate(parameters):
                if parameter.grad is None or id(parameter) in seen:
                    continue
                view = self.bucket_views.get(id(parameter))
                if view is not None and view.data_ptr() == parameter.grad.data_ptr():
                    pending.setdefault(name + _IN_BUCKETS, {})[place] = torch.empty(0)
                if not are_used:
                    pending.setdefault(name, {})[place] = parameter.grad
            seen.update(map(id, parameters))
        return pending

    def load_state_dict(self, state: Mapping[str, Mapping[int, torch.Tensor]]) -> None:
        for name, part in self._parts.items():
            gradients, in_buckets = state.get(name, {}), state.get(name + _IN_BUCKETS, {})
            for place, parameter in enumerate(parameters_of(part)):
                gradient = gradients.get(place)
                if place in in_buckets and (view := self.bucket_views.get(id(parameter))) is not None:
                    parameter.grad = view.zero_() if gradient is None else view.copy_(gradient)
                elif gradient is not None:
                    parameter.grad = _laid_out_as(parameter, gradient)

    def merge_ranks(
        self, states: Iterable[Mapping[str, Mapping[int, torch.Tensor]]]
    ) -> dict[str, dict[int, torch.Tensor]]:
        """For a run of another size: the mean over the ranks, which is what DDP would have made of them."""
        sums: dict[str, dict[int, torch.Tensor]] = {}
        count = 0
        for state in states:
            count += 1
            for name, place, gradient in ((name, *each) for name, own in state.items() for each in own.items()):
                own = sums.setdefault(name, {})
                own[place] = own[place] + gradient if place in own else gradient
        return {name: {place: each / count for place, each in own.items()} for name, own in sums.items()}


def _holds_whole_gradients(module: Any) -> bool:
    if is_a(module, "torch.distributed.fsdp", "FullyShardedDataParallel"):
        flat = module._flat_param
        return flat is not None and flat.grad is not None and flat.grad.shape != flat._sharded_size
    if not is_a(module, "torch.distributed.fsdp", "FSDPModule"):
        return False
    # After set_requires_gradient_sync(False). Older releases of PyTorch have at most one group.
    groups = getattr(state := module._get_fsdp_state(), "_fsdp_param_groups", ()) or [state._fsdp_param_group]
    return any(
        each.unsharded_accumulated_grad is not None
        or (hasattr(each, "_unsharded_param") and each._unsharded_param.grad is not None)
        for group in filter(None, groups)
        for each in group.fsdp_params
    )


def _laid_out_as(parameter: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    if gradient.is_sparse or is_dtensor(gradient):
        return gradient.to(parameter.device)
    # DDP wants the parameter's strides, and FSDP its placement.
    result = torch.empty_like(parameter, dtype=gradient.dtype)
    local_part(result).copy_(gradient)
    return result


class _LastStep:
    """Remembers one gradient at each optimizer.step(). A later backward pass replaces or changes it."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._noted: tuple[weakref.ref[torch.Tensor], int] | None = None
        self._optimizer = weakref.ref(optimizer)
        self._are_discarded: bool | None = None
        self.count = 0
        optimizer.register_step_post_hook(self._note)

    def has_used_the_gradients(self) -> bool:
        gradient = self._first_gradient()
        if gradient is None or not (self._are_discarded and self._noted):
            return gradient is None
        return self._noted[0]() is gradient and self._noted[1] == gradient._version

    def _note(self, *_: object) -> None:
        gradient, self.count = self._first_gradient(), self.count + 1
        if self._noted and self._are_discarded is not False:
            self._are_discarded = self._noted[0]() is not gradient
        self._noted = None if gradient is None else (weakref.ref(gradient), gradient._version)

    def _first_gradient(self) -> torch.Tensor | None:
        groups = getattr(self._optimizer(), "param_groups", ())
        return next((each.grad for group in groups for each in group["params"] if each.grad is not None), None)
