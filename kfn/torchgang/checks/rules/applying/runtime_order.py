"""Kubeflow refuses every change to a TrainJob while its runtime is missing. Flux therefore cannot make both in one
Kustomization, and Argo CD never finishes deleting a TrainJob whose runtime it has pruned first. A warning, with
`--gitops` or when an Application or a Flux Kustomization is among the input."""

import re
from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.rule import Fault
from torchgang.kube.gitops import APPLICATION, KUSTOMIZATION
from torchgang.kube.manifests import SYNC_WAVE
from torchgang.kube.objects import Object, annotations_of, dig, kind_of
from torchgang.workloads.apply_conflicts import FLUX_NEEDS_RUNTIME, RUNTIME_FIRST
from torchgang.workloads.trainjob import TRAIN_JOB, runtime_of


def check_gang(target: Target) -> Iterator[Fault]:
    job, context = target.gang.manifest, target.context
    if kind_of(job) != TRAIN_JOB or not (runtime := runtime_of(job, context.catalog)):
        return
    tools = set(map(kind_of, context.index.syncs)) or ({APPLICATION, KUSTOMIZATION} if context.under_gitops else set())
    place = target.at("spec", "runtimeRef")
    if KUSTOMIZATION in tools and not any(dig(each, "spec", "dependsOn") for each in context.index.syncs):
        yield Fault(place, FLUX_NEEDS_RUNTIME, RUNTIME_FIRST, proven=False)
    if APPLICATION in tools and _wave(runtime) >= _wave(job):
        message = "If one Application has this TrainJob and its runtime, pruning them leaves the TrainJob for good."
        yield Fault(place, message, f'Annotate the runtime `{SYNC_WAVE}: "{_wave(job) - 1}"`.', proven=False)


def _wave(manifest: Object) -> int:
    written = annotations_of(manifest).get(SYNC_WAVE, "")
    return int(written) if re.fullmatch(r"-?[0-9]{1,9}", written) else 0
