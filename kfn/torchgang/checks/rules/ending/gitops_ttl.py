"""`ttlSecondsAfterFinished` deletes the finished workload, and Argo CD or Flux then creates it again, so it trains
again. GitOps is recognised by their labels and annotations on the workload, or by `--gitops`. A warning if the only
sign is an Application or a Flux Kustomization among the input."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import annotations_of, dig


def check_gang(target: Target) -> Iterator[Fault]:
    manifest = target.gang.manifest
    notes = annotations_of(manifest)
    is_certain = bool(gitops_tool(manifest)) or target.context.under_gitops
    if not (is_certain or target.context.index.syncs) or notes.keys() & {
        "argocd.argoproj.io/hook",
        "helm.sh/hook",
    }:
        return
    path = (*target.gang.api.run_policy, "ttlSecondsAfterFinished")
    if dig(manifest, *path) is not None:
        message = (
            f"Once this has deleted the finished {target.gang.api}, "
            f"{gitops_tool(manifest) or 'GitOps'} creates it again."
        )
        yield Fault(
            target.at(*path), message, "Remove the field, and remove the run from Git when it is done.", is_certain
        )
