"""The namespace's LimitRange or ResourceQuota refuses every pod, so the workload is accepted and never starts: a
default limit is below a request, an amount is outside the range, or a quota counts what a container does not state. The
last is a warning where a LimitRange that is not in the input may supply a default."""

from collections.abc import Iterator

from torchgang.checks.model.context import Target
from torchgang.checks.model.limits import beside, hard_quotas, ranges, with_defaults
from torchgang.checks.rule import Fault
from torchgang.kube.catalog import LIMIT_RANGE
from torchgang.kube.objects import Object, mapping, mappings, name_of, text
from torchgang.kube.quantities import figure
from torchgang.kube.resources import Amounts, amounts, pod_requests

_MUST_BE_STATED = ("cpu", "memory")


def check_gang(target: Target) -> Iterator[Fault]:
    for group in () if target.gang.partial else target.groups:
        pod = with_defaults(target, group.pod)
        for key in ("initContainers", "containers"):
            for number, (written, filled) in enumerate(zip(mappings(group.pod, key), mappings(pod, key), strict=True)):
                is_main = (key, number) == ("containers", group.container_index)
                place = (
                    target.at_container(group, "resources")
                    if is_main
                    else target.at_template(group, "spec", key, number)
                )
                for message, fix, proven in _of_container(target, written, filled, has_own="resources" in group.pod):
                    yield Fault(place, f"{message}, so every pod is refused.", fix, proven)
        totals = {section: pod_requests(pod, section) for section in ("requests", "limits")}
        for holder, item in ranges(target, "Pod"):
            for message, fix in _outside(holder, item, totals, "a pod"):
                yield Fault(target.at_container(group, "resources"), f"{message}, so every pod is refused.", fix)


def _of_container(target: Target, written: Object, filled: Object, *, has_own: bool) -> Iterator[tuple[str, str, bool]]:
    """`has_own` is whether the pod states resources for itself, which a quota then takes."""
    what = f"the container {text(written, 'name')}"
    own = {section: amounts(mapping(filled, "resources", section)) for section in ("requests", "limits")}
    for name, limit in own["limits"].items():
        if name not in mapping(written, "resources", "limits") and own["requests"].get(name, 0) > limit:
            message = f"The namespace's default limit of {name}, {figure(name, limit)}, is below the request of {what}"
            yield message, f"Set resources.limits.{name} to {figure(name, own['requests'][name])} or more.", True
    for holder, item in ranges(target, "Container"):
        yield from ((*fault, True) for fault in _outside(holder, item, own, what))
    is_sure = LIMIT_RANGE in target.context.complete or bool(beside(target, LIMIT_RANGE))
    for quota, hard in () if has_own else hard_quotas(target):
        for counted in hard:
            name = counted.removeprefix("limits.")
            section = "requests" if name == counted else "limits"
            if name in _MUST_BE_STATED and name not in mapping(filled, "resources", section):
                message = f"The ResourceQuota {quota} counts {section}.{name}, which {what} does not state"
                yield message, f"Set resources.{section}.{name}, or have a LimitRange give a default.", is_sure


def _outside(holder: Object, item: Object, own: dict[str, Amounts], what: str) -> Iterator[tuple[str, str]]:
    origin, requests, limits = f"The LimitRange {name_of(holder)}", own["requests"], own["limits"]
    for name, most in amounts(mapping(item, "max")).items():
        if name not in limits or max(limits[name], requests.get(name, 0)) > most:
            has = figure(name, max(limits[name], requests.get(name, 0))) if name in limits else "no limit"
            message = f"{origin} allows {figure(name, most)} of {name} at the most, and {what} has {has}"
            yield message, f"Keep resources.requests.{name} and resources.limits.{name} within that."
    for name, least in amounts(mapping(item, "min")).items():
        if requests.get(name, 0) < least:
            message = f"{origin} wants {figure(name, least)} of {name} at the least, and {what} requests less"
            yield message, f"Raise resources.requests.{name}."
    for name, ratio in amounts(mapping(item, "maxLimitRequestRatio")).items():
        if not limits.get(name) or not requests.get(name) or limits[name] > ratio * requests[name]:
            message = (
                f"{origin} wants a limit of {name} within {float(ratio):g} times the request, unlike that of {what}"
            )
            yield message, f"Set resources.requests.{name} and resources.limits.{name} closer together."
