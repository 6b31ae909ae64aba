"""Gives each kind of object in a Loop's state the same two methods, state_dict and load_state_dict."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Iterable, MutableMapping, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from torchgang_runtime.contract import SettingsError

from .tensors import is_dtensor, local_part
from .values import Keys


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def adapt(name: str, part: Any, models: Sequence[nn.Module]) -> Stateful:
    if is_a(part, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
        return Zero(name, part)
    if flat := [model for model in models if is_flat(model) and _shares_parameters(model, part)]:
        from .flat_shards import FlatModel, FlatOptimizer

        if isinstance(part, (nn.Module, torch.optim.Optimizer)):
            return FlatModel(part) if isinstance(part, nn.Module) else FlatOptimizer(flat, part)
    if isinstance(part, torch.optim.Optimizer):
        return ExactTypes(part)
    if _is_stateful(part):
        return part  # type: ignore[no-any-return]
    if generator_methods(part) or isinstance(part, (MutableMapping, list, deque, set, torch.Tensor)) or _is_array(part):
        return InPlace(name, part, models)
    raise SettingsError(
        f"the state's {name!r} is of type {type(part).__name__}, which cannot be restored in place. "
        "Put it in a dict and read it from there, or give it state_dict and load_state_dict."
    )


def unwrap(part: Any) -> Any:
    """Leave DDP and torch.compile out of the keys, so that a checkpoint loads with or without them."""
    while isinstance(part, nn.Module):
        inner = (
            part.module if isinstance(part, nn.parallel.DistributedDataParallel) else getattr(part, "_orig_mod", None)
        )
        if inner is None:
            break
        part = inner
    return part


def inner_optimizer(part: Any) -> torch.optim.Optimizer | None:
    """Without the wrappers of Accelerate and Fabric."""
    while isinstance(part, torch.optim.Optimizer) and isinstance(getattr(part, "optimizer", 0), torch.optim.Optimizer):
        part = part.optimizer  # type: ignore[attr-defined]
    return part if isinstance(part, torch.optim.Optimizer) else None


def is_sharded(part: object) -> bool:
    return is_flat(part) or (isinstance(part, nn.Module) and any(map(is_dtensor, part.parameters())))


def is_flat(part: object) -> bool:
    """Whether FSDP1 has flattened some of its parameters."""
    modules = part.modules() if isinstance(part, nn.Module) else ()
    return any(is_a(each, "torch.distributed.fsdp", "FullyShardedDataParallel") for each in modules)


def _shares_parameters(one: object, other: object) -> bool:
    return not set(map(id, parameters_of(one))).isdisjoint(map(id, parameters_of(other)))


def parameters_of(part: object) -> list[torch.Tensor]:
    if isinstance(part, torch.optim.Optimizer):
        return [parameter for group in part.param_groups for parameter in group["params"]]
    if isinstance(part, torch.Tensor):
        return [part] if part.is_leaf else []
    return list(part.parameters()) if isinstance(part, nn.Module) else []


def is_generator(value: object) -> bool:
    return generator_methods(value) is not None


class ExactTypes:
    """An optimizer. Its own load_state_dict rounds all of a parameter's state to that parameter's type."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)
        for key, parameter in self._parameters(state).items():
            loaded = self._optimizer.state.get(parameter, {})
            for name, saved in state["state"].get(key, {}).items():
                if (
                    name != "step"
                    and torch.is_tensor(saved)
                    and getattr(loaded.get(name), "dtype", saved.dtype) != saved.dtype
                ):
                    loaded[name] = saved.to(loaded[name].device)

    def like(self, state: dict[str, Any]) -> dict[Keys, torch.Tensor]:
        """By the beginning of their paths, what the state's tensors are sharded as."""
        return {("state", key): parameter for key, parameter in self._parameters(state).items()}

    def _parameters(self, state: dict[str, Any]) -> dict[Any, torch.Tensor]:
        keys = (key for group in state.get("param_groups", ()) for key in group["params"])
        return dict(zip(keys, parameters_of(self._optimizer))) if "state" in state else {}


