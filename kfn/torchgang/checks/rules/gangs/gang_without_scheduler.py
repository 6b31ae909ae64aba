"""Pods have a Volcano gang and no `schedulerName`, so the default scheduler places them one by one. Kubeflow's
`podGroupPolicy` does not set it. For the coscheduling plugin it is a warning, as the default scheduler may have it."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context, Target
from torchgang.checks.model.pod_group import COSCHEDULING, VOLCANO, joined_by
from torchgang.checks.rule import Fault
from torchgang.kube.manifests import VOLCANO_SIZE
from torchgang.kube.objects import Object, annotations_of, mapping, mappings, text
from torchgang.workloads.trainjob import is_runtime

_MESSAGE = "The pods have a gang and no schedulerName, so the default scheduler places them one by one."
_DEFAULT = ("", "default-scheduler")


def check_gang(target: Target) -> Iterator[Fault]:
    # A runtime that asks for the PodGroup is itself the place to report.
    if target.catalog.all(VOLCANO) and not target.gang.api.needs_volcano:
        return
    for group in target.groups:
        if text(group.pod, "schedulerName") not in _DEFAULT:
            continue
        kind = (joined_by(group) or (None,))[0]
        place = target.at_template(group, "spec", "schedulerName")
        if kind == VOLCANO or VOLCANO_SIZE in annotations_of(group.job or {}) or target.gang.api.needs_volcano:
            yield Fault(place, _MESSAGE, "Set `schedulerName: volcano` in the pod.")
        elif kind == COSCHEDULING:
            yield Fault(place, _MESSAGE, "Name the scheduler that runs the coscheduling plugin.", proven=False)


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    if is_runtime(manifest) and "volcano" in mapping(manifest, "spec", "podGroupPolicy"):
        jobs = ("spec", "template", "spec", "replicatedJobs")
        for number in range(len(mappings(manifest, *jobs))):
            path = (*jobs, number, "template", "spec", "template", "spec", "schedulerName")
            if text(manifest, *path) in _DEFAULT:
                yield Fault((manifest, path), _MESSAGE, "Set `schedulerName: volcano` in the pod.")
