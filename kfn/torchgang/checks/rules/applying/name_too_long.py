"""A controller derives host names and labels from the workload's name, and each must fit 63 characters. Some
controllers accept the workload, and then fail to make its pods."""

import math
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known

_LONGEST = 63


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    for what, name in gang.derived_names.items():
        if len(name) > _LONGEST and is_known(name):
            yield Fault(
                target.at("metadata", "name"),
                f"The {what} {name} has {len(name)} characters, and {_LONGEST} are allowed, "
                "so the pods are never made.",
                f"Shorten the name by {math.ceil((len(name) - _LONGEST) / max(name.count(gang.name), 1))}.",
            )
