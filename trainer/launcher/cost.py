"""What a revision has cost so far, from one pod's view of a generation and from what the earlier ones have stored."""

from __future__ import annotations

from typing import NamedTuple

from torchgang_runtime.events import Cost, Event
from torchgang_runtime.latest_metrics import MOST_METRICS, Metric
from torchgang_runtime.progress import Progress
from torchgang_runtime.stored_status import StoredStatus


class GenerationView(NamedTuple):
    number: int
    node_rank: int
    pods: int
    progress: Progress = Progress()
    metrics: tuple[Metric, ...] = ()
    first_seen: tuple[float, int] = (0.0, 0)  # a time and a step, which may be some steps after the first
    step_seconds: float = 0.0

    def noting(self, progress: Progress, now: float) -> GenerationView:
        if not progress:
            return self
        if not self.progress:
            return self._replace(progress=progress, first_seen=(now, progress.step))
        if progress.step <= max(self.progress.step, self.first_seen[1]):
            return self._replace(progress=progress)
        seconds = (now - self.first_seen[0]) / (progress.step - self.first_seen[1])
        return self._replace(progress=progress, step_seconds=seconds)


class Account(NamedTuple):
    revision: str
    job: str
    pod_started_at: float
    earlier: tuple[StoredStatus, ...]  # the oldest first

    def status(self, event: Event, view: GenerationView, now: float) -> Event:
        """`event`, with all that the next generation needs to know."""
        last = self.earlier[-1].event if self.earlier else Event(0, "", "")
        metrics = next((each.event.metrics for each in reversed(self.earlier) if each.event.metrics), ())
        latest = {each.name: each for each in (*metrics, *view.metrics)}
        return event._replace(
            time=round(now, 3),
            generation=view.number,
            progress=view.progress or last.progress,
            metrics=tuple(latest.values())[:MOST_METRICS] if view.node_rank == 0 else (),
            cost=self._cost(view, last, now),
        )

    def _cost(self, view: GenerationView, last: Event, now: float) -> Cost:
        own = next((each for each in reversed(self.earlier) if each.revision == self.revision), None)
        before = own.event.cost if own else Cost()
        # Within one Job, the wait for a lost pod is part of the run. A stop is not.
        since = own.event.time if own and own.job == self.job else self.pod_started_at
        held_since = max(since, self.pod_started_at)
        repeated = max(last.progress.step - view.progress.resumed, 0) if view.progress else 0
        lost = repeated * before.step_seconds if own and own.event is last else 0.0
        trained = view.step_seconds * max(view.progress.step - view.progress.resumed, 0)
        return Cost(
            seconds=round(before.seconds + max(now - since, 0), 3),
            pod_seconds=round(before.pod_seconds + max(now - held_since, 0) * view.pods, 3),
            useful_seconds=round(max(before.useful_seconds - lost, 0) + trained, 3),
            repeated_steps=before.repeated_steps + repeated,
            step_seconds=round(view.step_seconds, 6) or before.step_seconds,
        )
