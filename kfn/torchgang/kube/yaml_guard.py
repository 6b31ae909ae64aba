"""Holds YAML input to its limits before anything is built, since aliases multiply and the loader recurses in C."""

from collections.abc import Iterator
from dataclasses import dataclass

import yaml


@dataclass(frozen=True, kw_only=True)
class Limits:
    depth: int
    values: int
    characters: int
    only_aliased: bool  # what is written out costs no more than its own length


ANY_OBJECTS = Limits(depth=100, values=200_000, characters=16 * 2**20, only_aliased=True)
MOST_IN_AN_OBJECT = 500_000  # etcd takes 1.5 MiB, and a value needs three bytes of JSON


class OverLimit(Exception):
    def __init__(self, event: yaml.Event, message: str, fix: str = "Flatten it.") -> None:
        super().__init__(message)
        self.line, self.fix = line_of(event), fix


@dataclass
class _Extent:
    """Of one value, with its aliases expanded."""

    anchor: str | None = None
    values: int = 1
    characters: int = 0
    height: int = 0


def guarded_events(text: str | bytes, limits: Limits = ANY_OBJECTS) -> Iterator[yaml.Event]:
    """The parser's events, until one passes a limit."""
    stack, anchored = [_Extent()], dict[str | None, _Extent]()
    values = characters = in_document = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        extent = stack.pop() if isinstance(event, yaml.CollectionEndEvent) else None
        # A list of objects is many, and each begins anew.
        is_object = isinstance(event, yaml.ScalarEvent) and event.value == "apiVersion"
        in_document = 0 if is_object or isinstance(event, yaml.DocumentStartEvent) else in_document + 1
        if in_document > MOST_IN_AN_OBJECT:
            message = f"This object has over {MOST_IN_AN_OBJECT:,} values, which is more than Kubernetes can store."
            raise OverLimit(event, message, "Move bulky data into files.")
        if isinstance(event, yaml.NodeEvent):
            extent = _Extent(event.anchor, characters=len(getattr(event, "value", "")))
            if is_alias := isinstance(event, yaml.AliasEvent):
                if any(each.anchor == event.anchor for each in stack):
                    message = f"*{event.anchor} refers to no finished anchor, so its aliases expand without end."
                    raise OverLimit(event, message)
                extent = anchored.get(event.anchor, extent)
            if is_alias or not limits.only_aliased:
                values, characters = values + extent.values, characters + extent.characters
            if len(stack) - 1 + extent.height > limits.depth:
                raise OverLimit(event, f"This is nested more than {limits.depth} levels deep.")
            if values > limits.values or characters > limits.characters:
                most = f"{limits.values:,} values or {limits.characters // 1024:,} KiB"
                raise OverLimit(event, f"With its aliases expanded, this passes {most}.", "Move bulky data into files.")
        if extent and isinstance(event, yaml.CollectionStartEvent):
            stack.append(extent)
        elif extent:
            anchored[extent.anchor], parent = extent, stack[-1]
            parent.values, parent.characters = parent.values + extent.values, parent.characters + extent.characters
            parent.height = max(parent.height, extent.height + 1)
        yield event


def line_of(event: yaml.Event) -> int:
    assert event.start_mark is not None
    return event.start_mark.line + 1
