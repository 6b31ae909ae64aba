"""A run that has finished, has failed or was stopped."""

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import counted, one_line
from torchgang.kube.objects import text

from .backoff import disruption_of
from .crash import first_crash


def explain(evidence: Evidence) -> Diagnosis | None:
    revision = evidence.revision
    if evidence.state == "Succeeded":
        return Diagnosis("finished", "The run has finished.")
    if evidence.state == "Stopping":
        left = sum(not pod.has_ended for pod in evidence.pods)
        return Diagnosis("stopped", f"The run is stopping, with {counted(left, 'pod')} still to end.")
    if evidence.state == "Stopped":
        return Diagnosis(
            "stopped", "The run was stopped or is suspended.", "Submit it again to resume; remove any `suspend` first."
        )
    if (failure := revision.failure) is None:
        return None
    said = one_line(text(failure, "message") or text(failure, "reason") or "its controller gives no reason")
    if text(failure, "reason") == "DeadlineExceeded":
        seconds = revision.gangs[0].deadline_seconds
        return Diagnosis("deadline", f"The run passed its deadline of {seconds} s.", "Raise activeDeadlineSeconds.")
    if crash := first_crash(evidence, evidence.pods):
        return crash
    if disrupted := next(filter(None, (disruption_of(evidence, pod) for pod in evidence.pods)), None):
        return Diagnosis(
            "preempted",
            f"{disrupted}, and that failed the run.",
            "Submit it again, and let its policy ignore evictions.",
        )
    return Diagnosis(
        "failed", f"The run has failed, and no pod is left to say why: {said}.", "Submit it again and follow its logs."
    )
