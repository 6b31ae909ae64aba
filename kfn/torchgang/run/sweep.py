"""A Run's `sweep`, as one Run for each trial."""

import itertools
import json
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from torchgang.run.document import Document
from torchgang.run.load import load_run
from torchgang.run.model import MAX_TRIALS, Run
from torchgang.run.overrides import keys_of, set_field, value_of
from torchgang.run.values import shown, untyped

# Each choice is a value as it was written, and its line.
_Choices = dict[str, list[tuple[Any, int | None]]]


@dataclass(frozen=True)
class Trial:
    values: dict[str, Any]  # by path
    run: Run
    document: Document


def trials_of(run: Run, document: Document, overrides: Sequence[str]) -> list[Trial]:
    """The last path varies fastest. Their faults are reported in `document`, each once."""
    choices = _choices(run, document, overrides)
    count = math.prod(map(len, choices.values()))
    if count > MAX_TRIALS:
        fix = f"List fewer values, or divide them among several Runs. The limit is {MAX_TRIALS}."
        document.report(("spec", "sweep"), f"These values make {count:,} trials.", fix)
    if run.spec.experiment and count > 1 and "experiment" not in choices:
        fix = f"Remove it, or choose one trial with --set {next(iter(choices))}=VALUE."
        document.report(("spec", "experiment"), "Each trial of a sweep needs an experiment of its own.", fix)
    document.raise_errors()
    grid = itertools.product(*choices.values())
    return [_trial(document, dict(zip(choices, chosen, strict=True))) for chosen in grid]


def _choices(run: Run, document: Document, overrides: Sequence[str]) -> _Choices:
    fixed = {tuple(keys_of(path)): text for path, _, text in (each.partition("=") for each in overrides)}
    choices: _Choices = {}
    for written, values in run.spec.sweep.items():
        path, place = written.removeprefix("spec."), ("spec", "sweep", written)
        keys = keys_of(path)
        if keys[0] == "sweep" or not all(keys):
            document.report(place, "This is not a field that a trial can set.", "Name one, such as params.lr.")
        if other := next((each for each in choices if _overlap(keys_of(each), keys)), None):
            document.report(place, f"The sweep also sets {other}.", "Keep only one.")
        texts = [json.dumps(untyped(value), sort_keys=True) for value in values]
        if len(set(texts)) < len(texts):
            twice = next(index for index, text in enumerate(texts) if text in texts[:index])
            document.report((*place, twice), f"The list has {shown(values[twice])} twice.", "Keep only one.")
        lines = (document.lines.get((*place, index)) for index in range(len(values)))
        # `--set` on a swept field chooses among the trials.
        chosen = fixed.get(tuple(keys))
        choices[path] = list(zip(values, lines, strict=True)) if chosen is None else [(value_of(chosen), None)]
    return choices


def _overlap(first: list[str], second: list[str]) -> bool:
    return first[: len(second)] == second[: len(first)]


def _trial(whole: Document, chosen: dict[str, tuple[Any, int | None]]) -> Trial:
    spec = {key: value for key, value in whole.value["spec"].items() if key != "sweep"}
    # With the same list of findings.
    document = replace(whole, value=deepcopy(whole.value | {"spec": spec}), overridden=set(whole.overridden))
    for path, (value, line) in chosen.items():
        set_field(document, path, deepcopy(value), line)
    run = load_run(document)
    document.raise_errors()
    return Trial({path: untyped(value) for path, (value, _) in chosen.items()}, run, document)
