"""Kueue adds to a JobSet's `replicatedJobs` and to a TrainJob's `runtimePatches`. A client-side apply replaces a custom
resource's lists whole, so the second one is refused, though the run goes on. A warning, and none under GitOps."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import dig
from torchgang.workloads.apply_conflicts import SERVER_SIDE, client_side_conflict


def check_gang(target: Target) -> Iterator[Fault]:
    manifest, context = target.gang.manifest, target.context
    is_synced = gitops_tool(manifest) or context.under_gitops or context.index.syncs
    # A generated name is never applied twice.
    if is_synced or not dig(manifest, "metadata", "name"):
        return
    if conflict := client_side_conflict(manifest):
        field, message = conflict
        yield Fault(target.at("spec", field), message, SERVER_SIDE, proven=False)
