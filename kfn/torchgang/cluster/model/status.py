"""One revision's line in `torchgang status`."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torchgang.kube.objects import annotations_of, created, integer
from torchgang.kube.resources import gpus_of
from torchgang.programs.kubectl import ClusterError, Kubectl
from torchgang_runtime.events import Cost, Event, Membership
from torchgang_runtime.progress import Progress

from .experiments import metrics_of
from .launcher_log import WORKING, PodLog, read_log
from .pods import LivePod
from .revisions import ENDED, STOPPED, Revision, RunState

LogReader = Callable[[LivePod], PodLog]
_PODS_ASKED = 4


@dataclass(frozen=True, kw_only=True)
class Status:
    namespace: str
    run: str
    owner: str | None
    revision: str
    experiment: str | None
    api: str
    state: RunState | Literal["Holding"]
    pods: int  # that are running
    size: int
    membership: Membership | None  # while an elastic run has pods
    network: str | None  # the fast one, once the launcher has found it
    step: int | None
    total_steps: int | None
    saved_step: int | None  # on the volume
    memory_step: int | None  # safe in the pods' memory
    global_batch: tuple[int, int] | None  # from what to what a change of size has changed it
    seconds_left: int | None
    restarts: int
    created: str
    trial: dict[str, Any]
    metrics: dict[str, float]
    seconds: float | None
    gpu_hours: float | None
    goodput: float | None  # the share of `seconds` spent on steps that were kept
    repeated_steps: int | None


def head_of(revision: Revision, pods: Sequence[LivePod], log_of: LogReader) -> LivePod | None:
    """The pod that speaks for the run: the one with rank 0, or else the newest at the first index that has a log."""
    with_log = [pod for pod in pods if pod.has_log]
    active = [pod for pod in with_log if pod.is_active]
    if revision.is_elastic:
        # Any pod may have rank 0. A pod that has just come, or whose node is down, cannot say which.
        active.sort(key=lambda pod: (not pod.is_ready, created(pod.manifest)))
        for pod in active[:_PODS_ASKED]:
            index = _head_known_to(log_of(pod))
            # What a pod on standby has last said may be many generations old.
            for named in (each for each in active if each.index == index and each.is_ready):
                if index is not None and _head_known_to(log_of(named)) == index:
                    return named
    ended = (pod for pod in reversed(with_log) if pod.label == with_log[0].label)
    return next(iter(active), None) or next(ended, None)


def _head_known_to(log: PodLog) -> int | None:
    event = log.event
    return event.membership.head if event and event.membership and event.state in WORKING else None


def newest_event(revision: Revision, pods: Sequence[LivePod], log_of: LogReader) -> Event | None:
    """The run's status, as its launchers have it."""
    head = head_of(revision, pods, log_of)
    own = log_of(head).event if head else None
    if own and head and head.is_active and own.generation:
        return own
    # A pod that has only just come, or one that has gone, may know less than another.
    other = next((pod for pod in pods if pod is not head and pod.is_active and pod.has_log), None)
    notes = annotations_of(revision.workloads[0])
    noted = PodLog.of(notes.get(ENDED, notes.get(STOPPED, "")).splitlines()).event
    known = [own, noted, log_of(other).event if other else None, *(pod.last_words for pod in pods)]
    best = max(filter(None, known), key=_knowledge, default=None)
    if own and best and head and head.is_active:
        return own._replace(progress=best.progress, restarts=best.restarts, metrics=best.metrics)
    return best


def _knowledge(event: Event) -> tuple[int, bool, bool, bool, float]:
    return event.generation, bool(event.progress), bool(event.metrics), bool(event.cost), event.time


def log_reader(kubectl: Kubectl) -> LogReader:
    """Reads each pod's log once."""
    logs: dict[str, PodLog] = {}

    def log_of(pod: LivePod) -> PodLog:
        # A state or a stop must not depend on one node's answer.
        with contextlib.suppress(ClusterError):
            logs[pod.name] = logs.get(pod.name) or read_log(kubectl, pod)
        return logs.setdefault(pod.name, PodLog())

    return log_of


def read_event(kubectl: Kubectl, revision: Revision, pods: Sequence[LivePod]) -> Event | None:
    return newest_event(revision, pods, log_reader(kubectl))


def seconds_left(event: Event) -> float | None:
    steps = event.progress.total - event.progress.step
    return steps / event.steps_per_second if event.progress.total and event.steps_per_second else None


def status_of(namespace: str, revision: Revision, pods: Sequence[LivePod], event: Event | None) -> Status:
    state, progress = revision.state(pods), event.progress if event else Progress()
    left = seconds_left(event) if event and state == "Running" else None
    cost = _cost_now(revision, state, event)
    groups = [group for _, group in revision.pod_groups]
    gpus_per_pod = sum(each.size * gpus_of(each.container) for each in groups) / (
        sum(each.size for each in groups) or 1
    )
    return Status(
        namespace=namespace,
        run=revision.run,
        owner=revision.owner,
        revision=revision.name,
        experiment=experiment_of(revision, event),
        api=revision.gangs[0].api.name,
        state="Holding" if state in ("Running", "Pending") and event and event.state == "holding" else state,
        pods=sum(pod.is_active and pod.phase == "Running" for pod in pods),
        size=revision.size,
        membership=(event.membership or None) if event and state in ("Running", "Pending") else None,
        network=(event.network or None) if event else None,
        step=progress.step if progress else None,
        total_steps=progress.total or None,
        saved_step=progress.saved if progress else None,
        memory_step=(progress.in_memory or None) if state in ("Running", "Pending", "Stopping") else None,
        global_batch=(progress.batch_before, progress.batch) if progress.batch else None,
        seconds_left=None if left is None else round(left),
        restarts=_restarts(revision, pods, event),
        created=revision.created.isoformat(),
        trial=revision.trial,
        metrics=metrics_of(event),
        seconds=round(cost.seconds, 1) if cost else None,
        gpu_hours=round(cost.pod_seconds * gpus_per_pod / 3600, 6) if cost else None,
        goodput=event.cost.goodput if event and cost and progress else None,
        repeated_steps=cost.repeated_steps if cost and progress else None,
    )


def _cost_now(revision: Revision, state: RunState, event: Event | None) -> Cost:
    """A script that reports no steps brings no events, while its pods go on costing."""
    if event is None or not event.cost or state not in ("Running", "Pending"):
        return event.cost if event else Cost()
    since, cost, there = max(time.time() - event.time, 0), event.cost, event.membership
    pods = there.nodes + there.standby if there else revision.size
    return cost._replace(seconds=cost.seconds + since, pod_seconds=cost.pod_seconds + since * pods)


def experiment_of(revision: Revision, event: Event | None) -> str | None:
    """Without the function, only the launcher knows its name."""
    return revision.experiment or (event.directory.rpartition("/")[2] if event else None) or None


def _restarts(revision: Revision, pods: Sequence[LivePod], event: Event | None) -> int:
    """The times that the workers were started again."""
    whole = max(gang.live.restarts for gang in revision.gangs)
    replaced = {
        pod.label: max(pod.predecessors, sum(other.label == pod.label for other in pods[:number]))
        + (integer(pod.status, "restartCount") or 0)
        for number, pod in enumerate(pods[:256])
    }
    return max(event.restarts if event else 0, whole + max(replaced.values(), default=0))
