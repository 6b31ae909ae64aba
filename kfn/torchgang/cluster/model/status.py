"""One revision's line in `torchgang status`."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchgang.kube.objects import annotations_of, created, integer
from torchgang.programs.kubectl import ClusterError, Kubectl
from torchgang_runtime.events import Event, Membership
from torchgang_runtime.progress import Progress

from . import legacy_log
from .launcher_log import WORKING, PodLog, read_log
from .pods import LivePod
from .revisions import STOPPED, Revision, RunState

LogReader = Callable[[LivePod], PodLog]
_PODS_ASKED = 4


@dataclass(frozen=True, kw_only=True)
class Status:
    run: str
    revision: str
    experiment: str | None
    api: str
    state: RunState
    pods: int  # that are running
    size: int
    membership: Membership | None  # while an elastic run has pods
    step: int | None
    total_steps: int | None
    saved_step: int | None
    seconds_left: int | None
    restarts: int
    created: str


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
    noted = PodLog.of(annotations_of(revision.workloads[0]).get(STOPPED, "").splitlines()).event
    known = [own, noted, log_of(other).event if other else None, *(pod.last_words for pod in pods)]
    best = max(filter(None, known), key=lambda each: (each.generation, bool(each.progress), each.time), default=None)
    if own and best and head and head.is_active:
        return own._replace(progress=best.progress, restarts=best.restarts)
    return best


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


def status_of(revision: Revision, pods: Sequence[LivePod], event: Event | None) -> Status:
    state, progress = revision.state(pods), event.progress if event else Progress()
    left = seconds_left(event) if event and state == "Running" else None
    # A launcher of 0.1 did not report the last step.
    is_behind = state == "Succeeded" and event is not None and event.kind == legacy_log.KIND
    return Status(
        run=revision.run,
        revision=revision.name,
        experiment=experiment_of(revision, event),
        api=revision.gangs[0].api.name,
        state=state,
        pods=sum(pod.is_active and pod.phase == "Running" for pod in pods),
        size=revision.size,
        membership=(event.membership or None) if event and state in ("Running", "Pending") else None,
        step=(progress.total if is_behind else progress.step) if progress else None,
        total_steps=progress.total or None,
        saved_step=progress.saved if progress else None,
        seconds_left=None if left is None else round(left),
        restarts=_restarts(revision, pods, event),
        created=revision.created.isoformat(),
    )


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
    counted = event.restarts if event else 0
    # A launcher of 0.1 counted only those in its own pod.
    if event and event.kind == legacy_log.KIND and pods:
        counted += whole + replaced[pods[0].label]
    return max(counted, whole + max(replaced.values(), default=0))
