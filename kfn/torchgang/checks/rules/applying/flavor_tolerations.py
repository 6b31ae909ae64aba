"""Kueue adds a ResourceFlavor's tolerations to the pods of a Job or a JobSet. If the manifest has tolerations too, the
next apply tries to put its own list back, and is refused. No setting of Flux avoids that. A warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import cluster_queue
from torchgang.checks.rule import Fault
from torchgang.kube.objects import mappings, text
from torchgang.workloads.queueing import FLAVOR


def check_gang(target: Target) -> Iterator[Fault]:
    if not target.gang.api.is_edited_by_kueue:
        return
    groups = mappings(cluster_queue(target), "spec", "resourceGroups")
    names = [text(flavor, "name") for group in groups for flavor in mappings(group, "flavors")]
    for group in target.groups:
        own = mappings(group.pod, "tolerations")
        for name in names if own else ():
            if any(each not in own for each in mappings(target.find(FLAVOR, name), "spec", "tolerations")):
                message = (
                    f"Kueue adds the tolerations of the flavor {name} to these, so the next apply or sync is refused."
                )
                fix = "Leave them to the flavor: remove them, or in a Run set `kueue.placement: flavor`."
                yield Fault(target.at_template(group, "spec", "tolerations"), message, fix, proven=False)
