"""How the user wants the input read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property


@dataclass
class ReadOptions:
    trusted: bool = False  # a kustomization may run any program that it names
    assignments: Sequence[str] = ()  # NAME=VALUE, from --set
    uses_environment: bool = False
    used: set[str] = field(default_factory=set)  # the names that something has taken

    @cached_property
    def assigned(self) -> dict[str, str]:
        return {name: value for name, _, value in (each.partition("=") for each in self.assignments)}

    @cached_property
    def variables(self) -> dict[str, str]:
        return (dict(os.environ) if self.uses_environment else {}) | self.assigned

    def overrides(self) -> list[str]:
        """For a Run or a chart. A name in capitals is only a template's variable."""
        taken = [each for each in self.assignments if not _is_variable(each.partition("=")[0])]
        self.used |= {each.partition("=")[0] for each in taken}
        return taken


def _is_variable(name: str) -> bool:
    return name.isidentifier() and name.isupper()
