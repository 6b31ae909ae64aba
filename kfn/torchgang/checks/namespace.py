"""Puts the rules about a workload's surroundings to what a live namespace has."""

from collections.abc import Collection, Sequence

from torchgang.checks.model.context import Context, Index, Target, describe
from torchgang.errors import Finding
from torchgang.kube.catalog import Catalog, Kind
from torchgang.kube.objects import Object, kind_of, name_of
from torchgang.workloads import read_gangs

from .engine import IGNORE, silenced
from .rules import RULES
from .unknown import UNKNOWN

_REFUSAL = "namespace-refuses-pods"
_UNLESS = f" If a webhook sets it, annotate the Run with `{IGNORE}: {_REFUSAL}`."
# The others only make a run wait, and an administrator may be about to put them right.
_RULES = (_REFUSAL, "over-quota", "flavor-missing", "no-flavor-fits", "resource-not-covered", "policy-blocks-peers")


def check_beside(
    objects: Sequence[Object], live: Sequence[Object], complete: Collection[Kind], place: str
) -> list[Finding]:
    """`complete` are the kinds that could be read."""
    own = {(kind_of(each), name_of(each)) for each in objects}
    kept = (each for each in live if (kind_of(each), name_of(each)) not in own)
    everything = [_in_no_namespace(each) for each in (*objects, *kept)]
    context = Context(Catalog(everything), Index(), under_gitops=False, complete=complete)
    findings = {}
    for gang in read_gangs(everything[: len(objects)], uid=UNKNOWN):
        target = Target(gang, context)
        for rule in (each for each in RULES if each.name in _RULES and each.name not in silenced(gang.manifest)):
            for fault in rule.check_gang(target) if rule.check_gang else ():
                # A sweep's trials have the same faults.
                findings[rule.name, fault.fix] = Finding(
                    rule=rule.name,
                    severity=fault.severity if rule.name == _REFUSAL else "warning",
                    message=fault.message,
                    fix=fault.fix + _UNLESS * (rule.name == _REFUSAL),
                    file=place,
                    resource=describe(gang.manifest),
                )
    return list(findings.values())


def _in_no_namespace(manifest: Object) -> Object:
    return {**manifest, "metadata": {key: value for key, value in manifest["metadata"].items() if key != "namespace"}}
