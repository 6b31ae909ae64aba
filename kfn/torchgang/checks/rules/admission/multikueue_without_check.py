"""With `managedBy: kueue.x-k8s.io/multikueue`, the workload's own controller leaves it alone. If its ClusterQueue has
no admission check, nothing sends it to a worker cluster either, so it holds its quota and never starts. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import cluster_queue
from torchgang.checks.rule import Fault
from torchgang.kube.objects import name_of
from torchgang.workloads.queueing import WITHOUT_MULTIKUEUE, admission_checks, is_left_to_multikueue


def check_gang(target: Target) -> Iterator[Fault]:
    queue = cluster_queue(target)
    if queue and is_left_to_multikueue(target.gang.manifest) and not admission_checks(queue):
        message = f"The ClusterQueue {name_of(queue)} has no MultiKueue check, so this holds quota and never starts."
        # A manager and its workers have queues of one name, and this may be a worker's.
        yield Fault(target.at("spec", "managedBy"), message, WITHOUT_MULTIKUEUE, proven=False)
