"""The Service behind the head's address does not select the head, so it has no record to give."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target, listed
from torchgang.checks.model.head import heads, is_elsewhere, selected, selector_of, selects
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known


def check_gang(target: Target) -> Iterator[Fault]:
    for head in heads(target):
        service = head.service
        if not service or not (selector := selector_of(service)) or is_elsewhere(target, head):
            continue
        group, index = head.member or (head.caller.group, 0)
        if head.member and group.identity(index).subdomain == head.service_name:
            missed = not selects(service, group, index)
        else:
            # It may be an etcd's, or the Service of a head that is a workload of its own.
            all_here = head.launch.backend == "static" and head.launch.node_range == (target.nodes, target.nodes)
            missed = all_here and not head.hostname and not selected(target, service)
        if missed and is_known(target.gang.name):
            labels = group.labels(index)
            wrong = listed(f"{key}={value}" for key, value in selector.items() if labels.get(key) != value)
            yield Fault(
                (service, ("spec", "selector")),
                f"The pods lack {wrong}, which the Service {head.service_name} selects by, "
                f"so {head.address} does not resolve.",
                f"Select {listed(f'{key}={value}' for key, value in target.gang.pod_labels.items())}.",
            )
