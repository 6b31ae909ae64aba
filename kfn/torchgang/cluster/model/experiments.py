"""An experiment, as its directory describes it. A user's script may have written anything there."""

import contextlib
import json
import math
import time
from dataclasses import dataclass, field
from typing import Any

from torchgang.errors import InputError
from torchgang.kube.objects import Object, mapping, mappings, text, texts
from torchgang_runtime import contract
from torchgang_runtime.events import Event
from torchgang_runtime.stored_status import STORE_SECONDS, StoredStatus, parse_statuses

_NO_METRICS = ("step", "time")


@dataclass(frozen=True, kw_only=True)
class Experiment:
    name: str
    definition: Object = field(default_factory=dict)  # experiment.json
    statuses: list[StoredStatus] = field(default_factory=list)  # the oldest first
    logged: dict[str, float] = field(default_factory=dict)  # the last value of each key in its history of metrics
    is_finished: bool = False
    has_files: bool = False  # of the script's
    used_at: float = 0.0

    @classmethod
    def of(cls, found: Object) -> "Experiment":
        """From what `in_pod.read_experiments` has found."""
        return cls(
            name=text(found, "name"),
            definition=_object(text(found, "definition")),
            statuses=parse_statuses(texts(found, "statuses")),
            logged=mapping(found, "metrics"),
            is_finished=bool(found["is_finished"]),
            has_files=bool(found.get("has_files")),
            used_at=found["used_at"],
        )

    @property
    def is_empty(self) -> bool:
        """It has nothing to go on from, as after a mistyped param."""
        last = self.last_event()
        return not self.is_finished and (not last.progress.saved if last and last.progress else not self.has_files)

    @property
    def trial(self) -> dict[str, Any]:
        return mapping(self.definition, "trial")

    @property
    def history(self) -> list[dict[str, Any]]:
        return mappings(self.definition, "history")

    def last_event(self, revision: str | None = None) -> Event | None:
        return next((each.event for each in reversed(self.statuses) if revision in (None, each.revision)), None)

    @property
    def metrics(self) -> dict[str, float]:
        reported = metrics_of(self.last_event())
        rest = {name: value for name, value in self.logged.items() if name not in (*_NO_METRICS, *reported)}
        return reported | rest

    @property
    def step(self) -> int | None:
        last, logged = self.last_event(), self.logged.get("step", math.nan)
        return last.progress.step if last and last.progress else int(logged) if math.isfinite(logged) else None

    @property
    def seconds(self) -> float | None:
        """Of all its revisions."""
        by_revision = {each.revision: each.event.cost.seconds for each in self.statuses}
        return round(sum(by_revision.values()), 1) if by_revision else None

    @property
    def state(self) -> str:
        last = self.last_event()
        if self.is_finished:
            return "Succeeded"
        if last and last.state == "ended":
            return "Stopped" if last.exit_status == contract.EXIT_STOPPED else "Failed"
        return "Running" if last and time.time() - last.time < 6 * STORE_SECONDS else "Unfinished"


def metrics_of(event: Event | None) -> dict[str, float]:
    metrics = {}
    for metric in event.metrics if event else ():
        with contextlib.suppress(ValueError):
            metrics[metric.name] = float(metric.value)
    return metrics


def _object(written: str) -> Object:
    with contextlib.suppress(ValueError, RecursionError):
        return mapping(json.loads(written))
    return {}


def to_go_on_in(experiments: list[Experiment]) -> list[tuple[str, dict[str, Any]]]:
    """For `--continue`, the likeliest last: of those that have something to go on from, the newest."""
    return [(each.name, each.trial) for each in sorted(experiments, key=lambda each: not each.is_empty)]


def newest_finished(run: str, experiments: list[Experiment]) -> str:
    """Of those that are in the order of their last use."""
    if (finished := [each for each in experiments if each.is_finished]) and not finished[-1].trial:
        return finished[-1].name
    if finished:
        raise InputError(
            f"initFrom names the sweep {run}. Write {run}/EXPERIMENT: `torchgang compare {run}` lists them."
        )
    fix = f"`torchgang wait {run}` waits for it."
    if not experiments:
        raise InputError(f"initFrom names {run}, which has no files on this output volume. If it is submitted, {fix}")
    raise InputError(f"initFrom names the run {run}, of which no experiment has finished. {fix}")
