"""Kueue reads `kueue.x-k8s.io/queue-name` as a label of the workload itself. As an annotation, or on a template, it is
ignored: the workload skips the queue or, if it is suspended, never starts. A warning for the workload's own
annotation, which Kueue read until 2025."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import is_queued
from torchgang.checks.rule import Fault
from torchgang.kube.manifests import KUEUE_QUEUE
from torchgang.kube.objects import dig, mapping


def check_gang(target: Target) -> Iterator[Fault]:
    gang = target.gang
    if is_queued(target):
        return
    holders = [(gang.manifest, target.at("metadata"))]
    for group in target.groups:
        holders += [
            (group.job or {}, target.at_job(group, "metadata")),
            (group.template, target.at_template(group, "metadata")),
        ]
    for holder, (manifest, path) in holders:
        for section in ("labels", "annotations"):
            if KUEUE_QUEUE in mapping(holder, "metadata", section):
                effect = "is never resumed" if dig(gang.manifest, "spec", "suspend") else "skips the queue"
                yield Fault(
                    (manifest, (*path, section, KUEUE_QUEUE)),
                    f"Kueue does not read the queue's name here, so the {gang.api} {effect}.",
                    f"Put it under the {gang.api}'s own metadata.labels.",
                    # For other kinds, Kueue can be set up to queue the pods one by one.
                    proven=gang.api.is_queued_whole and not (holder is gang.manifest and section == "annotations"),
                )
                return
