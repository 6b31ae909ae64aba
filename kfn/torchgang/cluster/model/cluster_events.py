"""Kubernetes' events: when each happened, and what the autoscalers' say of a pod."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from torchgang.format import one_line
from torchgang.kube.objects import Object, mapping, moment, text

# Cluster Autoscaler's, and Karpenter's, which also runs EKS Auto Mode and AKS's auto-provisioning.
_ADDING = ("TriggeredScaleUp", "Nominated")
_NOT_ADDING = ("FailedScaleUp", "NotTriggerScaleUp")
# Karpenter shares the reason FailedScheduling with the scheduler, and its name differs between clouds.
_KARPENTER_FAILED = "Failed to schedule pod, "


@dataclass(frozen=True, kw_only=True)
class ScalingVerdict:
    is_adding: bool
    said: str
    failure: str  # the cloud's answer to the last try that failed, which the next try's event does not repeat


def happened(event: Object) -> datetime:
    times = (
        moment(event, "lastTimestamp"),
        moment(event, "eventTime"),
        moment(mapping(event, "series"), "lastObservedTime"),
    )
    return max(times)


def newest_verdict(events: Iterable[Object]) -> ScalingVerdict | None:
    verdicts = [
        event
        for event in events
        if text(event, "reason") in _ADDING + _NOT_ADDING or text(event, "message").startswith(_KARPENTER_FAILED)
    ]
    if not verdicts:
        return None
    # Times are whole seconds, and a try can fail within one.
    verdicts.sort(key=lambda event: (happened(event), text(event, "reason") not in _ADDING), reverse=True)
    said = one_line(text(verdicts[0], "message"), 600)
    failure = next((one_line(text(each, "message")) for each in verdicts if each["reason"] == "FailedScaleUp"), said)
    return ScalingVerdict(is_adding=verdicts[0]["reason"] in _ADDING, said=said, failure=failure * (failure != said))
