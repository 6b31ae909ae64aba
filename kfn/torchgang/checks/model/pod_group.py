"""The gang that a scheduler would see: which group each pod joins, and that group's minimum."""

from collections.abc import Iterator
from dataclasses import dataclass

from torchgang.kube.catalog import Kind
from torchgang.kube.manifests import VOLCANO_GROUP, VOLCANO_SIZE
from torchgang.kube.objects import FieldPath, Object, annotations_of, dig, integer, labels_of, mappings, text
from torchgang.workloads.gang import ReplicaGroup

from .context import Place, Target

VOLCANO: Kind = ("scheduling.volcano.sh", "PodGroup")
COSCHEDULING: Kind = ("scheduling.x-k8s.io", "PodGroup")
NATIVE: Kind = ("scheduling.k8s.io", "PodGroup")
NATIVE_WORKLOAD: Kind = ("scheduling.k8s.io", "Workload")


@dataclass(frozen=True, kw_only=True)
class PodGroup:
    minimum: int
    place: Place
    groups: list[ReplicaGroup]
    pods: int  # that join it, from any workload of the input
    is_written: bool = True  # and not Volcano's default of 1
    is_shared: bool = False  # an object of its own, which pods from elsewhere could join


def joined(template: Object) -> tuple[Kind, str] | None:
    names = {
        VOLCANO: annotations_of(template).get(VOLCANO_GROUP),
        COSCHEDULING: labels_of(template).get("scheduling.x-k8s.io/pod-group"),
        NATIVE: text(template, "spec", "schedulingGroup", "podGroupName"),
        NATIVE_WORKLOAD: text(template, "spec", "workloadRef", "name"),
    }
    return next(((kind, name) for kind, name in names.items() if name), None)


def joined_by(group: ReplicaGroup) -> tuple[Kind, str] | None:
    return joined({"metadata": {"labels": group.labels(0), "annotations": group.annotations(0)}, "spec": group.pod})


def uses_volcano(group: ReplicaGroup) -> bool:
    return text(group.pod, "schedulerName") == "volcano"


def pod_groups(target: Target) -> Iterator[PodGroup]:
    gang, groups = target.gang, target.groups
    pods = sum(group.at_once for group in groups)
    policy = (*gang.api.run_policy, "schedulingPolicy", "minAvailable")
    if own := target.catalog.all(VOLCANO):
        place = target.at("spec", gang.api.minimum_field)
        yield PodGroup(minimum=own[0]["spec"]["minMember"], place=place, groups=groups, pods=pods)
    elif (minimum := integer(gang.manifest, *policy)) is not None:
        yield PodGroup(minimum=minimum, place=target.at(*policy), groups=groups, pods=pods)
    else:
        yield from _explicit(target)
        yield from _automatic(target)


def _explicit(target: Target) -> Iterator[PodGroup]:
    by_key: dict[tuple[Kind, str], list[ReplicaGroup]] = {}
    for group in target.groups:
        if key := joined_by(group):
            by_key.setdefault(key, []).append(group)
    for (kind, name), groups in by_key.items():
        manifest = target.find(kind, name)
        path: FieldPath = ("spec", "minMember")
        if kind == NATIVE:
            path = ("spec", "schedulingPolicy", "gang", "minCount")
        elif kind == NATIVE_WORKLOAD:
            path = ("spec", "podGroups", 0, "policy", "gang", "minCount")
        minimum = integer(manifest, *path)
        if manifest and minimum is not None and len(mappings(manifest, "spec", "podGroups")) < 2:
            # Two files may each have a group of this name, so other workloads count only against a minimum too large.
            own = sum(group.at_once for group in groups)
            pods = own if minimum <= own else min(minimum, max(own, target.context.index.members[kind, name]))
            yield PodGroup(minimum=minimum, place=(manifest, path), groups=groups, pods=pods, is_shared=True)


def _automatic(target: Target) -> Iterator[PodGroup]:
    """Volcano makes one for each Job or StatefulSet whose pods name none."""
    for group in target.groups:
        owner = group.job or (None if target.gang.api.joins_own_pod_group else target.gang.manifest)
        if owner and uses_volcano(group) and not joined_by(group):
            written = annotations_of(owner).get(VOLCANO_SIZE)
            minimum = 1 if written is None else integer(written)
            pods = (integer(owner, "spec", "parallelism") or 1) if dig(group.job, "spec") else group.at_once
            place = target.at_job(group, "metadata", "annotations", VOLCANO_SIZE)
            if minimum is not None:
                yield PodGroup(minimum=minimum, place=place, groups=[group], pods=pods, is_written=written is not None)
