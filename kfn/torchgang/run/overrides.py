"""`--set a.b=v`: edits to a Run that was read but not yet checked."""

import re
from typing import Any

from torchgang.errors import InputError
from torchgang.kube.objects import FieldPath
from torchgang.run.document import LIMITS, Document, bare, parse

_UNESCAPED_DOT = re.compile(r"(?<!\\)\.")


def apply_override(document: Document, override: str) -> None:
    dotted, _, text = override.partition("=")
    set_field(document, dotted, value_of(text))


def keys_of(dotted: str) -> list[str]:
    dotted = dotted.removeprefix("spec.")
    # A sweep's keys are themselves paths.
    if dotted.startswith("sweep."):
        return ["sweep", dotted.removeprefix("sweep.")]
    return [key.replace("\\.", ".") for key in _UNESCAPED_DOT.split(dotted)]


def set_field(document: Document, dotted: str, value: Any, line: int | None = None) -> None:
    """None removes it. A fault in it is reported at `line`, or else as one of `--set`."""

    def note(path: FieldPath) -> None:
        if line:
            document.lines = document.lines | {path: line}
        else:
            document.overridden.add(path)

    keys = keys_of(dotted)
    if len(keys) > LIMITS.depth:
        raise InputError(f"--set {dotted[:40]}... is more than {LIMITS.depth} levels deep. Flatten it.")
    parent: Any = document.value
    path: FieldPath = (keys.pop(0) if dotted.startswith("metadata.") else "spec",)
    for key in keys:
        step: Any = path[-1]
        child = parent.get(step) if isinstance(parent, dict) else parent[step]
        if isinstance(child, list) and key.isdecimal() and int(key) < len(child):
            parent, path = child, (*path, int(key))
            continue
        if isinstance(child, list) and path == ("spec", "env"):
            child[:] = [entry for entry in child if not (isinstance(entry, dict) and entry.get("name") == key)]
            if value is not None:
                note((*path, len(child)))
                child.append({"name": key, "value": value})
            return
        if isinstance(child, list):
            note((*path, key))
            document.report((*path, key), "The list has no such item.", "Set the whole list, as in args=[a, b].")
            return
        if not isinstance(child, dict):
            child = parent[step] = {}
            note(path)
        parent, path = child, (*path, key)
    document.lines = {known: at for known, at in document.lines.items() if known[: len(path)] != path}
    note(path)
    if value is None and isinstance(parent, dict):
        parent.pop(path[-1], None)
    else:
        parent[path[-1]] = value


def value_of(text: str) -> Any:
    """YAML if it starts as a list, a mapping or a quotation does. Otherwise `#` and `: ` are only text."""
    content = text.encode(errors="surrogateescape")
    is_yaml = text.startswith(("[", "{", '"', "'")) and not text.startswith("{{")  # which begins a placeholder
    if not is_yaml and content.decode(errors="replace") == text:
        return bare(text) if text else ""
    parsed = parse(content, "--set")
    parsed.raise_errors()
    return parsed.value
