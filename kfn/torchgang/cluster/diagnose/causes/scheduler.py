"""Pods that no scheduler looks at."""

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import duration
from torchgang.kube.objects import created, mappings, text

from .volcano import POD_GROUPS

_PATIENCE_SECONDS = 15


def explain(evidence: Evidence) -> Diagnosis | None:
    for pod in evidence.unplaced:
        if gates := [text(gate, "name") for gate in mappings(pod.spec, "schedulingGates")]:
            cause = f"Pod {pod.label} is held by the scheduling gate {', '.join(gates)}."
            return Diagnosis(
                "scheduling-gate", cause, "The controller that set the gate must remove it: see that it runs."
            )
        name, age = text(pod.spec, "schedulerName"), evidence.since(created(pod.manifest))
        if mappings(pod.manifest, "status", "conditions"):
            continue
        fix = "Install it, or take it out of the run."
        if name == "volcano" and POD_GROUPS not in evidence.kubectl.resources:
            cause = "The pods ask for the scheduler volcano, and this cluster has no Volcano: its CRDs are missing."
            return Diagnosis("scheduler-missing", cause, fix)
        if age > _PATIENCE_SECONDS and not (name == "volcano" and evidence.belonging(POD_GROUPS) != []):
            cause = (
                f"The scheduler {name} has not looked at pod {pod.label} in {duration(age)}, "
                "so it seems not to be running."
            )
            return Diagnosis("scheduler-missing", cause, fix)
    return None
