"""A TrainJob whose runtime has gone. Kubeflow then refuses every change to it."""

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.kube.objects import is_going, text
from torchgang.workloads.trainjob import RUNTIMES


def explain(evidence: Evidence) -> Diagnosis | None:
    gang = evidence.revision.gangs[0]
    is_deleted = is_going(gang.manifest)
    if not gang.partial or not (is_deleted or evidence.state == "Queued"):
        return None
    kind, name = (text(gang.manifest, "spec", "runtimeRef", key) for key in ("kind", "name"))
    # It may only be hidden from this user.
    if evidence.get(RUNTIMES[0] if kind == "TrainingRuntime" else RUNTIMES[1]) is None:
        return None
    cause = (
        f"The {kind} {name} is gone, and without it the TrainJob can never {'be deleted' if is_deleted else 'start'}."
    )
    remove = f"`torchgang delete {gang.name}{evidence.kubectl.flags}` removes the TrainJob."
    return Diagnosis("runtime-missing", cause, remove if is_deleted else f"Apply the runtime again. Otherwise {remove}")
