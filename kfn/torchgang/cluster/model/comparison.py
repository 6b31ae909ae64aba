"""The rows of `torchgang compare`, and what differs between them."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torchgang.errors import InputError, suggest
from torchgang.kube.objects import mapping, texts
from torchgang.kube.trials import in_order

from .experiments import Experiment

_FLAG = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True, kw_only=True)
class Row:
    experiment: Experiment
    state: str
    trial: dict[str, Any]

    @property
    def params(self) -> dict[str, Any]:
        """Of a trial that has not begun, only its own are known."""
        swept = {path[7:]: value for path, value in self.trial.items() if path.startswith("params.")}
        return mapping(self.experiment.definition, "params") if self.experiment.definition else swept

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that may tell it from another, by the name of its column."""
        definition = self.experiment.definition
        rest = {name: definition[name] for name in ("code", "image", "requirements", "initFrom") if name in definition}
        shown = ("params", "args", "command", *rest)
        swept = {path: value for path, value in self.trial.items() if not definition or path.split(".")[0] not in shown}
        swept = {path: value for path, value in swept.items() if not path.startswith("params.")}
        return dict(_flat(self.params)) | dict(_arguments(texts(definition, "command"))) | swept | rest


def rows_of(experiments: Sequence[Experiment], live: Mapping[str, tuple[str, dict[str, Any]]]) -> list[Row]:
    """`live` has the state and the trial of those that a cluster knows. Some of them have no directory yet."""
    known = {name: Experiment(name=name) for name in live} | {each.name: each for each in experiments}
    facts = {name: live.get(name, (each.state, each.trial)) for name, each in known.items()}
    return [Row(experiment=known[name], state=state, trial=trial) for name, (state, trial) in facts.items()]


def differing(rows: Sequence[Row]) -> list[str]:
    def values(name: str) -> set[str]:
        known = (row for row in rows if row.experiment.definition or name in row.settings)
        return {json.dumps(row.settings.get(name), sort_keys=True) for row in known}

    return [name for name in dict.fromkeys(name for row in rows for name in row.settings) if len(values(name)) > 1]


def sorted_rows(rows: Sequence[Row], metric: str | None, *, descending: bool = False) -> list[Row]:
    """By their settings, or else by a metric. Those without it, or that have diverged, come last."""
    columns = differing(rows)
    rows = sorted(rows, key=lambda row: in_order({name: row.settings.get(name) for name in columns}))
    if metric is None:
        return rows
    known = {name: None for row in rows for name in row.experiment.metrics}
    if metric not in known:
        fix = suggest(metric, known) if known else "Record some with loop.report, or leave out --sort."
        raise InputError(f"no experiment has the metric {metric}. {fix}")

    def value(row: Row) -> tuple[bool, float]:
        found = row.experiment.metrics.get(metric, math.nan)
        return (True, 0) if math.isnan(found) else (False, -found if descending else found)

    return sorted(rows, key=value)


def _flat(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) and value else [(prefix + name, value)]


def _arguments(command: list[str]) -> Iterator[tuple[str, Any]]:
    """Each `--flag value`, `--flag=value` and `key=value`, and the other words by their number."""
    words, positions = list(reversed(command)), itertools.count()
    while words:
        name, is_pair, value = (word := words.pop()).partition("=")
        if is_pair and " " not in name:
            yield name if _FLAG.match(name) else f"{name}=", _number(value)
        elif _FLAG.match(word):
            yield word, _number(words.pop()) if words and not _FLAG.match(words[-1]) else True
        else:
            yield f"command[{next(positions)}]", _number(word)


def _number(word: str) -> Any:
    return json.loads(word) if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d{1,2})?", word, re.ASCII) else word
