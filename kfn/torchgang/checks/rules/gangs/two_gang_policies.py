"""A Kubeflow runtime's `podGroupPolicy` names both Volcano and the coscheduling plugin. Only one may be given: each
makes a PodGroup, and only one scheduler places the pods. A warning, since the runtime is accepted."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, mapping
from torchgang.workloads.trainjob import is_runtime


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    if is_runtime(manifest) and mapping(manifest, "spec", "podGroupPolicy").keys() >= {"volcano", "coscheduling"}:
        message = "There are two gang policies, so each run gets two PodGroups, of which one is never used."
        yield Fault((manifest, ("spec", "podGroupPolicy")), message, "Keep that of your scheduler.", proven=False)
