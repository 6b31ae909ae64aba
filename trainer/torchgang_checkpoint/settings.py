"""Tells what the user has changed since a checkpoint, which takes effect, from what training had, which is restored."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from torchgang_runtime.contract import SettingsError

from .parts import inner_optimizer, is_flat, parameters_of
from .values import checksum

Setting = tuple[str, int, str]  # a part, one of its groups or _OWN, and a key
_OWN = -1


class UserSettings:
    """A part of the state: the optimizers' and schedulers' settings as the script gave them, the parameters that are
    frozen, the modules in eval mode, and the parameters of each of an optimizer's groups."""

    def __init__(self, objects: Mapping[str, Any], say: Callable[[str], None]) -> None:
        self._say, self._said = say, set[str]()
        self._optimizers: dict[str, Any] = {name: each for name, each in objects.items() if inner_optimizer(each)}
        self._schedulers = {
            name: each
            for name, each in objects.items()
            if name not in self._optimizers
            and hasattr(each, "state_dict")
            and inner_optimizer(getattr(each, "optimizer", 0))
        }
        # FSDP1 replaces its parameters.
        owners = (
            each for each in objects.values() if isinstance(each, (nn.Module, torch.Tensor)) and not is_flat(each)
        )
        self._parameters = [parameter for each in owners for parameter in parameters_of(each)]
        modules = (each for part in objects.values() if isinstance(part, nn.Module) for each in part.modules())
        self.flags: list[tuple[Any, str]] = [(each, "requires_grad") for each in self._parameters]
        self.flags += [(each, "training") for each in modules]
        self._created = self._restored = self._read()
        self._entered: dict[str, Any] = {}  # as the script had them when it first asked for work
        self._saved: dict[str, Any] = {}
        self._late: dict[Setting, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        groups = {name: self._members(each) for name, each in self._optimizers.items()}
        return {"created": self._created, "entered": self._entered, "frozen": self._frozen(), "groups": groups}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved = state

    def lacks_groups(self, name: str) -> bool:
        return name in self._optimizers and len(self._optimizers[name].param_groups) < len(self._groups(name))

    def add_groups(self) -> None:
        """Those that code has added which a resume does not run again."""
        for name, optimizer in ((name, each) for name, each in self._optimizers.items() if self.lacks_groups(name)):
            wanted = self._groups(name)
            for places in (each for each in wanted if each not in self._members(optimizer)):
                if -1 in places:
                    raise SettingsError(
                        f"the checkpoint's {name!r} has a group of parameters that are not in the state."
                    )
                inner_optimizer(optimizer).add_param_group({"params": [self._parameters[at] for at in places]})  # type: ignore[union-attr]
            present = self._members(optimizer)
            optimizer.param_groups[:] = [optimizer.param_groups[present.index(each)] for each in wanted]

    def enter(self) -> None:
        """When the script first asks for an epoch or a step. It may have set more since it made the Loop."""
        if self._entered:
            return
        now, before = self._read(), self._saved.get("entered", {}).get("values", {})
        own = {key: value for key, value in now.items() if key[1] != _OWN and _differ(value, self._restored.get(key))}
        for key, value in own.items() if self._saved else ():
            if not _differ(value, before.get(key)) or _is_same_factor(
                value, self._restored.get(key), before.get(key), self._saved["created"].get(key)
            ):
                own[key] = before[key]
            elif key in self._restored:
                self._late[key] = value
        self._entered = {"values": own, "frozen": self._frozen()}

    def apply(self) -> None:
        """After the optimizers and schedulers were loaded."""
        now, before = self._read(), self._saved.get("created", {})
        if not self._saved:  # formats 1 and 2 tell only the rate that a scheduler began with, or that has none
            before = {key: now.get(key) for key in self._created if key[2] == "initial_lr"}
            for key in (key for key in self._created if key[2] == "lr" and (*key[:2], "initial_lr") not in now):
                if _differ(now.get(key), self._created[key]):
                    self._say_once(
                        f"{key[0]} goes on with the checkpoint's lr of {now.get(key)}, whatever the script gives"
                    )
        changed = {key: value for key, value in self._created.items() if key in before and _differ(value, before[key])}
        for key, value in (changed | self._late).items():
            self._write(key, value)
            if not key[2].startswith(("_", "base_")) and (*key[:2], f"initial_{key[2]}") not in changed:
                name = f"{key[0]}'s {key[2].removeprefix('initial_')}"
                self._say_once(f"{name} has been changed to {value!r:.60}, which takes effect now")
        for name, optimizer in self._optimizers.items():
            own = {
                each: scheduler
                for each, scheduler in self._schedulers.items()
                if inner_optimizer(scheduler.optimizer) is inner_optimizer(optimizer)
                if isinstance(scheduler, LRScheduler) and not isinstance(scheduler, ReduceLROnPlateau)
            }
            if any(key[0] in own or (key[0] == name and key[2].endswith("lr")) for key in changed):
                self._run_again(name, own, now)
        self._restored = self._read()
        if self._entered and self._saved:
            first, own_first, frozen = map(
                set, (self._saved["entered"]["frozen"], self._entered["frozen"], self._saved["frozen"])
            )
            for place, (owner, flag) in enumerate(self.flags):
                if (place in first) == (place in own_first) and getattr(owner, flag) == (place in frozen):
                    setattr(owner, flag, place not in frozen)

    def _run_again(self, optimizer: str, schedulers: Mapping[str, Any], saved: Mapping[Setting, Any]) -> None:
        """Takes the new schedule to the checkpoint's step."""
        for key, value in self._created.items() if schedulers else ():
            if key[0] == optimizer and key[2].endswith("lr"):
                self._write(key, value)
        for name, scheduler in schedulers.items():
            scheduler.load_state_dict(
                copy.deepcopy({key[2]: each for key, each in self._created.items() if key[0] == name})
            )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for _ in range(saved.get((name, _OWN, "last_epoch"), 0) - getattr(scheduler, "last_epoch", 0)):
                    scheduler.step()

    def _read(self) -> dict[Setting, Any]:
        groups = {
            (name, at): group for name, each in self._optimizers.items() for at, group in enumerate(each.param_groups)
        }
        groups |= {(name, _OWN): each.state_dict() for name, each in self._schedulers.items()}
        return {
            (*owner, key): copy.deepcopy(value)
            for owner, group in groups.items()
            for key, value in group.items()
            if key not in ("params", "param_names")
        }

    def _write(self, key: Setting, value: Any) -> None:
        if key[1] == _OWN:
            (scheduler := self._schedulers[key[0]]).load_state_dict(
                scheduler.state_dict() | {key[2]: copy.deepcopy(value)}
            )
        else:
            self._optimizers[key[0]].param_groups[key[1]][key[2]] = copy.deepcopy(value)

    def _frozen(self) -> list[int]:
        return [place for place, each in enumerate(self.flags) if not getattr(*each)]

    def _members(self, optimizer: Any) -> list[list[int]]:
        places = {id(each): place for place, each in enumerate(self._parameters)}
        return [[places.get(id(each), -1) for each in group["params"]] for group in optimizer.param_groups]

    def _groups(self, name: str) -> list[list[int]]:
        return list(self._saved.get("groups", {}).get(name, ()))

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)


def _differ(one: Any, other: Any) -> bool:
    return checksum(one) != checksum(other)


def _is_same_factor(*values: Any) -> bool:
    """As `lr *= 0.5` gives, whatever it is applied to."""
    return all(type(each) is float for each in values) and math.isclose(values[0] * values[3], values[2] * values[1])
