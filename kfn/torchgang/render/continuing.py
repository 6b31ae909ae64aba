"""How `--continue` reaches the steps: among the overrides, which alone pass through kustomize."""

import json
from collections.abc import Mapping, Sequence

_PREFIX = "--continue="


def continuing(experiments: Mapping[str, str]) -> str:
    """The override that has each trial go on in an experiment. A run with no sweep is the trial with no values."""
    return _PREFIX + json.dumps(experiments)


def split_continuing(overrides: Sequence[str]) -> tuple[list[str], dict[str, str] | None]:
    given = [json.loads(each.removeprefix(_PREFIX)) for each in overrides if each.startswith(_PREFIX + "{")]
    return [each for each in overrides if not each.startswith(_PREFIX + "{")], given[-1] if given else None
