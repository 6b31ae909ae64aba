"""What Kueue and Volcano make of a workload and of their own objects."""

import json

from torchgang.kube.manifests import MULTIKUEUE, VOLCANO_GROUP, VOLCANO_QUEUE
from torchgang.kube.objects import Object, annotations_of, mappings, text, texts

from .gang import Gang

KUEUE = "kueue.x-k8s.io"
LOCAL_QUEUE, CLUSTER_QUEUE = (KUEUE, "LocalQueue"), (KUEUE, "ClusterQueue")
FLAVOR, TOPOLOGY = (KUEUE, "ResourceFlavor"), (KUEUE, "Topology")
# A LocalQueue of this name takes every workload that names none.
DEFAULT_QUEUE = "default"
WITHOUT_MULTIKUEUE = "Remove managedBy (in a Run, kueue.multiKueue), or name a queue that has worker clusters."


def is_left_to_multikueue(workload: Object) -> bool:
    return text(workload, "spec", "managedBy") == MULTIKUEUE


def admission_checks(cluster_queue: Object) -> set[str]:
    """The plain list is v1beta1's."""
    rules = mappings(cluster_queue, "spec", "admissionChecksStrategy", "admissionChecks")
    return {*(text(rule, "name") for rule in rules), *texts(cluster_queue, "spec", "admissionChecks")}


def volcano_reserves_for(gang: Gang) -> bool:
    """A PodGroup that a controller makes reserves its queue's quota, also while the gang has no pods."""
    if gang.partial:
        return VOLCANO_QUEUE in json.dumps(gang.manifest["spec"])
    return any(
        text(group.pod, "schedulerName") == "volcano" and VOLCANO_GROUP not in annotations_of(group.template)
        for group in gang.groups
    )
