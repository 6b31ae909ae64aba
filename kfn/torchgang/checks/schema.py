"""The schema check, held to what is certain: no download, no word on foreign kinds, and no error for a placeholder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher, get_close_matches
from functools import cache
from itertools import pairwise

from torchgang.checks.inputs.files import FILL_IT
from torchgang.checks.unknown import is_placeholder
from torchgang.errors import Finding, InputError
from torchgang.kube.objects import FieldPath, Object, dig, kind_of, text
from torchgang.schemas import builtin, crds
from torchgang.schemas.check import check_each
from torchgang.schemas.offline import faults_in
from torchgang.workloads import APIS

from .operator_schemas import operator_schema

# With no release named, an object passes if one of these accepts it: the gang API differs in each.
_RELEASES_TRIED = 3
NEARLY = 0.88
_NO_FIELD, _REQUIRED = "no such field", "is required"


def check_schemas(
    objects: Sequence[Object], kubernetes_version: str | None, unchecked: set[str]
) -> Iterator[tuple[Object, FieldPath, Finding | Exception]]:
    """Adds to `unchecked` each scheduler's or controller's kind whose CRD is not on this machine."""
    major, minor = builtin.newest_version().split(".")
    releases = (
        [kubernetes_version] if kubernetes_version else [f"{major}.{int(minor) - n}" for n in range(_RELEASES_TRIED)]
    )
    builtin.definitions(releases[0])
    known = [manifest for manifest in objects if _has_schema(manifest, unchecked)]
    failures: dict[int, Exception] = {}
    faults = _validate(known, range(len(known)), releases[0], failures)
    for release in releases[1:]:
        doubtful = [
            at
            for at, found in faults.items()
            if found[0].rule == "no-schema" or any(_NO_FIELD in each.message for each in found)
        ]
        for accepted in set(doubtful) - _validate(known, doubtful, release, failures).keys():
            del faults[accepted]
    yield from ((known[at], (), error) for at, error in failures.items())
    for at, found in faults.items():
        for finding in found:
            yield from _weighed(known[at], finding, unchecked)


def _validate(
    objects: Sequence[Object], chosen: Sequence[int], release: str, failures: dict[int, Exception]
) -> dict[int, list[Finding]]:
    """By position, the findings of each chosen object that has any."""
    try:
        verdicts = dict(zip(chosen, check_each([dict(objects[at]) for at in chosen], release), strict=True))
        for at, found in verdicts.items():
            schema = operator_schema(text(objects[at], "apiVersion"), text(objects[at], "kind"))
            if schema and found and found[0].rule == "no-schema":
                verdicts[at] = [finding for _, finding in faults_in(dict(objects[at]), schema)]
        return {at: found for at, found in verdicts.items() if found}
    except InputError:
        raise
    except Exception as error:
        if len(chosen) == 1:
            failures[chosen[0]] = error
            return {}
    return {at: found for one in chosen for at, found in _validate(objects, [one], release, failures).items()}


def _has_schema(manifest: Object, unchecked: set[str]) -> bool:
    group, kind = kind_of(manifest)
    if group in _builtin_groups():
        return kind != "CustomResourceDefinition"
    pins = [pin for pin in _pins() if (pin.group, pin.kind) == (group, kind)]
    if crds.directory() is not None or any(pin.cached.is_file() for pin in pins):
        return True
    if operator_schema(text(manifest, "apiVersion"), kind):
        return True
    unchecked.update(pin.kind for pin in pins)
    return False


_pins = cache(crds.pins)


@cache
def _builtin_kinds() -> list[dict[str, str]]:
    definitions = builtin.definitions(builtin.newest_version()).values()
    return [kind for each in definitions for kind in each.get("x-kubernetes-group-version-kind", ())]


@cache
def _builtin_groups() -> set[str]:
    return {kind["group"] for kind in _builtin_kinds()}


def _is_near_a_kind(name: str) -> bool:
    known = {each["kind"] for each in _builtin_kinds()} | {kind for _, kind in APIS} | {pin.kind for pin in _pins()}
    return bool(get_close_matches(name.lower(), [kind.lower() for kind in known], cutoff=NEARLY))


def _weighed(manifest: Object, finding: Finding, unchecked: set[str]) -> Iterator[tuple[Object, FieldPath, Finding]]:
    group, kind = kind_of(manifest)
    path = _path_of(manifest, finding.field or "")
    value = dig(manifest, *path)
    if finding.rule == "no-schema":
        version = text(manifest, "apiVersion")
        # No release has had other kinds in these. Other programs' files, such as a kubeconfig, also say v1.
        if version in ("v1", "apps/v1", "batch/v1") and _is_near_a_kind(kind):
            yield manifest, ("apiVersion",), replace(finding, rule="schema", field="apiVersion", severity="error")
        elif (group and group in _builtin_groups()) or "does not serve" in finding.message:
            yield manifest, ("apiVersion",), replace(finding, rule="schema", field="apiVersion")
        elif any((pin.group, pin.kind) == (group, kind) for pin in _pins()):
            unchecked.add(kind)
    elif _REQUIRED in finding.message and (group not in _builtin_groups() or (group, kind) not in APIS):
        # A controller's webhook fills in defaults before the schema is applied, and an overlay may complete a base.
        # JobSet's webhook names the failure rules.
        if not ("failurePolicy" in path and path[-1] == "name"):
            yield manifest, path, replace(finding, severity="warning")
    elif _is_unfilled(str(path[-1]).lower() if _NO_FIELD in finding.message else value):
        message = f"{text(value)[:60] or path[-1]} is a placeholder, so what depends on it was not checked."
        yield manifest, path, replace(finding, rule="unrendered", severity="warning", message=message, fix=FILL_IT)
    elif group not in _builtin_groups() and not _is_certain(path, finding):
        fix = f"{finding.fix} Another release of its controller may take it."
        yield manifest, path, replace(finding, severity="warning", fix=fix)
    else:
        yield manifest, path, finding


def is_wrong_field(finding: Finding) -> bool:
    return finding.rule == "schema" and finding.field != "apiVersion" and _REQUIRED not in finding.message


def _is_unfilled(value: object) -> bool:
    return isinstance(value, str) and is_placeholder(value)


def _is_certain(path: FieldPath, finding: Finding) -> bool:
    """Controllers add and drop fields and values within one API version. A pod's are Kubernetes' own."""
    in_pod = any(
        pair == ("template", "spec") and path[at + 2 : at + 3] != ("replicatedJobs",) and "runtimePatches" not in path
        for at, pair in enumerate(pairwise(path))
    )
    is_new = _NO_FIELD in finding.message or "is not known" in finding.message
    return not is_new or in_pod or path[:1] != ("spec",) or _is_misspelt(str(path[-1]), finding.fix)


def _is_misspelt(written: str, fix: str) -> bool:
    meant = re.fullmatch(r"Did you mean (\w+)\?", fix)
    return meant is not None and SequenceMatcher(None, written.lower(), meant[1].lower()).ratio() > NEARLY


def _path_of(value: object, dotted: str) -> FieldPath:
    """A key may itself hold dots, so the object decides where the text is cut."""
    if found := re.match(r"\[(\d+)\]\.?", dotted):
        return int(found[1]), *_path_of(dig(value, int(found[1])), dotted[found.end() :])
    keys = [key for key in value if re.match(rf"{re.escape(key)}($|[.\[])", dotted)] if isinstance(value, dict) else []
    if not (key := max(keys, key=len, default="")):
        return (dotted,) if dotted else ()
    return key, *_path_of(dig(value, key), dotted[len(key) :].removeprefix("."))
