"""Stops a revision so that it saves, gives up its resources and stays stopped."""

import contextlib
import json
import threading
import time
from collections import deque
from collections.abc import Iterator

from torchgang.cluster.model.launcher_log import PodLog
from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.queues import kueue_workloads
from torchgang.cluster.model.revisions import RECORD, STOPPED, Revision, record_name
from torchgang.cluster.model.status import head_of, log_reader, newest_event
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import Object, annotations_of, labels_of, text
from torchgang.programs.kubectl import Forbidden, Kubectl
from torchgang.workloads.gang import Gang
from torchgang.workloads.queueing import volcano_reserves_for
from torchgang_runtime import events
from torchgang_runtime.events import Event
from torchgang_runtime.progress import Progress


def _can_suspend(gang: Gang) -> bool:
    return gang.api.stops_by_suspending and not volcano_reserves_for(gang)


def refuse_under_gitops(revision: Revision) -> None:
    if tool := gitops_tool(*revision.workloads, tracked=True):
        suspends = _can_suspend(revision.gangs[0]) and not revision.is_queued
        change = "`suspend: true` under the Run's spec" if suspends else "the run's removal; its checkpoints stay"
        raise InputError(f"{tool} manages {revision.name} and would start it again. Commit {change}.")


def stop(kubectl: Kubectl, revision: Revision) -> Progress:
    """Returns how far it got, once the pods have gone. They get SIGTERM and their whole grace period."""
    pods = revision.read_pods(kubectl)
    log_of = log_reader(kubectl)
    before = newest_event(revision, pods, log_of)
    suspended, doomed = list[Object](), list[Object]()
    for gang in revision.gangs:
        suspends = _can_suspend(gang) and (not revision.is_queued or _deactivate(kubectl, gang.manifest))
        (suspended if suspends else doomed).append(gang.manifest)

    def mark(event: Event | None) -> None:
        note = events.as_line(event) if event else ""
        for workload in suspended:
            kubectl.patch(workload, {"metadata": {"annotations": {STOPPED: note}}, "spec": {"suspend": True}})
        for workload in doomed:
            kubectl.run("apply", "--server-side", objects=[_record(revision, workload, note)])

    with _listening(kubectl, head_of(revision, pods, log_of)) as last_words:
        mark(before)
        kubectl.delete(doomed, seconds=revision.seconds_to_end)
        deadline = time.monotonic() + revision.seconds_to_end
        while left := [pod.name for pod in revision.read_pods(kubectl) if not pod.has_ended]:
            if time.monotonic() > deadline:
                raise InputError(
                    f"{revision.name} is stopped, but {left[0]} has not ended. See whether its node is up."
                )
            time.sleep(1)
    if (last := PodLog.of(last_words).event) and before:
        # What troubled the run is worth more than that it was told to stop.
        last = before._replace(
            progress=last.progress or before.progress,
            cost=last.cost or before.cost,
            metrics=last.metrics or before.metrics,
        )
        mark(last)
    return known.progress if (known := last or before) else Progress()


@contextlib.contextmanager
def _listening(kubectl: Kubectl, pod: LivePod | None) -> Iterator[deque[str]]:
    """The end of a pod's log, which cannot be read once the pod has gone."""
    lines: deque[str] = deque(maxlen=1000)
    if pod is None or pod.has_ended:
        yield lines
        return
    container = f"--container={text(pod.container, 'name')}"
    with kubectl.start("logs", pod.name, container, "--follow", "--tail=100") as process:
        decoded = (line.decode(errors="replace") for line in process.stdout or ())
        reader = threading.Thread(target=lines.extend, args=(decoded,))
        reader.start()
        try:
            yield lines
            reader.join(2)
        finally:
            process.kill()
            reader.join()


def _deactivate(kubectl: Kubectl, workload: Object) -> bool:
    """Kueue resumes a suspended job unless its Workload is inactive, and most users may not edit those."""
    try:
        found = kueue_workloads(kubectl, workload)
        for each in found:
            kubectl.patch(each, {"spec": {"active": False}})
    except Forbidden:
        return False
    return bool(found)


def _record(revision: Revision, workload: Object, note: str) -> Object:
    metadata = {key: workload["metadata"].get(key) for key in ("name", "labels", "creationTimestamp")}
    notes = {key: value for key, value in annotations_of(workload).items() if key.startswith("torchgang.dev/")}
    kept = {key: workload[key] for key in ("apiVersion", "kind", "spec")}
    labels = labels_of(workload) | {manifests.RUN: revision.run, manifests.ROLE: RECORD}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": record_name(workload), "labels": labels},
        "data": {"workload": json.dumps(kept | {"metadata": metadata | {"annotations": notes | {STOPPED: note}}})},
    }
