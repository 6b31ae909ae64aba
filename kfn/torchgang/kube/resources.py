"""What a container or a pod asks for."""

from collections import defaultdict
from fractions import Fraction

from torchgang.kube.quantities import GPU_RESOURCES, quantity

from .objects import Object, mapping, mappings, text

Amounts = dict[str, Fraction]


def amounts(written: Object) -> Amounts:
    """Leaves out what is no quantity."""
    return {str(name): amount for name, value in written.items() if (amount := quantity(value)) is not None}


def requests_of(container: Object) -> Amounts:
    """A limit stands in for a missing request."""
    return amounts(mapping(container, "resources", "limits") | mapping(container, "resources", "requests"))


def gpus_of(container: Object) -> int:
    requests = requests_of(container)
    return int(sum(requests.get(name, 0) for name in GPU_RESOURCES))


def pod_requests(pod: Object, section: str = "requests") -> Amounts:
    """As the scheduler counts: init containers run one at a time, unless they are sidecars."""
    total: Amounts = defaultdict(Fraction)
    of = requests_of if section == "requests" else lambda container: amounts(mapping(container, "resources", section))
    inits = mappings(pod, "initContainers")
    for container in mappings(pod, "containers") + [each for each in inits if text(each, "restartPolicy") == "Always"]:
        for name, amount in of(container).items():
            total[name] += amount
    for container in inits:
        for name, amount in of(container).items():
            total[name] = max(total[name], amount)
    return {name: amount for name, amount in total.items() if amount}


def gpus_on(node: Object) -> int:
    allocatable = amounts(mapping(node, "status", "allocatable"))
    return int(sum(allocatable.get(name, 0) for name in GPU_RESOURCES))
