"""Volcano reads the group's name and the queue from the pod's annotations, and the minimum from the Job's. Anywhere
else, or as a label, they do nothing. Nor does `scheduling.volcano.sh/group-name`."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.pod_group import VOLCANO, joined_by, uses_volcano
from torchgang.checks.rule import Fault
from torchgang.kube.manifests import VOLCANO_GROUP, VOLCANO_QUEUE, VOLCANO_SIZE
from torchgang.kube.objects import annotations_of, mapping

_LOOKALIKE = "scheduling.volcano.sh/group-name"


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    if gang.api.joins_own_pod_group or gang.partial or target.catalog.all(VOLCANO):
        return
    for group in target.groups:
        owner = group.job or gang.manifest
        holders = {
            "pod template": (group.template, target.at_template(group, "metadata")),
            "Job": (owner, target.at_job(group, "metadata")),
            "workload": (gang.manifest, target.at("metadata")),
        }
        for key, home in ((VOLCANO_GROUP, "pod template"), (VOLCANO_QUEUE, "pod template"), (VOLCANO_SIZE, "Job")):
            if key in annotations_of(holders[home][0]) or joined_by(group):
                continue
            spellings = (key, _LOOKALIKE) if key == VOLCANO_GROUP else (key,)
            strays = [
                (manifest, (*path, section, spelling))
                for holder, (manifest, path) in holders.values()
                for section in ("annotations", "labels")
                for spelling in spellings
                if spelling in mapping(holder, "metadata", section)
            ]
            if strays:
                effect = "the pods go to the queue `default`" if key == VOLCANO_QUEUE else "the gang has one member"
                yield Fault(
                    strays[0],
                    f"Volcano does not read {strays[0][1][-1]} here, so {effect}.",
                    f"Make it the annotation {key} of the {home}.",
                    proven=key != VOLCANO_QUEUE or uses_volcano(group),
                )
