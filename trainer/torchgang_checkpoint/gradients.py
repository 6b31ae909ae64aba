"""Gradients that have been accumulated and not yet used, as a part of the state."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torchgang_runtime.contract import SettingsError

from .parts import parameters_of
from .values import local_part

_IN_BUCKETS = " in buckets"


class Gradients:
    """Those that an optimizer has used are left out: most loops keep them until the next zero_grad."""

    def __init__(self, parts: Mapping[str, Any], *, are_sharded: bool) -> None:
        # Optimizers first, so that a model answers only for the parameters that none of them has.
        self._parts = dict(sorted(parts.items(), key=lambda item: not isinstance(item[1], torch.optim.Optimizer)))
        self._are_sharded = are_sharded
        # DDP rounds the mean in another way for a gradient that is in its bucket already, so it must go back there.
        self.bucket_views: dict[int, torch.Tensor] = {}
        self._last_steps = {
            name: _LastStep(part)
            for name, part in parts.items()
            if isinstance(part, torch.optim.Optimizer) and hasattr(part, "_optimizer_step_post_hooks")
        }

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
                    pending.setdefault(name, {})[place] = local_part(parameter.grad)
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
        if self._are_sharded:
            raise SettingsError(
                "the checkpoint holds sharded gradients from the middle of an accumulation, which fit only the number "
                "of ranks that saved it. Resume on that number, or accumulate within one step of the loop."
            )
        states = list(states)
        mean: dict[str, dict[int, torch.Tensor]] = {}
        for state in states:
            for name, gradients in state.items():
                for place, gradient in gradients.items():
                    sums = mean.setdefault(name, {})
                    sums[place] = gradient / len(states) + sums[place] if place in sums else gradient / len(states)
        return mean


def _laid_out_as(parameter: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
    if gradient.is_sparse:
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
        optimizer.register_step_post_hook(self._note)

    def has_used_the_gradients(self) -> bool:
        gradient = self._first_gradient()
        return gradient is None or (
            self._noted is not None and self._noted[0]() is gradient and self._noted[1] == gradient._version
        )

    def _note(self, *_: object) -> None:
        gradient = self._first_gradient()
        self._noted = None if gradient is None else (weakref.ref(gradient), gradient._version)

    def _first_gradient(self) -> torch.Tensor | None:
        groups = getattr(self._optimizer(), "param_groups", ())
        return next((each.grad for group in groups for each in group["params"] if each.grad is not None), None)
