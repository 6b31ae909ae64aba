"""Pods that are refused, or that no controller makes."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.cluster_events import happened
from torchgang.cluster.model.revisions import Revision
from torchgang.format import duration, one_line
from torchgang.kube.objects import created, text
from torchgang.kube.quantities import quantity

_PATIENCE_SECONDS = 30
_QUOTA = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")
# The server quotes the whole value, and an event keeps only the start of that.
_DUMP = re.compile(r": Invalid value: (\[|\{|\w+\.\w+\{).*", re.DOTALL)


def explain(evidence: Evidence) -> Diagnosis | None:
    revision = evidence.revision
    if not evidence.lacks_pods or evidence.state not in ("Pending", "Running"):
        return None
    # Events have whole seconds. A refusal older than the last pod is over.
    last_made = max([created(pod.manifest) for pod in evidence.pods], default=revision.created)
    for event in evidence.events_of(*revision.workloads, *evidence.jobs):
        if (
            re.fullmatch(r"Failed\w*Create\w*|\w*CreationFailed", text(event, "reason"))
            and happened(event) >= last_made
        ):
            return _refusal(evidence, text(event, "message"))
    for gang in revision.gangs:
        manager = text(gang.manifest, "spec", "managedBy")
        if gang.manifest.get("status") or evidence.pods or evidence.jobs not in ([], [gang.manifest]):
            continue
        if (age := evidence.since(revision.created)) > _PATIENCE_SECONDS:
            cause = (
                f"No controller has touched this {gang.api} in {duration(age)}, "
                f"so {manager or 'its controller'} is not running."
            )
            return Diagnosis("controller-missing", cause, "Install or repair it, or use a plain Job.")
    return None


def _refusal(evidence: Evidence, message: str) -> Diagnosis:
    if found := re.search(r'violates PodSecurity "(\w+)[^"]*": (.*)', message):
        broken = one_line(re.sub(r" \([^()]*\)", "", found[2]))
        cause = f"The namespace's Pod Security level, {found[1]}, refuses the pods for: {broken}."
        return Diagnosis("pod-security", cause, "Change these in the pod, or use a namespace with a lower level.")
    if found := _QUOTA.search(message):
        return _exceeded(evidence.revision, *found.groups())
    if found := re.search(r"failed quota: (\S+): must specify (.*)", message):
        cause = f"The ResourceQuota {found[1]} refuses pods that do not specify {one_line(found[2])}."
        return Diagnosis("resource-quota", cause, "Add that under resources.")
    said = one_line(_DUMP.sub(" cannot have this value", message.partition("forbidden: ")[2] or message))
    fix = (
        "Create what is missing, or change the run."
        if "not found" in said
        else f"Change the run, and submit it {evidence.again}."
    )
    return Diagnosis("pods-refused", f"The pods cannot be made: {said}.", fix)


def _exceeded(revision: Revision, quota: str, *figures: str) -> Diagnosis:
    wanted, used, most = (dict(pair.split("=") for pair in part.split(",")) for part in figures)
    # The refused pod stands for all only if they are alike.
    pods = revision.size if len(revision.pod_groups) == 1 else 1
    too_much = [name for name in wanted if pods * (quantity(wanted[name]) or 0) > (quantity(most[name]) or 0)]
    name = (too_much or list(wanted))[0]
    cause = (
        f"The ResourceQuota {quota} refuses a pod: it needs {wanted[name]} of {name}, "
        f"and {used[name]} of {most[name]} are in use."
    )
    if too_much:
        fix = "The run alone needs more than that. Use fewer or smaller pods, or have the quota raised."
        return Diagnosis("resource-quota", cause, fix)
    return Diagnosis("resource-quota", cause, "Ask for less, end other runs, or have the quota raised.")
