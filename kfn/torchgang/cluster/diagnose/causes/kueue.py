"""Kueue's reasons for holding a workload back."""

import re

from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.queues import KUEUE_WORKLOADS, never_starts, queues_of
from torchgang.format import one_line
from torchgang.kube.manifests import KUEUE_PRIORITY, KUEUE_QUEUE
from torchgang.kube.objects import Object, condition, dig, labels_of, mappings, name_of, text
from torchgang.kube.quantities import figure, quantity, spell
from torchgang.workloads.queueing import is_left_to_multikueue

_PATIENCE_SECONDS = 15
_ABOVE_QUOTA = re.compile(
    r"insufficient quota for (\S+) in flavor (\S+?),"
    r".*?(?:requests \((\S+)\) \+ .*?)?request \((\S+)\) > maximum capacity \((\S+)\)"
)
_IN_USE = re.compile(r"insufficient unused quota for (\S+) in flavor (\S+?), (\S+) more needed")
_NO_FLAVOR = re.compile(r"untolerated taint|doesn't match node affinity|TopologyAwareScheduling|requested level")


def explain(evidence: Evidence) -> Diagnosis | None:
    gang = evidence.revision.gangs[0]
    if not evidence.pods and evidence.state != "Running" and (found := never_starts(evidence.kubectl, gang)):
        return Diagnosis("never-starts", *found)
    is_dispatched = evidence.state == "Pending" and is_left_to_multikueue(gang.manifest)
    if is_dispatched and (worker := text(evidence.belonging(KUEUE_WORKLOADS), 0, "status", "clusterName")):
        cause = f"MultiKueue has sent the run to the cluster {worker}, where it has not started."
        return Diagnosis("elsewhere", cause, "Ask why there, with --context.")
    if evidence.state != "Queued":
        return None
    queue = labels_of(evidence.revision.workloads[0]).get(KUEUE_QUEUE)
    if KUEUE_WORKLOADS not in evidence.kubectl.resources:
        cause = (
            f"The run is suspended for the queue {queue}, and this cluster has no Kueue to resume it: "
            "its CRDs are missing."
        )
        return Diagnosis("crd-missing", cause, "Install Kueue, or remove the queue label and `suspend`.")
    workloads = evidence.belonging(KUEUE_WORKLOADS)
    if workloads is None:
        return Diagnosis(
            "queued", f"The run waits in Kueue's queue {queue}.", "Ask for the right to list Kueue's Workloads."
        )
    return _explain_workload(evidence, workloads[-1]) if workloads else _without_workload(evidence)


def _without_workload(evidence: Evidence) -> Diagnosis:
    wanted = labels_of(evidence.revision.workloads[0]).get(KUEUE_PRIORITY, "")
    classes = evidence.get("workloadpriorityclasses.kueue.x-k8s.io") if wanted else None
    if classes is not None and wanted not in map(name_of, classes):
        cause = f"The WorkloadPriorityClass {wanted} does not exist, so Kueue cannot queue the run."
        fix = f"Name one that {evidence.kubectl_command('get workloadpriorityclasses')} lists."
        return Diagnosis("priority-class-missing", cause, fix)
    if evidence.since(evidence.revision.created) < _PATIENCE_SECONDS:
        return Diagnosis("starting", "The run is new, and Kueue has not queued it yet.")
    cause = "Kueue has made no Workload for this run, so it is not running or does not manage this kind."
    return Diagnosis("controller-missing", cause, "Ask the administrator to check Kueue's integrations.")


