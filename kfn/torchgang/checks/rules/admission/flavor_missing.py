"""A ClusterQueue names a ResourceFlavor, or a flavor names a Topology, that is not among those beside it. The queue is
inactive until that exists. A warning, as the cluster may have it."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import cluster_queue
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.errors import suggest
from torchgang.kube.catalog import Kind
from torchgang.kube.objects import FieldPath, Object, mappings, name_of, text
from torchgang.workloads.queueing import FLAVOR, TOPOLOGY


def check_gang(target: Target) -> Iterator[Fault]:
    for holder, path, kind, name in _references(target):
        beside = [name_of(each) for each in target.context.catalog.nearest(kind)]
        is_missing = name and not target.catalog.has(kind, name) and all(map(is_known, [name, *beside]))
        if is_missing and (beside or kind in target.context.complete):
            fix = f"Create it, or name another. {suggest(name, beside) if beside else ''}".strip()
            yield Fault(
                (holder, path), f"There is no {kind[1]} {name}, so the queue admits nothing.", fix, proven=False
            )


def _references(target: Target) -> Iterator[tuple[Object, FieldPath, Kind, str]]:
    queue = cluster_queue(target) or {}
    for group, resources in enumerate(mappings(queue, "spec", "resourceGroups")):
        for number, entry in enumerate(mappings(resources, "flavors")):
            yield queue, ("spec", "resourceGroups", group, "flavors", number, "name"), FLAVOR, text(entry, "name")
            if flavor := target.find(FLAVOR, text(entry, "name")):
                yield flavor, ("spec", "topologyName"), TOPOLOGY, text(flavor, "spec", "topologyName")
