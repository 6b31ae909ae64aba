"""Manifests with placeholders, as envsubst, Jinja and their like fill them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torchgang.checks.unknown import is_placeholder
from torchgang.kube.objects import FieldPath, Object, dig

FILE_NAME = re.compile(r"\.(ya?ml|json)[-._](template|tmpl|tpl|tftpl|j2|jinja2?|envsubst|in)$", re.IGNORECASE)
SIZES = ("replicas", "parallelism", "completions", "numNodes", "slotsPerWorker", "minAvailable")
# Enough for the rules on how pods find each other. Those on sizes are not put to it.
_ASSUMED_SIZE = 2
_STRUCTURES = {"env", "envFrom", "command", "args", "volumes", "volumeMounts", "containers", "plugins", "labels"}
_STRUCTURES |= {"resources", "resourcesPerNode", "limits", "requests", "annotations", "selector", "spec", "template"}

_VARIABLE = re.compile(r"(?<![$\\])\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::?[-=][^{}\n]*)?\})")
_BRACED = re.compile(r"\$\{(\w+)\}")
_EXPRESSION = re.compile(r"\{\{([^{}\n]{1,300})\}\}")
_STATEMENT = re.compile(r"\{%|\{\{-?\s*(if|range|with|define)\b|^\s*\{\{.*\}\}\s*$", re.MULTILINE)
# In place of the braces, which YAML would take for a mapping's.
_OPEN, _CLOSE = "\ue000", "\ue001"
_UNMASK = str.maketrans({_OPEN: "{", _CLOSE: "}"})


def filled(text: str, variables: Mapping[str, str]) -> str:
    """As envsubst fills it, except that a variable with no value stays."""
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), text) if variables else text


def variables_in(text: str) -> set[str]:
    return {found[1] or found[2] for found in _VARIABLE.finditer(text)}


def masked(text: str) -> str:
    """With each placeholder as a plain scalar. Loops and conditions decide the structure itself, so they stay."""
    if _STATEMENT.search(text):
        return text
    text = _EXPRESSION.sub(lambda found: "${_" + re.sub(r"\W+", "_", found[1]).strip("_") + "}", text)
    return _BRACED.sub(rf"${_OPEN}\1{_CLOSE}", text)


def unmasked(value: Any) -> Any:
    if isinstance(value, dict):
        return {unmasked(key): unmasked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unmasked(item) for item in value]
    return value.translate(_UNMASK) if isinstance(value, str) else value


def placeholders_in(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Those in the fields that neither a shell nor Kubernetes expands, which only a template can hold."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if not isinstance(item, str):
            yield from placeholders_in(item, (*path, key))
        elif _is_never_expanded(key, path) and is_placeholder(item):
            yield (*path, key)


def _is_never_expanded(key: str | int, path: FieldPath) -> bool:
    is_name = key == "name" and "env" not in path
    return is_name or key in _STRUCTURES or key in (*SIZES, "image", "namespace") or "/gpu" in str(key)


def hides_structure(placeholders: list[FieldPath]) -> bool:
    return any(path[-1] in _STRUCTURES for path in placeholders)


def assume_sizes(workload: Object, placeholders: list[FieldPath]) -> bool:
    """Gives a number to each size that is a placeholder, and tells whether there was one."""
    sizes = [path for path in placeholders if path[-1] in SIZES]
    for path in sizes:
        is_single = any(str(key).lower() in ("master", "launcher", "chief") for key in path)
        dig(workload, *path[:-1])[path[-1]] = 1 if is_single else _ASSUMED_SIZE
    return bool(sizes)
