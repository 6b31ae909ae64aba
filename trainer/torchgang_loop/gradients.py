"""Gradients that have been accumulated and not yet used, as a part of the state."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from torchgang_runtime.contract import SettingsError

from .parts import parameters_of
from .values import local_part


class Gradients:
    """Those that an optimizer has used are left out: most loops keep them until the next zero_grad."""

    def __init__(self, parts: Mapping[str, Any], *, are_sharded: bool) -> None:
        # Optimizers first, so that a model answers only for the parameters that none of them has.
        self._parts = dict(sorted(parts.items(), key=lambda item: not isinstance(item[1], torch.optim.Optimizer)))
        self._are_sharded = are_sharded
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
            if name not in self._last_steps or not self._last_steps[name].has_used_the_gradients():
                for place, parameter in enumerate(parameters):
                    if parameter.grad is not None and id(parameter) not in seen:
                        pending.setdefault(name, {})[place] = local_part(parameter.grad)
            seen.update(map(id, parameters))
        return pending

    def load_state_dict(self, state: Mapping[str, Mapping[int, torch.Tensor]]) -> None:
        for name, gradients in state.items():
            parameters = parameters_of(self._parts[name])
            for place, gradient in gradients.items():
                parameter = parameters[place]
                if hasattr(parameter, "to_local"):
                    parameter.grad = torch.zeros_like(parameter)
                    local_part(parameter.grad).copy_(gradient)
                else:
                    # DDP wants the parameter's strides.
                    parameter.grad = (
                        gradient.to(parameter.device)
                        if gradient.is_sparse
                        else torch.empty_like(parameter, dtype=gradient.dtype).copy_(gradient)
                    )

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
