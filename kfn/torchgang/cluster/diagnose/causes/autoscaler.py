"""What the autoscaler has last said of the pods that have no node."""

import re
from collections.abc import Sequence

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.cluster_events import ScalingVerdict, newest_verdict
from torchgang.cluster.model.pods import LivePod

_FIXES = {
    r"quota|VcpuLimitExceeded|MaxSpotInstanceCountExceeded": "Ask the cloud for more quota, or choose other GPUs.",
    r"out of resources|RESOURCE_POOL_EXHAUSTED|Insufficient\w*Capacity|AllocationFailed|SkuNotAvailable": (
        "The cloud has none of these machines free. Wait, or choose other GPUs or another zone."
    ),
    r"label eks\.amazonaws\.com/capacityType is not allowed": "In Auto Mode, use the platform eks-auto.",
    r"max node group size reached|max (cluster|total) .*reached|exceed limits": "Raise the node pool's limit, or wait.",
    r"in backoff": "It tries again by itself. The cloud's console says why the last try failed.",
}
_ALLOW = "Add a node pool that allows such nodes, or change what the run asks for."
# These blame the run for nodes that are missing, where a pool may only be at zero.
_PRESUME_NO_AUTOSCALER = ("node-selector", "no-nodes", "node-too-small", "too-few-nodes")


def verdict_on(evidence: Evidence, pods: Sequence[LivePod]) -> ScalingVerdict | None:
    """The gang needs all its pods, so one that gets no node outweighs those that do."""
    verdicts = filter(None, (newest_verdict(evidence.events_of(pod.manifest)) for pod in pods[:64]))
    return min(verdicts, key=lambda verdict: verdict.is_adding, default=None)


def scaling_up(verdict: ScalingVerdict) -> Diagnosis:
    cause = f"No node has room yet, and the autoscaler is adding some: {verdict.said}.{_earlier(verdict)}"
    return Diagnosis("scaling-up", cause, _fix(verdict) or "Wait. If no node comes, the cloud lacks capacity or quota.")


def with_refusal(found: Diagnosis, verdict: ScalingVerdict) -> Diagnosis:
    """`found` goes by the nodes that are there."""
    cause = f"{found.cause} The autoscaler adds no node: {verdict.said}.{_earlier(verdict)}"
    fix = _fix(verdict) or (_ALLOW if found.reason in _PRESUME_NO_AUTOSCALER else "")
    return Diagnosis("not-scaling-up", cause, fix) if fix else Diagnosis(found.reason, cause, found.fix)


def _earlier(verdict: ScalingVerdict) -> str:
    return f" An earlier try failed: {verdict.failure}." if verdict.failure else ""


def _fix(verdict: ScalingVerdict) -> str:
    said = f"{verdict.failure} {verdict.said}"
    return next((fix for pattern, fix in _FIXES.items() if re.search(pattern, said, re.IGNORECASE)), "")
