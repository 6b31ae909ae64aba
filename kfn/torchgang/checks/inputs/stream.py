"""Reads a YAML or JSON stream one document at a time, so that a template or a typo in one spoils no other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import yaml

from torchgang.errors import Finding
from torchgang.kube import manifests
from torchgang.kube.objects import FieldPath
from torchgang.kube.yaml_guard import OverLimit, guarded_events, line_of
from torchgang.run.document import fix_for_syntax

from . import templates

_SEPARATOR = re.compile(r"^---(?=\s|$)", re.MULTILINE)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
# jq and its like write one object after another.
_NEXT_JSON = re.compile(r"(?<=\}\n)\{|" + _SEPARATOR.pattern, re.MULTILINE)
_SURROGATE = re.compile(r"(\\\\)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_TEMPLATE = re.compile(
    r"\{\{|\{%|<%|^\s*(\$[{(]?\w|%\{|#@|<\w[^<>\n]*>\s*$|\.\.\.\s*\n\s+\S| \.\.\.\s*$)", re.MULTILINE
)
_FILLED_LATER = re.compile(r"\$[{\ue000]|[:-] +(%\w+%|@\w+@)")
_LOCAL_TAG = re.compile(r"constructor for the tag '![^!]")
_LOOKS_LIKE_OBJECT = re.compile(r"apiVersion\W")


class LinesDown(int):
    """The last part of a path that ends inside a script."""


@dataclass(frozen=True, eq=False)
class StreamDocument:
    file: str
    text: str
    first_line: int
    value: Any
    is_template: bool = False  # it is YAML only with its placeholders masked

    def locate(self, path: FieldPath) -> tuple[int, int]:
        """The line of the field, or else of its nearest ancestor, and how much of the path was found."""
        node = _compose(self.text)
        if node is None:
            return self.first_line, 0
        line, depth = node.start_mark.line, 0
        for key in path:
            if isinstance(key, LinesDown):
                line = node.start_mark.line + 1 + key if getattr(node, "style", "") == "|" else line
            elif found := _child(node, key):
                line, node, depth = found[0].start_mark.line, found[1], depth + 1
            else:
                break
        return self.first_line + line, depth


def read_stream(text: str, file: str, *, keeps_nulls: bool = False) -> Iterator[StreamDocument | Finding]:
    for part, line in split_stream(text):
        yield from read_part(part, file, line, keeps_nulls=keeps_nulls)


def split_stream(text: str) -> Iterator[tuple[str, int]]:
    """Each document's text, and its first line."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    is_json = _JSON.match(text) is not None
    if is_json:
        # JSON allows tabs, and escapes for emoji, that YAML does not. No rule reads an emoji.
        text = _SURROGATE.sub(lambda found: found[1] or "?", text.expandtabs(1))
    # A directive belongs to the next document, and tells us nothing.
    text = re.sub(r"^%YAML.*", "", text, flags=re.MULTILINE) if "%YAML" in text else text
    separators = (_NEXT_JSON if is_json else _SEPARATOR).finditer(text)
    line = 1
    for start, end in pairwise([0, *(found.start() for found in separators), len(text)]):
        yield text[start:end], line
        line += text.count("\n", start, end)


def read_part(
    text: str, file: str, line: int, *, is_template: bool = False, keeps_nulls: bool = False
) -> Iterator[StreamDocument | Finding]:
    """`is_template` is what the file's name says."""
    try:
        repeated = list(_repeated_keys(text))
        values = [value if keeps_nulls else _without_nulls(value, text) for value in manifests.load(text)]
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverLimit) as error:
        yield from _spoilt(error, text, file, line, is_template)
        return
    yield from (StreamDocument(file, text, line, value) for value in values)
    for key, at in repeated if looks_like_objects(text) else ():
        message = f"The key {key} is set twice, and the first value is lost."
        yield Finding(
            rule="duplicate-key", severity="warning", message=message, fix="Merge them.", file=file, line=line + at
        )


def _spoilt(error: Exception, text: str, file: str, line: int, is_template: bool) -> Iterator[StreamDocument | Finding]:
    mark = getattr(error, "problem_mark", None)
    place = line + (mark.line if mark else 0)
    spot = "".join(text.split("\n")[place - line :][:1])
    problem = getattr(error, "problem", None) or getattr(error, "reason", None) or "a value cannot be read"
    if isinstance(error, OverLimit):
        yield Finding(rule="unreadable", message=str(error), fix=error.fix, file=file, line=place)
    elif _LOCAL_TAG.search(problem) and not re.search(r"^apiVersion:", text, re.MULTILINE):
        # Valid YAML for another tool, such as CloudFormation.
        yield StreamDocument(file, text, line, None)
    elif (plain := templates.masked(text)) != text:
        for item in read_part(plain, file, line, is_template=is_template or bool(_TEMPLATE.search(text))):
            if isinstance(item, StreamDocument):
                item = replace(item, value=templates.unmasked(item.value), is_template=True)
            yield item
    elif is_template or _FILLED_LATER.search(spot) or _TEMPLATE.search(text) or _LOCAL_TAG.search(problem):
        message, fix = "This is a template, and was not checked.", "Pipe the rendered output to `torchgang check -`."
        yield Finding(rule="unrendered", severity="warning", message=message, fix=fix, file=file, line=place)
    else:
        message = f"This is not valid YAML: {problem}."
        yield Finding(rule="unreadable", message=message, fix=fix_for_syntax(text), file=file, line=place)


def looks_like_objects(text: str) -> bool:
    return _LOOKS_LIKE_OBJECT.search(text) is not None


def _repeated_keys(text: str) -> Iterator[tuple[str, int]]:
    """Each with its line, counted from 0."""
    stack: list[list[yaml.Event]] = [[]]
    for event in guarded_events(text):
        if isinstance(event, yaml.NodeEvent):
            stack[-1].append(event)
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([])
        elif isinstance(event, yaml.CollectionEndEvent):
            children, seen = stack.pop(), set()
            for key in children[::2] if isinstance(event, yaml.MappingEndEvent) else ():
                if isinstance(key, yaml.ScalarEvent) and key.value != "<<":
                    if key.value in seen:
                        yield key.value, line_of(key) - 1
                    seen.add(key.value)


def _without_nulls(value: Any, text: str) -> Any:
    """As JSON, and as the API server reads it: a null field is one that is not set, and 4.0 is 4."""
    if isinstance(value, dict):
        # A placeholder of Python's, which YAML reads as a mapping.
        if list(value.values()) == [None] and (placeholder := f"{{{next(iter(value))}}}") in text:
            return placeholder
        return {str(key): _without_nulls(item, text) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item, text) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


@lru_cache(maxsize=4)
def _compose(text: str) -> yaml.Node | None:
    node: yaml.Node | None = next(iter(yaml.compose_all(text, yaml.CSafeLoader)), None)
    return node


def _child(node: yaml.Node, key: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """The node that marks the line, and the value."""
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int):
        return (node.value[key], node.value[key]) if key < len(node.value) else None
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    own = next((pair for pair in reversed(pairs) if pair[0].value == key), None)
    merged = (_child(value, key) for name, value in pairs if name.value == "<<")
    return own or next(filter(None, merged), None)
