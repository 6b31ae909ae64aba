"""What a namespace adds to its pods, and allows them."""

from collections.abc import Iterator
from typing import Any

from torchgang.kube.catalog import LIMIT_RANGE, QUOTA, Kind
from torchgang.kube.objects import Object, mapping, mappings, name_of, namespace_of, text
from torchgang.kube.resources import Amounts, amounts

from .context import Target


def beside(target: Target, kind: Kind) -> list[Object]:
    """Those of the workload's namespace."""
    own = namespace_of(target.gang.manifest)
    return [each for each in target.context.catalog.nearest(kind)[:200] if namespace_of(each) == own]


def ranges(target: Target, kind: str) -> Iterator[tuple[Object, Object]]:
    for holder in beside(target, LIMIT_RANGE):
        yield from ((holder, item) for item in mappings(holder, "spec", "limits") if text(item, "type") == kind)


def hard_quotas(target: Target) -> Iterator[tuple[str, Amounts]]:
    """By name, those that count every pod. `requests.cpu` is spelt `cpu`."""
    for quota in beside(target, QUOTA):
        if not mapping(quota, "spec").keys() & {"scopes", "scopeSelector"}:
            hard = amounts(mapping(quota, "spec", "hard"))
            yield name_of(quota), {key.removeprefix("requests."): amount for key, amount in hard.items()}


def with_defaults(target: Target, pod: Object) -> Object:
    """As the API server fills a pod in."""
    limits: dict[str, Any] = {}
    requests: dict[str, Any] = {}
    for _, item in ranges(target, "Container"):
        default = mapping(item, "max") | mapping(item, "default")
        limits, requests = default | limits, mapping(item, "min") | default | mapping(item, "defaultRequest") | requests

    def filled(container: Object) -> Object:
        most, least = (mapping(container, "resources", section) for section in ("limits", "requests"))
        return {**container, "resources": {"limits": limits | most, "requests": requests | most | least}}

    return {**pod, **{key: list(map(filled, mappings(pod, key))) for key in ("containers", "initContainers")}}
