"""Every ResourceFlavor that could give the pods a resource has a label that they exclude, has a taint that they do not
tolerate, or lacks the level of topology that they ask for. Kueue then never admits the workload."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.queues import cluster_queue
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.node_matching import barring_taints, satisfies, spelled, terms_of
from torchgang.kube.objects import Object, annotations_of, mappings, name_of, text, text_map, texts
from torchgang.kube.resources import pod_requests
from torchgang.workloads.queueing import FLAVOR, TOPOLOGY

_LEVELS = [f"kueue.x-k8s.io/podset-{kind}-topology" for kind in ("required", "preferred", "slice-required")]


def check_gang(target: Target) -> Iterator[Fault]:
    for resources in () if target.gang.partial else mappings(cluster_queue(target), "spec", "resourceGroups"):
        flavors = [target.find(FLAVOR, text(each, "name")) for each in mappings(resources, "flavors")]
        for group in target.groups:
            if not flavors or pod_requests(group.pod).keys().isdisjoint(texts(resources, "coveredResources")):
                continue
            reasons = [
                (_misfit(flavor, group.pod) or _lacks_level(target, flavor, group.template)) if flavor else ""
                for flavor in flavors
            ]
            if all(reasons) and all(map(is_known, reasons)):
                yield Fault(
                    target.at_template(group, "spec"),
                    f"No flavor of the queue fits these pods, so they are never admitted: {'; '.join(reasons[:3])}.",
                    "Give the pods the nodeSelector, tolerations and topology of one flavor, or use another queue.",
                )


def _lacks_level(target: Target, flavor: Object, template: Object) -> str:
    level = next(filter(None, map(annotations_of(template).get, _LEVELS)), None)
    if level and not (name := text(flavor, "spec", "topologyName")):
        return f"{name_of(flavor)} has no topologyName, and the pods ask for the level {level}"
    topology = target.find(TOPOLOGY, name) if level else None
    levels = [text(each, "nodeLabel") for each in mappings(topology, "spec", "levels")]
    return (
        f"{name_of(flavor)} has the levels {listed(levels)}, and not {level}" if levels and level not in levels else ""
    )


def _misfit(flavor: Object, pod: Object) -> str:
    tolerations = mappings(pod, "tolerations") + mappings(flavor, "spec", "tolerations")
    labels = text_map(flavor, "spec", "nodeLabels")
    node = {"metadata": {"labels": labels}, "spec": {"taints": mappings(flavor, "spec", "nodeTaints")}}
    taints = barring_taints(node, {"tolerations": tolerations})
    if taints and all(is_known(value) for each in tolerations + taints for value in text_map(each).values()):
        return f"{name_of(flavor)} has the taint {text(taints[0], 'key')}"
    # Kueue leaves the labels that a flavor lacks to the scheduler.
    unmet = [[one for one in term if text(one, "key") in labels and not satisfies(node, one)] for term in terms_of(pod)]
    if not all(unmet):
        return ""
    key = text(unmet[0][0], "key")
    return f"{name_of(flavor)} has {key}={labels[key]}, and the pods ask for {spelled(unmet[0][0])}"