class Zero:
    """A ZeroRedundancyOptimizer. Its own state_dict would first send every rank's share to one of them."""

    def __init__(self, name: str, optimizer: Any) -> None:
        if not isinstance(getattr(optimizer, "optim", None), torch.optim.Optimizer):
            raise SettingsError(f"the state of {name!r} is out of reach. Create it without overlap_with_ddp.")
        self._optimizer = optimizer

    def state_dict(self) -> dict[str, Any]:
        places = self._places()
        return {
            "state": {places[local]: state for local, state in self._optimizer.optim.state_dict()["state"].items()},
            "param_groups": [
                {key: value for key, value in group.items() if key != "params"}
                for group in self._optimizer.param_groups
            ],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own = {local: state["state"][place] for local, place in enumerate(self._places()) if place in state["state"]}
        ExactTypes(self._optimizer.optim).load_state_dict({**self._optimizer.optim.state_dict(), "state": own})
        for group, saved in zip(self._optimizer.param_groups, state["param_groups"]):
            group.update(saved)

    def merge_ranks(self, states: Iterable[dict[str, Any]]) -> dict[str, Any]:
        """What this rank of a run of another size can load."""
        places, own = set(self._places()), dict[int, Any]()
        for state in states:
            own |= {key: value for key, value in state["state"].items() if key in places}
        return {**state, "state": own}

    def _places(self) -> list[int]:
        """Where each of this rank's parameters stands among all."""
        places = {id(parameter): place for place, parameter in enumerate(parameters_of(self._optimizer))}
        return [places[id(parameter)] for parameter in parameters_of(self._optimizer.optim)]


class InPlace:
    """A dict, list, tensor or random generator. The script keeps its reference, so the object itself is filled."""

    def __init__(self, name: str, value: Any, models: Sequence[nn.Module]) -> None:
        self._name, self._value, self._models = name, value, models
        self._taken: set[int] = set()

    def state_dict(self) -> Any:
        return _capture(self._value)

    def load_state_dict(self, state: Any) -> None:
        self._taken = {_address(each) for model in self._models for each in (*model.parameters(), *model.buffers())}
        if self._fill(self._value, state) is not self._value:
            raise SettingsError(
                f"the state's {self._name!r} has another type or shape in the checkpoint, so it cannot be restored "
                "in place. Put it in a dict and read it from there."
            )

    def _fill(self, present: Any, saved: Any) -> Any:
        """`present` with the saved content where it can take it, and otherwise a new object."""
        if _is_stateful(present):
            unwrap(present).load_state_dict(saved)
        elif methods := generator_methods(present):
            methods[1](saved)
        elif isinstance(present, torch.Tensor) and isinstance(saved, torch.Tensor):
            return self._fill_tensor(present, saved)
        elif _is_array(present) and _is_array(saved) and (present.shape, present.dtype) == (saved.shape, saved.dtype):
            present[...] = saved
        elif isinstance(saved, dict):
            present = present if isinstance(present, MutableMapping) else {}
            new = getattr(present, "default_factory", None) or (lambda: None)
            filled = {key: self._fill(present[key] if key in present else new(), saved[key]) for key in saved}
            present.clear()
            for key, item in filled.items():
                present[key] = item
        elif type(saved) in (list, tuple):
            before = list(present) if isinstance(present, (list, tuple, deque)) else []
            items = [self._fill(*pair) for pair in zip(before + [None] * len(saved), saved)]
            if isinstance(saved, tuple) or not isinstance(present, (list, deque)):
                return type(saved)(items)
            present.clear()
            present.extend(items)
        elif isinstance(present, set) and isinstance(saved, set):
            present.clear()
            present.update(saved)
        else:
            return saved
        return present

    def _fill_tensor(self, present: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
        saved = saved.to(present.device)
        if (present.shape, present.dtype) != (saved.shape, saved.dtype):
            return saved
        # A first value such as best = model.state_dict() shares its memory, which must not be written twice.
        if _address(present) in self._taken:
            return present if torch.equal(present, saved) else saved
        self._taken.add(_address(present))
        present.detach().copy_(saved)
        return present


def _capture(value: Any) -> Any:
    if _is_stateful(value):
        return unwrap(value).state_dict()
    if methods := generator_methods(value):
        return methods[0]()
    if isinstance(value, MutableMapping):
        return {key: _capture(item) for key, item in value.items()}
    if isinstance(value, (list, deque)):
        return [_capture(item) for item in value]
    return tuple(map(_capture, value)) if type(value) is tuple else value


def generator_methods(value: Any) -> tuple[Any, Any] | None:
    """What gets and what sets a random generator's state."""
    if isinstance(value, torch.Generator) or is_a(value, "numpy.random", "RandomState"):
        return value.get_state, value.set_state
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if is_a(value, "numpy.random", "Generator"):
        return lambda: value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state)
    return None


def _address(tensor: torch.Tensor) -> int:
    return local_part(tensor).data_ptr() if tensor.layout == torch.strided else id(tensor)


def _is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _is_array(value: object) -> bool:
    return is_a(value, "numpy", "ndarray")


def is_a(value: object, module: str, name: str) -> bool:
    """Looked up, not imported: the imports are slow, and whoever uses the class has done them already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
