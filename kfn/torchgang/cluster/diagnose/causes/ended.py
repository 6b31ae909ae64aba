"""A run that has finished, has failed or was stopped."""

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import counted, one_line
from torchgang.kube.objects import text
from torchgang_runtime.events import Reason

from .backoff import disruption_of
from .crash import first_crash
from .launcher import from_launcher, stored_ending


def explain(evidence: Evidence) -> Diagnosis | None:
    revision = evidence.revision
    if evidence.state == "Succeeded":
        return Diagnosis("finished", "The run has finished.")
    if evidence.state == "Stopping":
        left = sum(not pod.has_ended for pod in evidence.pods)
        return Diagnosis("stopped", f"The run is stopping, with {counted(left, 'pod')} still to end.")
    if evidence.state == "Stopped":
        return _stopped(evidence)
    if (failure := revision.failure) is None:
        return None
    said = one_line(text(failure, "message") or text(failure, "reason") or "its controller gives no reason")
    if text(failure, "reason") == "DeadlineExceeded":
        seconds = revision.gangs[0].deadline_seconds
        return Diagnosis("deadline", f"The run passed its deadline of {seconds} s.", "Raise activeDeadlineSeconds.")
    crash = first_crash(evidence, evidence.pods)
    if crash and crash.reason != Reason.STOPPED:
        return crash
    if disrupted := next(filter(None, (disruption_of(evidence, pod) for pod in evidence.pods)), None):
        return Diagnosis(
            "preempted",
            f"{disrupted}, and that failed the run.",
            f"Submit it {evidence.again}, and let its policy ignore evictions.",
        )
    last = stored_ending(evidence.stored_lines, since=revision.created)
    if last and last.cause.reason not in (Reason.STOPPED, Reason.FINISHED):
        return from_launcher(evidence, last.cause, last)
    fix = (
        f"{evidence.command('logs')} shows what it printed."
        if evidence.stored_lines
        else f"Submit it {evidence.again} and follow its logs."
    )
    return crash or Diagnosis("failed", f"The run has failed, and no pod is left to say why: {said}.", fix)


def _stopped(evidence: Evidence) -> Diagnosis:
    cause = "The run was stopped or is suspended."
    fix = f"Submit it {evidence.again} to resume, without `suspend` if the Run has that."
    if not (last := evidence.event):
        return Diagnosis("stopped", cause, fix)
    if last.progress:
        cause += f" It was at step {last.progress.step}, and step {last.progress.saved} is saved."
    if last.cause and last.cause.reason != Reason.STOPPED:
        cause += f" Before that: {one_line(last.cause.message)}."
    return Diagnosis("stopped", cause, f"{fix} {evidence.command('logs')} shows what it printed.", last.stragglers)
