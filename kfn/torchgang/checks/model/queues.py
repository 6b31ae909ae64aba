"""The queue that a workload waits in, and what it asks of it."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import Object, labels_of, text
from torchgang.kube.resources import Amounts, pod_requests
from torchgang.workloads.gang import ReplicaGroup
from torchgang.workloads.queueing import CLUSTER_QUEUE, LOCAL_QUEUE

from .context import Target


def is_queued(target: Target) -> bool:
    return KUEUE_QUEUE in labels_of(target.gang.manifest)


def cluster_queue(target: Target) -> Object | None:
    local = target.find(LOCAL_QUEUE, labels_of(target.gang.manifest).get(KUEUE_QUEUE, ""))
    return target.find(CLUSTER_QUEUE, text(local, "spec", "clusterQueue")) if local else None


def demand(groups: Iterable[ReplicaGroup], section: str = "requests") -> Amounts:
    total: Amounts = defaultdict(Fraction)
    for group in groups:
        for name, amount in pod_requests(group.pod, section).items():
            total[name] += amount * min(group.at_once, group.size)
    return dict(total)
