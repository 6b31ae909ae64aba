"""The kind is nearly one of its API group's, as `PytorchJob` is nearly `PyTorchJob`. The API server knows no such
kind."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache

from torchgang.checks.model.context import Context
from torchgang.checks.rule import Fault
from torchgang.checks.schema import NEARLY
from torchgang.kube.objects import Object, kind_of
from torchgang.schemas import crds
from torchgang.workloads import APIS


def check_object(manifest: Object, context: Context) -> Iterator[Fault]:
    group, kind = kind_of(manifest)
    # The schemas cover Kubernetes' own groups.
    known = _kinds().get(group, {}) if "." in group else {}
    if kind not in known.values() and (near := get_close_matches(kind.lower(), known, cutoff=NEARLY)):
        yield Fault((manifest, ("kind",)), f"{group} has no kind {kind}.", f"Write {known[near[0]]}.")


@cache
def _kinds() -> dict[str, dict[str, str]]:
    """By group, and then by the name in lower case."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for group, kind in [*APIS, *((pin.group, pin.kind) for pin in crds.pins())]:
        kinds[group][kind.lower()] = kind
    return kinds
