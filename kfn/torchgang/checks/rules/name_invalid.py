"""A workload's name becomes part of its pods' names, so it needs one of lower-case letters, digits, `-` and `.`."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.unknown import is_known
from torchgang.checks.rule import Fault

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


def check_gang(target: Target) -> Iterator[Fault]:
    name = target.gang.name
    if is_known(name) and not _NAME.fullmatch(name):
        message = (
            f"The API server refuses the name {name!r}." if name else "The API server refuses an object with no name."
        )
        yield Fault(target.at("metadata", "name"), message, "Use lower-case letters, digits and '-'.")
