"""No pod joins a PodGroup, so it gangs nothing, and under Volcano it holds its `minResources` of the queue. An error if
a workload beside it goes to Volcano in no group; otherwise a warning. Nothing is said of a PodGroup with no workload
beside it."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.model.pod_group import COSCHEDULING, NATIVE, VOLCANO, joined_by, uses_volcano
from torchgang.checks.rule import Fault
from torchgang.checks.unknown import is_known
from torchgang.kube.manifests import VOLCANO_GROUP
from torchgang.kube.objects import Object, kind_of, name_of

_HOW = {
    VOLCANO: f"Annotate the pod template with `{VOLCANO_GROUP}: {{}}`",
    COSCHEDULING: "Label the pod template `scheduling.x-k8s.io/pod-group: {}`",
    NATIVE: "Set the pod's `schedulingGroup.podGroupName: {}`",
}


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    kind, name = kind_of(manifest), name_of(manifest)
    if kind not in _HOW or not context.gangs or context.index.members[kind, name] or not is_known(name):
        return
    gangs = [
        gang
        for gang in context.gangs[:200]
        if not (gang.name == name and (gang.partial or gang.api.joins_own_pod_group))
    ]
    groups = [group for gang in gangs for group in gang.groups]
    if gangs and all(is_known(key[1]) for group in groups if (key := joined_by(group))):
        strays = [group for group in groups if not ((key := joined_by(group)) and context.catalog.has(*key))]
        yield Fault(
            (manifest, ("metadata", "name")),
            "No pod here joins this PodGroup, so it keeps no pods together.",
            f"{_HOW[kind].format(name)}, or remove the PodGroup.",
            proven=kind == VOLCANO and any(map(uses_volcano, strays)),
        )
