"""A rule is a module: its name is the rule's, and its docstring is the rule's entry in the docs."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType

from torchgang.checks.model.context import Context, Place, Target
from torchgang.errors import Severity
from torchgang.kube.objects import Object


@dataclass(frozen=True)
class Fault:
    place: Place
    message: str
    fix: str
    proven: bool = True  # by the manifests alone; if not, it is only a warning

    @property
    def severity(self) -> Severity:
        return "error" if self.proven else "warning"


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    check_gang: Callable[[Target], Iterable[Fault]] | None
    check_object: Callable[[Object, Context], Iterable[Fault]] | None

    @classmethod
    def of(cls, module: ModuleType) -> "Rule":
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        checks = getattr(module, "check_gang", None), getattr(module, "check_object", None)
        return cls(name, inspect.getdoc(module) or "", *checks)
