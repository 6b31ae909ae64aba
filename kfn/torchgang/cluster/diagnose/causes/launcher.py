"""What to do about each cause that a launcher names."""

from collections.abc import Iterable
from datetime import datetime

from torchgang.cluster.actions.stored_logs import Line
from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.status import experiment_of
from torchgang.format import one_line
from torchgang.kube.trials import as_flags
from torchgang_runtime import contract, events
from torchgang_runtime.events import Cause, Event, Reason

from . import nccl

_FIXES = {
    Reason.FINISHED: "",
    Reason.SUPERSEDED: "",
    Reason.STOPPED: "Submit it {again} to resume.",
    Reason.PEERS_MISSING: "Submit it {again}, and ask why while it waits.",
    Reason.POD_LOST: "Look at that pod's memory limit and at its node's events, and submit it {again}.",
    Reason.GPU_OUT_OF_MEMORY: "Lower the batch size, shard the model, or use larger GPUs.",
    Reason.OUT_OF_MEMORY: "Raise resources.limits.memory, which /dev/shm counts against too, and submit it {again}.",
    Reason.NODE_FAULT: "Cordon that node, so that no pod lands on it again.",
    Reason.NETWORK: "Fix that and submit it {again}, or train over TCP with --set network=pod.",
    Reason.VOLUME: "See to the output volume, and submit it {again}.",
}


def of_cause(cause: Cause, name: str, flags: str, node: str = "", again: str = "again") -> Diagnosis:
    """`name` and kubectl's `flags` go into the commands that it advises."""
    said = f"{cause.message[:1].upper()}{one_line(cause.message[1:], 600)}."
    if cause.reason == Reason.NODE_FAULT and node:
        return Diagnosis(cause.reason, said, f"Keep new pods off its node: `kubectl cordon {one_line(node)}{flags}`.")
    if cause.reason == Reason.CRASHED and (found := nccl.explain(said, [cause.message], again)):
        return found
    if cause.reason in _FIXES:
        return Diagnosis(cause.reason, said, _FIXES[cause.reason].format(again=again))
    reason = cause.reason if cause.reason == Reason.STALLED else Reason.CRASHED
    return Diagnosis(reason, said, f"Fix that and submit it {again}. `torchgang logs {name}{flags}` shows the rest.")


def from_launcher(evidence: Evidence, cause: Cause, event: Event | None = None) -> Diagnosis:
    """`event` is that of the pod at fault, if the cause has one."""
    answer = of_cause(
        cause, evidence.revision.name, evidence.kubectl.flags, event.node if event else "", evidence.again
    )
    if answer.reason == Reason.CRASHED and (found := nccl.from_logs(evidence, answer.cause)):
        return found
    if answer.reason not in (Reason.CRASHED, Reason.GPU_OUT_OF_MEMORY, Reason.STALLED) or not evidence.revision.is_ours:
        return answer
    last = event or evidence.event
    progress, experiment = last.progress if last else None, experiment_of(evidence.revision, last)
    has_saved_nothing = (progress and not progress.saved) or (last and not last.generation)
    if not experiment or has_saved_nothing or "--continue" in evidence.revision.submitted_with:
        return answer
    kept = f"go on from step {progress.saved}" if progress else "keep what this one has saved"
    going_on = f"Changed code or params are a new experiment, which starts at step 0. To {kept}"
    flags = as_flags(evidence.revision.trial | {"experiment": experiment})
    return Diagnosis(answer.reason, answer.cause, f"{answer.fix} {going_on}, add {flags}.")


def stored_ending(lines: Iterable[Line], since: datetime | None = None) -> Event | None:
    """Of the last events of all pods, the one that best says why the run has ended."""
    found = filter(None, (events.from_line(line.text) for line in lines))
    recent = [event for event in found if event.cause and (since is None or event.time >= since.timestamp())]
    newest = max((event.generation for event in recent), default=0)

    def weight(event: Event) -> tuple[bool, bool, bool, float]:
        is_last = event.generation in (0, newest)
        # A pod that was told to stop only followed another. One that was killed has left nothing but the others' word.
        is_own = event.kind == "ended" and event.exit_status != contract.EXIT_STOPPED
        return is_last, is_own, event.cause.reason == Reason.POD_LOST, event.time

    return max(recent, key=weight, default=None)
