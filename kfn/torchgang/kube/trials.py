"""The trials of a sweep, as their workloads' annotations describe them."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from .manifests import Manifest
from .objects import Object, annotations_of

TRIAL = "torchgang.dev/trial"  # its values by path, as JSON
SWEEP = "torchgang.dev/sweep"  # the same for trials whose Runs differ only in their values


def trial_key(values: Mapping[str, Any]) -> str:
    return json.dumps(values, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def trial_of(workload: Object) -> dict[str, Any]:
    """Empty if it is no trial."""
    try:
        return dict(json.loads(annotations_of(workload).get(TRIAL, "{}")))
    except (ValueError, TypeError):
        return {}


def as_written(value: Any) -> str:
    """As `--set` takes it. JSON's escapes keep it from steering a terminal."""
    if isinstance(value, str) and re.fullmatch(r"(?!(true|false|null)$)[a-z/][-\w./:@+]*", value, re.IGNORECASE):
        return value
    return json.dumps(value, separators=(",", ":"))


def describe_trial(values: Mapping[str, Any]) -> str:
    return " ".join(f"{as_written(path)}={as_written(value)}" for path, value in values.items())


def as_flags(values: Mapping[str, Any]) -> str:
    """The `--set` flags that give these values, for a shell."""
    # A name that looks like a number is still a name.
    pairs = (f"{path}={value if path == 'experiment' else as_written(value)}" for path, value in values.items())
    return " ".join(f"--set {shlex.quote(pair)}" for pair in pairs)


def in_order(values: Mapping[str, Any]) -> list[tuple[bool, float, str]]:
    """A key to sort trials by, with numbers as numbers."""
    return [(False, each, "") if isinstance(each, int | float) else (True, 0, str(each)) for each in values.values()]


def split_by_trial(objects: Sequence[Manifest]) -> list[tuple[dict[str, Any], list[Manifest]]]:
    """Each trial's values, and all the objects but the other trials' workloads. A run with no sweep is one."""
    keys = [annotations_of(each).get(TRIAL) for each in objects]
    trials = [
        (json.loads(key), [each for each, own in zip(objects, keys, strict=True) if own in (None, key)])
        for key in dict.fromkeys(filter(None, keys))
    ]
    return sorted(trials, key=lambda trial: in_order(trial[0])) or [({}, list(objects))]