def _explain_workload(evidence: Evidence, workload: Object) -> Diagnosis:
    queue = text(workload, "spec", "queueName")
    if dig(workload, "spec", "active") is False:
        evicted = condition(workload, "Evicted")
        again = f"with {evidence.command('stop')}, and submit it {evidence.again}."
        # An earlier eviction's condition stays when someone deactivates the Workload.
        if "Deactivated" in text(evicted, "reason") and (said := text(evicted, "message").partition(" due to ")[2]):
            cause = f"Kueue has deactivated this run, due to {one_line(said)}."
            return Diagnosis("evicted", cause, f"Put that right, stop the run {again}")
        return Diagnosis("stopped", "Kueue's Workload for this run is deactivated.", f"Stop the run {again}")
    waiting = _why_waiting(evidence, queue, text(condition(workload, "QuotaReserved", status="False"), "message"))
    if evicted := condition(workload, "Evicted"):
        if text(evicted, "reason") == "Preempted":
            how = (
                "a workload of higher priority"
                if "prioritization" in text(evicted, "message")
                else "another queue's workload"
            )
            cause = f"Kueue preempted this run for {how}. {waiting.cause}"
            return Diagnosis(
                "preempted", cause, "It resumes when the quota is free. A higher priority class protects it."
            )
        cause = f"Kueue evicted this run ({text(evicted, 'reason')}): {one_line(text(evicted, 'message'))}."
        return Diagnosis(
            "evicted", cause, "It is queued again. If its pods were not ready in time, ask why once they exist."
        )
    for check in mappings(workload, "status", "admissionChecks"):
        if condition(workload, "QuotaReserved") and text(check, "state") != "Ready":
            cause = (
                f"The run has its quota, and waits for the admission check {text(check, 'name')}: "
                f"{one_line(text(check, 'message') or text(check, 'state'))}."
            )
            return Diagnosis("admission-check", cause, "Wait, or ask the administrator about that check.")
    if condition(workload, "Admitted"):
        return Diagnosis("starting", "Kueue has admitted the run, and is about to start it.")
    return waiting


def _why_waiting(evidence: Evidence, queue: str, message: str) -> Diagnosis:
    if found := re.search(r"(\w+Queue) (\S+) doesn't exist", message):
        return Diagnosis(
            "queue-missing",
            f"The {found[1]} {found[2]} does not exist.",
            f"Name one that {evidence.kubectl_command('get localqueues')} lists.",
        )
    if found := re.search(r"(\w+Queue) (\S+) is (inactive|stopped)", message):
        inactive = (condition(each, "Active", status="False") for each in reversed(queues_of(evidence.kubectl, queue)))
        said = one_line(text(next(filter(None, inactive), None), "message"))
        cause = f"The {found[1]} {found[2]} admits nothing{f' ({said})' if said else ''}."
        return Diagnosis("queue-inactive", cause, "Ask its administrator, or name another queue.")
    if "doesn't match ClusterQueue selector" in message:
        cause = f"The ClusterQueue behind {queue} does not admit the namespace {evidence.kubectl.namespace}."
        return Diagnosis("queue-inactive", cause, "Have its namespaceSelector changed, or name another queue.")
    if found := re.search(r"resource (\S+) unavailable in ClusterQueue", message):
        cause = (
            f"The pods request {found[1]}, which the ClusterQueue behind {queue} does not cover, "
            "so they are never admitted."
        )
        return Diagnosis("resource-not-covered", cause, f"Have {found[1]} added to its coveredResources.")
    # With several flavors, one that is only busy may yet serve.
    if found := _IN_USE.search(message):
        cause = (
            f"The run waits in the queue {queue} until {spell(found[1], quantity(found[3]) or 0)} more of flavor "
            f"{found[2]} is free."
        )
        return Diagnosis("queued", cause, "Wait for other runs to end, or ask for less.")
    if found := re.search(r'topology "\S+" (allows|doesn.t allow) to fit.*', message):
        cause = f"The run has quota in the queue {queue}, but no place: {one_line(found[0])}."
        return Diagnosis("topology", cause, "Wait for nodes to be free, or ask for a wider or a preferred topology.")
    if found := _ABOVE_QUOTA.search(message):
        name, flavor, earlier, wanted, most = found.groups()
        needs = spell(name, (quantity(wanted) or 0) + (quantity(earlier) or 0))
        cause = (
            f"The run needs {needs}, and the whole quota of flavor {flavor} is {figure(name, quantity(most) or 0)}, "
            "so it is never admitted."
        )
        return Diagnosis("over-quota", cause, "Use fewer or smaller pods, or another queue.")
    if _NO_FLAVOR.search(message):
        cause = f"No flavor of the queue {queue} suits the pods, so they are never admitted: {one_line(message)}."
        return Diagnosis("no-flavor", cause, "Match the flavor's nodes, taints and topology, or name another queue.")
    said = f": {one_line(message)}" if message else ", behind others"
    return Diagnosis("queued", f"The run waits in the queue {queue}{said}.", "Wait, or ask the queue's administrator.")
