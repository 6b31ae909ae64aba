"""The pods request a resource that their ClusterQueue does not cover. Kueue refuses nothing, and leaves the workload
suspended for good, unless its configuration excludes that resource."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.queues import cluster_queue
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.objects import mappings, name_of, texts
from torchgang.kube.resources import pod_requests


def check_gang(target: Target) -> Iterator[Fault]:
    if not (queue := cluster_queue(target)):
        return
    covered = {name for each in mappings(queue, "spec", "resourceGroups") for name in texts(each, "coveredResources")}
    for group in target.groups:
        missing = sorted(filter(is_known, pod_requests(group.pod).keys() - covered))
        if missing and all(map(is_known, covered)):
            yield Fault(
                target.at_container(group, "resources"),
                f"The ClusterQueue {name_of(queue)} does not cover {listed(missing)}, so this is never admitted.",
                "Add it to the queue's coveredResources and give it a quota, or do not request it.",
            )
