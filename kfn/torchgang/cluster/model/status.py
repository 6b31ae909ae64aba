"""One revision's line in `torchgang status`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from torchgang.kube.objects import annotations_of, integer
from torchgang.programs.kubectl import ClusterError, Kubectl

from .launcher_log import Log, parse_progress, read_log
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
    """The newest pod at the first index that has a log. Its launcher speaks for the run."""
    return next((pod for pod in reversed(pods) if pod.label == pods[0].label and pod.has_log), None)


def head_log(kubectl: Kubectl, pods: Sequence[LivePod]) -> Log:
    """Empty if it cannot be read: a state or a stop must not depend on one node's answer."""
    with contextlib.suppress(ClusterError):
        if head := head_of(pods):
            return read_log(kubectl, head)
    return Log()


def status_of(revision: Revision, pods: Sequence[LivePod], log: Log) -> Status:
    state, first = revision.state(pods), revision.workloads[0]
    progress = log.progress or parse_progress(annotations_of(first).get(STOPPED, ""))
    left = progress.seconds_left if progress and state == "Running" else None
    # Progress is logged only now and then.
    step = ((state == "Succeeded" and progress.total) or progress.step) if progress else None
    return Status(
        run=revision.run,
        revision=revision.name,
        experiment=revision.experiment,
        api=revision.gangs[0].api.name,
        state=state,
        pods=sum(pod.is_active and pod.phase == "Running" for pod in pods),
        size=revision.size,
        step=step,
        total_steps=progress.total if progress else None,
        saved_step=progress.saved if progress else None,
        seconds_left=None if left is None else round(left),
        restarts=_restarts(revision, pods, log),
        created=revision.created.isoformat(),
    )


def _restarts(revision: Revision, pods: Sequence[LivePod], log: Log) -> int:
    """The times that the workers were started again: under the present head, and before it."""
    whole = max(gang.live.restarts for gang in revision.gangs)
    replaced = {
        pod.label: max(pod.predecessors, sum(other.label == pod.label for other in pods[:number]))
        + (integer(pod.status, "restartCount") or 0)
        for number, pod in enumerate(pods[:256])
    }
    of_head = replaced[pods[0].label] if pods else 0
    return whole + max([max(log.generations - 1, 0) + of_head, *replaced.values()])
