"""NamedTuples as JSON, checked against their annotations when they are read."""

from __future__ import annotations

import functools
import json
import math
from enum import Enum
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")


def encode(value: Any) -> str:
    """One line, without the fields that have their default."""
    return json.dumps(_plain(value), separators=(",", ":"))


def decode(kind: type[T], line: str | bytes) -> T | None:
    """None if it is anything else. Unknown fields are passed over, so that a later release can add some."""
    try:
        value: T = _typed(kind, json.loads(line))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return value


def _plain(value: Any) -> Any:
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        return {name: _plain(each) for name, each in zip(value._fields, value) if each != defaults.get(name)}
    return [_plain(each) for each in value] if isinstance(value, tuple) else value


def _typed(kind: Any, value: Any) -> Any:
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if kind in (str, int, bool) and type(value) is kind:
        return value
    if get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_typed(get_args(kind)[0], each) for each in value)
    if hasattr(kind, "_fields") and isinstance(value, dict):
        return kind(**{name: _typed(hint, value[name]) for name, hint in _hints(kind).items() if name in value})
    if isinstance(kind, type(Enum)):
        return kind(value)
    raise TypeError(kind)


_hints = functools.cache(get_type_hints)
