"""A pod that was lost, and the Job's wait before it makes another."""

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.cluster_events import happened
from torchgang.cluster.model.pods import LivePod
from torchgang.format import counted, duration, one_line
from torchgang.kube.objects import integer, is_going, mapping, owners_of, text, uid_of

from .crash import first_crash

_FIRST_SECONDS, _MOST_SECONDS = 10, 600
_HOW = {
    "PreemptionByScheduler": "was preempted by a pod of higher priority",
    "EvictionByEvictionAPI": "was evicted, as by a drain",
    "DeletionByTaintManager": "was evicted from a node that is tainted or not ready",
    "DeletionByPodGC": "was lost with its node",
}


def explain(evidence: Evidence) -> Diagnosis | None:
    lost = [
        pod for pod in evidence.latest if pod.phase == "Failed" or (is_going(pod.manifest) and pod.phase != "Succeeded")
    ]
    if not lost or not evidence.lacks_pods:
        return None
    pod = next((each for each in lost if each.disruption), lost[0])
    crash = None if pod.disruption or is_going(pod.manifest) else first_crash(evidence, lost)
    # The controller has yet to mark the run as failed.
    ends = (each.crash[1]["exitCode"] for each in lost if each.crash)
    if crash and any(evidence.revision.gangs[0].failure_policy(status, False) == "fail" for status in ends):
        return crash
    what = crash.cause if crash else f"{disruption_of(evidence, pod) or f'Pod {pod.label} was deleted'}."
    reason = crash.reason if crash else "preempted" if "preempted" in what else "back-off"
    job = next((job for job in evidence.jobs if uid_of(job) in owners_of(pod.manifest)), None)
    if not pod.has_ended or job is None:
        return Diagnosis(
            reason,
            f"{what} {'It has not been replaced' if pod.has_ended else 'It is still shutting down'}.",
            crash.fix if crash else "Wait.",
        )
    if "backoffLimitPerIndex" in mapping(job, "spec"):
        failures, last = pod.predecessors + 1, pod
    else:
        failed = [each for each in evidence.pods if each.phase == "Failed" and uid_of(job) in owners_of(each.manifest)]
        failures, last = (
            max(integer(job, "status", "failed") or 0, len(failed), 1),
            max([pod, *failed], key=lambda each: each.ended_at),
        )
    delay = min(_FIRST_SECONDS * 2 ** min(failures - 1, 10), _MOST_SECONDS)
    left = delay - evidence.since(last.ended_at)
    cause = (
        f"{what} After {counted(failures, 'failure')} the Job backs off for {duration(delay)}, "
        f"with {duration(left)} left."
    )
    return Diagnosis(reason, cause, crash.fix if crash else "Wait: the pod is replaced by itself.")


def disruption_of(evidence: Evidence, pod: LivePod) -> str | None:
    if not (found := pod.disruption):
        return None
    if pod.kubelet_eviction:
        return f"The kubelet evicted pod {pod.label}: {one_line(pod.kubelet_eviction)}"
    return f"Pod {pod.label} {_HOW.get(text(found, 'reason')) or 'was evicted: ' + one_line(text(found, 'message'))}"


def lost_earlier(evidence: Evidence, pod: LivePod) -> str | None:
    """Whether the pod replaces one that was preempted, of which only an event is left."""
    stem = text(pod.manifest, "metadata", "generateName") or pod.name
    for event in evidence.events:
        about_it = (
            text(event, "involvedObject", "name").startswith(stem) and happened(event) >= evidence.revision.created
        )
        if about_it and text(event, "reason") in ("Preempted", "Evict"):
            return f"Pod {pod.label} was preempted {duration(evidence.since(happened(event)))} ago"
    return None
