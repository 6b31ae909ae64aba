"""Kueue resumes a workload when it admits it. If the manifest says `suspend: true`, applying it again suspends the run
and kills its pods. An error under GitOps, which applies it all the time; otherwise a warning."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.queues import is_queued
from torchgang.checks.rule import Fault
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import annotations_of, dig


def check_gang(target: Target) -> Iterator[Fault]:
    manifest = target.gang.manifest
    tool = gitops_tool(manifest) or (target.context.under_gitops and "GitOps")
    applied_once = annotations_of(manifest).get("kustomize.toolkit.fluxcd.io/ssa", "").lower() == "ifnotpresent"
    # A generated name is never applied twice.
    if not is_queued(target) or applied_once or not dig(manifest, "metadata", "name"):
        return
    path = (*target.gang.api.run_policy, "suspend")
    if dig(manifest, *path) is True:
        message = (
            "After Kueue has admitted this, "
            f"{f'each sync by {tool}' if tool else 'applying it again'} suspends it and kills its pods."
        )
        yield Fault(target.at(*path), message, "Remove the field: Kueue suspends new workloads itself.", bool(tool))
