"""A run that has enough pods to train: how many do, and what keeps the others away."""

from collections.abc import Sequence
from dataclasses import replace

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence, Explainer
from torchgang.cluster.model.launcher_log import WORKING
from torchgang.format import counted, name_pods
from torchgang_runtime.events import Event

from . import running


def explain(evidence: Evidence, obstacles: Sequence[Explainer]) -> Diagnosis | None:
    """`obstacles` are the causes that keep a pod from running. In any other run they stop the training too."""
    if not evidence.revision.is_elastic or evidence.state != "Running" or not (event := evidence.event):
        return None
    if trouble := running.trouble(evidence, event):
        return trouble
    present = event.membership
    if not present or event.state not in WORKING:
        return None
    size = f"{present.nodes} of {counted(present.wanted, 'node')}"
    size += f" with {present.standby} on standby" * bool(present.standby)
    cause = f"The run trains on {size}{running.position(event)}."
    reason = "healthy" if present.nodes >= present.wanted else "below-size"
    if not present.missing:
        return Diagnosis(reason, cause, running.after_stacks(evidence))
    obstacle = next(filter(None, (explain(evidence) for explain in obstacles)), None) or _not_joined(evidence, event)
    count = max(evidence.revision.size - present.nodes - present.standby, len(present.missing))
    missing = f"{name_pods(map(str, present.missing), count)} {'is' if count == 1 else 'are'} missing"
    fix = " ".join(filter(None, [obstacle.fix, running.after_stacks(evidence)]))
    return replace(obstacle, reason=reason, cause=f"{cause} {missing.capitalize()}. {obstacle.cause}", fix=fix)


def _not_joined(evidence: Evidence, event: Event) -> Diagnosis:
    if evidence.pending:
        return Diagnosis("starting", f"Pod {evidence.pending[0].label} is starting: {running.start_of(evidence)}.")
    pod = next((pod for pod in evidence.latest if pod.is_active and pod.index in event.membership.missing), None)
    if pod is None:
        return Diagnosis("starting", "Its controller has yet to replace it.")
    if not pod.is_ready:
        fix = f"See {evidence.kubectl_command('get nodes')}."
        return Diagnosis("pod-lost", f"The node of pod {pod.label} seems to be down.", fix)
    own = evidence.log(pod).event
    cause = f"Pod {pod.label} runs, and has not joined yet. {running.doing(own) if own else ''}".strip()
    return Diagnosis("starting", cause, f"If that lasts, see {running.HOW_ELASTIC_PODS_MEET}.")
