"""The whole gang asks for more than its Kueue ClusterQueue, its Volcano Queue or its namespace's ResourceQuota can ever
give, so it waits for good. Nothing is said if a ClusterQueue may borrow without limit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from torchgang.checks.model.context import Target
from torchgang.checks.model.limits import hard_quotas
from torchgang.checks.model.pod_group import VOLCANO, pod_groups
from torchgang.checks.model.queues import cluster_queue, demand
from torchgang.checks.rule import Fault
from torchgang.kube.manifests import VOLCANO_QUEUE
from torchgang.kube.objects import Object, annotations_of, mapping, mappings, name_of, text
from torchgang.kube.quantities import figure, quantity, spell
from torchgang.kube.resources import Amounts, amounts
from torchgang.workloads.gang import ReplicaGroup


def check_gang(target: Target) -> Iterator[Fault]:
    for holder, limits, groups in _limits(target):
        needs = demand(groups) | {f"limits.{name}": amount for name, amount in demand(groups, "limits").items()}
        for key, wanted in needs.items():
            if key in limits and wanted > limits[key]:
                name = key.removeprefix("limits.")
                yield Fault(
                    target.at_container(groups[0], "resources"),
                    f"The pods {'need' if key == name else 'have limits of'} {spell(name, wanted)} together, and "
                    f"{holder} allows {figure(name, limits[key])}, so they never all start.",
                    "Use fewer or smaller pods, or raise the quota.",
                )


def _limits(target: Target) -> Iterator[tuple[str, Amounts, list[ReplicaGroup]]]:
    groups = target.groups
    if any(launch.is_elastic for _, launch in target.peers) or "kueue.x-k8s.io/job-min-parallelism" in annotations_of(
        target.gang.manifest
    ):
        return
    if queue := cluster_queue(target):
        # One group's pods take one flavor. Several groups may take several.
        yield f"the ClusterQueue {name_of(queue)}", _kueue_limits(queue, max if len(groups) == 1 else sum), groups
    for gang in pod_groups(target):
        own = target.catalog.all(VOLCANO)
        name = text(own[0] if own else gang.place[0], "spec", "queue") or gang.groups[0].annotations(0).get(
            VOLCANO_QUEUE, ""
        )
        if gang.minimum >= (target.gang.minimum or gang.pods) and (queue := target.find((VOLCANO[0], "Queue"), name)):
            yield f"the Queue {name}", amounts(mapping(queue, "spec", "capability")), _needed(target, gang.groups)
    for name, hard in hard_quotas(target) if target.needs_its_peers else ():
        workers = [group for group in groups if group.role != "helper"]
        yield f"the ResourceQuota {name}", hard, _needed(target, workers)


def _needed(target: Target, groups: list[ReplicaGroup]) -> list[ReplicaGroup]:
    """Only Kueue makes an elastic run wait for the quota of all its pods."""
    return [replace(group, at_once=min(group.at_once, target.gang.minimum or group.at_once)) for group in groups]


def _kueue_limits(queue: Object, combine: Callable[[list[Fraction]], Fraction | int]) -> Amounts:
    borrows = text(queue, "spec", "cohortName") or text(queue, "spec", "cohort")
    quotas: dict[str, list[Fraction | None]] = {}
    for flavor in (
        flavor for each in mappings(queue, "spec", "resourceGroups") for flavor in mappings(each, "flavors")
    ):
        for resource in mappings(flavor, "resources"):
            own, more = (
                quantity(resource.get("nominalQuota")),
                quantity(resource.get("borrowingLimit") if borrows else 0),
            )
            quotas.setdefault(text(resource, "name"), []).append(None if own is None or more is None else own + more)
    return {
        name: Fraction(combine([each or Fraction() for each in all_]))
        for name, all_ in quotas.items()
        if None not in all_
    }
