"""One revision's line in `torchgang status`."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torchgang.kube.objects import annotations_of, integer
from torchgang.programs.kubectl import ClusterError, Kubectl
from torchgang_runtime.events import Event
from torchgang_runtime.progress import Progress

from . import legacy_log
from .launcher_log import PodLog, read_log
from .pods import LivePod
from .revisions import STOPPED, Revision, RunState


@dataclass(frozen=True, kw_only=True)
class Status:
    run: str
    revision: str
    experiment: str | None
    api: str
    state: RunState
    pods: int  # that are running
    size: int
    step: int | None
    total_steps: int | None
    saved_step: int | None
    seconds_left: int | None
    restarts: int
    created: str


def head_of(pods: Sequence[LivePod]) -> LivePod | None:
    """The pod that speaks for the run: the first that runs, or else the newest at the first index that has a log."""
    with_log = [pod for pod in pods if pod.has_log]
    ended = (pod for pod in reversed(with_log) if pod.label == with_log[0].label)
    return next((pod for pod in with_log if pod.is_active), None) or next(ended, None)


def newest_event(revision: Revision, pods: Sequence[LivePod], log_of: Callable[[LivePod], PodLog]) -> Event | None:
    """The run's status, as its launchers have it."""
    head = head_of(pods)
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


def read_event(kubectl: Kubectl, revision: Revision, pods: Sequence[LivePod]) -> Event | None:
    def log_of(pod: LivePod) -> PodLog:
        # A state or a stop must not depend on one node's answer.
        with contextlib.suppress(ClusterError):
            return read_log(kubectl, pod)
        return PodLog()

    return newest_event(revision, pods, log_of)


def seconds_left(event: Event) -> float | None:
    steps = event.progress.total - event.progress.step
    return steps / event.steps_per_second if event.progress and event.steps_per_second else None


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
        step=(progress.total if is_behind else progress.step) if progress else None,
        total_steps=progress.total if progress else None,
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
