"""Volcano's reasons for holding a gang back."""

from fractions import Fraction

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.format import counted, one_line
from torchgang.kube.manifests import VOLCANO_GROUP, VOLCANO_QUEUE
from torchgang.kube.objects import Object, annotations_of, condition, integer, mapping, name_of, namespace_of, text
from torchgang.kube.quantities import figure, spell
from torchgang.kube.resources import amounts

from .nodes import UNFINISHED, from_nodes
from .nodes import explain as explain_nodes

POD_GROUPS = "podgroups.scheduling.volcano.sh"
_QUEUES = "queues.scheduling.volcano.sh"


def explain_queue(evidence: Evidence) -> Diagnosis | None:
    """Volcano refuses a PodGroup whose queue is not open. Its scheduler then says nothing of the pods."""
    gang = evidence.revision.gangs[0]
    if evidence.state != "Pending" or len(evidence.unplaced) < len(evidence.pods):
        return None
    names = [text(each, "spec", "queue") for each in gang.supplied if text(each, "kind") == "PodGroup"]
    names += [annotations_of(group.template).get(VOLCANO_QUEUE, "") for group in gang.groups]
    name = next(filter(None, names), None)
    return _shut(evidence, name) if name and _QUEUES in evidence.kubectl.resources else None


def _shut(evidence: Evidence, name: str) -> Diagnosis | None:
    if (queues := evidence.get(_QUEUES)) is None:
        return None
    state = {name_of(each): text(each, "status", "state") or "Open" for each in queues}.get(name)
    if state == "Open":
        return None
    cause = f"Volcano's queue {name} {f'is {state}' if state else 'does not exist'}."
    return Diagnosis("queue-missing", cause, f"Name an open one from {evidence.kubectl_command(f'get {_QUEUES}')}.")


def explain(evidence: Evidence) -> Diagnosis | None:
    ours = [pod for pod in evidence.unplaced if text(pod.spec, "schedulerName") == "volcano"]
    # A VolcanoJob has no pods until its group has left the queue.
    if not ours and not (evidence.revision.gangs[0].api.needs_volcano and not evidence.pods):
        return None
    named = [name for pod in ours[:1] if (name := annotations_of(pod.manifest).get(VOLCANO_GROUP))]
    groups = evidence.belonging(POD_GROUPS, *named)
    if groups == [] and named:
        return Diagnosis(
            "pod-group-missing", f"The pods join the PodGroup {named[0]}, which does not exist.", "Create it."
        )
    return next(filter(None, (_explain_group(evidence, group) for group in groups or ())), None)


def _explain_group(evidence: Evidence, group: Object) -> Diagnosis | None:
    name, minimum = text(group, "spec", "queue") or "default", integer(group, "spec", "minMember") or 1
    if minimum > sum(gang.size for gang in evidence.revision.gangs):
        cause = f"The gang's minimum is {minimum}, and the run has only {counted(evidence.revision.size, 'pod')}."
        return Diagnosis("gang-too-large", cause, f"Set the minimum to {evidence.revision.size}.")
    queue = next((each for each in evidence.get(_QUEUES) or () if name_of(each) == name), None)
    if answer := _shut(evidence, name) or (queue and _against_quota(group, queue)):
        return answer
    said = one_line(text(condition(group, "Unschedulable"), "message"))
    is_queued = text(group, "status", "phase") in ("", "Pending")
    # Volcano also keeps a gang in its queue while the cluster lacks room, and then says only that it is unschedulable.
    by_nodes = explain_nodes(evidence) if evidence.pods else from_nodes(evidence)
    if (said or is_queued) and by_nodes and by_nodes.reason != "unschedulable":
        return by_nodes
    if is_queued:
        events = (text(each, "message") for each in evidence.events_of(group, reason="Unschedulable"))
        said = one_line(next((each for each in events if "tasks in gang" not in each), ""))
        if "quota insufficient" in said and (holders := _idle_holders(evidence, name)):
            cause = f"Volcano's queue {name} reserves quota for {', '.join(holders[:4])}, whose pods are gone."
            return Diagnosis("quota-held", cause, "Delete what has failed or is suspended there.")
        cause = f"The gang waits in Volcano's queue {name}: {said or 'it has not been let in yet'}."
        return Diagnosis("queued", cause, "Wait for other runs to end, or ask for less.")
    if not said:
        return None
    cause = f"Volcano cannot place {minimum} pods at once: {said}."
    return Diagnosis("gang-unschedulable", cause, "Wait, add nodes, or ask for less.")


def _idle_holders(evidence: Evidence, queue: str) -> list[str]:
    """A PodGroup outlives its Job's pods, and is then queued again."""
    groups = evidence.get(POD_GROUPS, "--all-namespaces") or evidence.get(POD_GROUPS) or ()
    return [
        f"{namespace_of(group)}/{text(group, 'metadata', 'ownerReferences', 0, 'name') or name_of(group)}"
        for group in groups
        if (text(group, "spec", "queue"), text(group, "status", "phase")) == (queue, "Inqueue")
        and mapping(group, "spec", "minResources")
        and condition(group, "Scheduled")  # so it has run before
        and not _has_pods(evidence, group)
    ]


def _has_pods(evidence: Evidence, group: Object) -> bool:
    pods = evidence.get("pods", f"--namespace={namespace_of(group)}", UNFINISHED)
    return pods is None or any(annotations_of(pod).get(VOLCANO_GROUP) == name_of(group) for pod in pods)


def _against_quota(group: Object, queue: Object) -> Diagnosis | None:
    most, used = amounts(mapping(queue, "spec", "capability")), amounts(mapping(queue, "status", "allocated"))
    for name, wanted in amounts(mapping(group, "spec", "minResources")).items():
        needs = f"The gang needs {spell(name, wanted)}, and Volcano's queue {name_of(queue)}"
        if name in most and wanted > most[name]:
            return Diagnosis(
                "over-quota",
                f"{needs} allows {figure(name, most[name])}.",
                "Use fewer or smaller pods, or another queue.",
            )
        if name in most and text(group, "status", "phase") == "Pending" and wanted > most[name] - used.get(name, 0):
            cause = (
                f"{needs} has {figure(name, max(most[name] - used[name], Fraction()))} of {figure(name, most[name])} "
                "free."
            )
            return Diagnosis("queued", cause, "Wait for other runs to end, or ask for less.")
    return None
