"""The schema check, held to what is certain: no download, no word on foreign kinds, and no error for a placeholder."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from torchgang.checks.model.unknown import is_placeholder
from torchgang.errors import Finding
from torchgang.kube.objects import FieldPath, Object, dig, kind_of, text
from torchgang.schemas import builtin, crds
from torchgang.schemas.check import check_each

# With no release named, an object passes if one of these accepts it: the gang API differs in each.
_RELEASES_TRIED = 3


def check_schemas(
    objects: Sequence[Object], kubernetes_version: str | None, unchecked: set[str]
) -> Iterator[tuple[Object, FieldPath, Finding]]:
    """Adds to `unchecked` each scheduler's or controller's kind whose CRD is not on this machine."""
    major, minor = builtin.newest_version().split(".")
    releases = (
        [kubernetes_version] if kubernetes_version else [f"{major}.{int(minor) - n}" for n in range(_RELEASES_TRIED)]
    )
    builtin.definitions(releases[0])
    known = [manifest for manifest in objects if _has_schema(manifest, unchecked)]
    faults = _validate(known, range(len(known)), releases[0])
    for release in releases[1:]:
        doubtful = [
            at
            for at, found in faults.items()
            if found[0].rule == "no-schema" or any("no such field" in each.message for each in found)
        ]
        for accepted in set(doubtful) - _validate(known, doubtful, release).keys():
            del faults[accepted]
    for at, found in faults.items():
        for finding in found:
            yield from _weighed(known[at], finding, unchecked)


def _validate(objects: Sequence[Object], chosen: Sequence[int], release: str) -> dict[int, list[Finding]]:
    """By position, the findings of each chosen object that has any."""
    verdicts = check_each([dict(objects[at]) for at in chosen], release)
    return {at: found for at, found in zip(chosen, verdicts, strict=True) if found}


def _has_schema(manifest: Object, unchecked: set[str]) -> bool:
    group, kind = kind_of(manifest)
    if group in _builtin_groups():
        return kind != "CustomResourceDefinition"
    pins = [pin for pin in _pins() if (pin.group, pin.kind) == (group, kind)]
    if crds.directory() is not None or any(pin.cached.is_file() for pin in pins):
        return True
    unchecked.update(pin.kind for pin in pins)
    return False


_pins = cache(crds.pins)


@cache
def _builtin_groups() -> set[str]:
    definitions = builtin.definitions(builtin.newest_version()).values()
    return {kind["group"] for each in definitions for kind in each.get("x-kubernetes-group-version-kind", ())}


def _weighed(manifest: Object, finding: Finding, unchecked: set[str]) -> Iterator[tuple[Object, FieldPath, Finding]]:
    group, kind = kind_of(manifest)
    path = _path_of(manifest, finding.field or "")
    value = dig(manifest, *path)
    if finding.rule == "no-schema":
        if group in _builtin_groups() or "does not serve" in finding.message:
            # No release has had other kinds in these.
            is_typo = text(manifest, "apiVersion") in ("v1", "apps/v1", "batch/v1") and not is_placeholder(kind.title())
            yield manifest, ("apiVersion",), replace(finding, rule="schema", severity="error" if is_typo else "warning")
        elif any((pin.group, pin.kind) == (group, kind) for pin in _pins()):
            unchecked.add(kind)
    elif "is required" in finding.message and group not in _builtin_groups():
        # A controller's webhook fills in defaults before the schema is applied. JobSet's names the failure rules.
        if not ("failurePolicy" in path and path[-1] == "name"):
            yield manifest, path, replace(finding, severity="warning")
    elif isinstance(value, str) and "no such field" not in finding.message and is_placeholder(value):
        message = f"{text(value)[:60]} is a placeholder, so what depends on it was not checked."
        fix = "Fill it in, and pipe the result to `torchgang check -`."
        yield manifest, path, replace(finding, rule="unrendered", severity="warning", message=message, fix=fix)
    else:
        yield manifest, path, finding


def _path_of(value: object, dotted: str) -> FieldPath:
    """A key may itself hold dots, so the object decides where the text is cut."""
    if found := re.match(r"\[(\d+)\]\.?", dotted):
        return int(found[1]), *_path_of(dig(value, int(found[1])), dotted[found.end() :])
    keys = [key for key in value if re.match(rf"{re.escape(key)}($|[.\[])", dotted)] if isinstance(value, dict) else []
    if not (key := max(keys, key=len, default="")):
        return (dotted,) if dotted else ()
    return key, *_path_of(dig(value, key), dotted[len(key) :].removeprefix("."))
