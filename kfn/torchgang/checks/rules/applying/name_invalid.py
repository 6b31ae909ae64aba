"""A workload's name becomes part of its pods' names, so it needs one of lower-case letters, digits and `-`. Where
a Service takes that name, it must start with a letter."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.checks.validation.fields import is_literal

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


def check_gang(target: Target) -> Iterator[Fault]:
    name = target.gang.name
    place, fix = target.at("metadata", "name"), "Use lower-case letters, digits and '-', and start with a letter."
    if not is_literal(name):
        return
    if not _NAME.fullmatch(name):
        yield Fault(place, f"The API server refuses {f'the name {name!r}' if name else 'an object with no name'}.", fix)
    elif (
        "." in name
        and any(group.indexed for group in target.groups)
        and not (target.gang.api.needs_volcano or target.gang.api.never_ends)
    ):
        yield Fault(place, f"The name {name} becomes part of host names, which cannot hold a dot.", fix)
    elif name[0].isdigit() and (target.gang.api.only_trains or target.gang.api.has_child_jobs):
        yield Fault(place, f"The {target.gang.api}'s controller refuses a name that starts with a digit.", fix)
