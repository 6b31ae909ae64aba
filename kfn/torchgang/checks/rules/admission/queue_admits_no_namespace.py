"""A ClusterQueue with no `namespaceSelector` admits workloads from no namespace."""

from collections.abc import Iterator

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.kube.objects import Object, dig, kind_of, mapping
from torchgang.workloads.queueing import CLUSTER_QUEUE


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    if kind_of(manifest) == CLUSTER_QUEUE and dig(manifest, "spec", "namespaceSelector") is None:
        yield Fault(
            (manifest, ("spec", "namespaceSelector")),
            "With no namespaceSelector this queue admits nothing.",
            "Set `namespaceSelector: {}` to admit from all namespaces.",
            # One that only lends to its cohort needs none, and one with no quota may be a patch.
            proven=mapping(manifest, "spec").keys() & {"cohort", "cohortName", "resourceGroups"} == {"resourceGroups"},
        )
