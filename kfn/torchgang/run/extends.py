"""`extends`: lays a Run's spec and labels over another's. Every field keeps the file and the line that it came from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchgang.errors import FindingsError
from torchgang.kube.objects import FieldPath, mapping
from torchgang.run.document import Document, InheritedLine, read_document
from torchgang.run.overrides import apply_override, keys_of

_FIELD, _ENV, _LABELS = ("spec", "extends"), ("spec", "env"), ("metadata", "labels")
MOST_FILES = 16


def inherit(document: Document, directory: Path, overrides: Sequence[str] = ()) -> list[str]:
    """Returns the overrides that are still to be applied, which are those of other fields."""
    own = [each for each in overrides if keys_of(each.partition("=")[0]) == ["extends"]]
    for override in own if isinstance(document.value, dict) else ():
        apply_override(document, override)
    _inherit(document, directory, [Path(document.file)])
    return [each for each in overrides if each not in own]


def _inherit(document: Document, directory: Path, chain: list[Path]) -> None:
    spec = mapping(document.value, "spec")
    # Any other value is the model's to refuse.
    if not isinstance(written := spec.get("extends"), str) or not written or "\0" in written:
        return
    base = _read_base(document, directory / written, chain)
    del spec["extends"]
    theirs = mapping(base.value, "spec")
    if isinstance(source := mapping(theirs, "code").get("dir"), str) and source:
        theirs["code"]["dir"] = str(Path(written).parent / source)
    if isinstance(spec.get("env"), dict | list) and isinstance(theirs.get("env"), dict | list):
        _join_variables(document, base)
    document.value["spec"] = _merged(theirs, spec, ("spec",), document, base)
    metadata, labels = mapping(document.value, "metadata"), mapping(base.value, *_LABELS)
    if labels and isinstance(own := metadata.get("labels", {}), dict):
        metadata["labels"] = _merged(labels, own, _LABELS, document, base)


def _read_base(document: Document, path: Path, chain: list[Path]) -> Document:
    def refusal(message: str, fix: str) -> FindingsError:
        document.report(_FIELD, message, fix)
        return FindingsError(document.findings)

    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises for a name that is too long
        raise refusal(f"There is no file {path}.", "Name another Run's file, by its path from this one.")
    if path.resolve() in (each.resolve() for each in chain):
        circle = " extends ".join(map(os.path.normpath, [*chain, path]))
        raise refusal(f"These files form a circle: {circle}.", "Remove one of the steps.")
    if len(chain) == MOST_FILES:
        raise refusal(f"More than {MOST_FILES} files extend each other.", "Merge some of them.")
    base = read_document(path)
    base.file = os.path.normpath(path)
    if not isinstance(base.value, dict) or base.value.get("kind") != "Run":
        raise refusal(f"{base.file} is not a Run.", "Give it `kind: Run`, and put the defaults under `spec`.")
    for key in base.value.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        base.report((key,), "There is no such field.", "Put the defaults under `spec`.")
    if not isinstance(base.value.get("spec"), dict | None):
        base.report(("spec",), "This is not a mapping.", "Write each default as `field: value`.")
    base.raise_errors()
    _inherit(base, path.parent, [*chain, path])
    return base


def _merged(theirs: dict[str, Any], own: dict[str, Any], path: FieldPath, document: Document, base: Document) -> Any:
    """A null takes back what the base has set."""
    merged = {}
    for key in theirs | own:
        if key not in own:
            merged[key] = theirs[key]
            document.lines |= _lines_below(base, (*path, key), (*path, key))
        elif isinstance(own[key], dict) and isinstance(theirs.get(key), dict):
            merged[key] = _merged(theirs[key], own[key], (*path, key), document, base)
        elif own[key] is not None or key not in theirs:
            merged[key] = own[key]
    return merged


def _join_variables(document: Document, base: Document) -> None:
    """By name, into one list, however each has written them."""
    own, theirs = _variables(document), _variables(base)
    names = [each.get("name") for _, each in own if isinstance(each, dict)]
    kept = [(base, key, each) for key, each in theirs if mapping(each).get("name") not in names]
    is_mapping = isinstance(document.value["spec"]["env"], dict)
    kept += [(document, key, each) for key, each in own if not is_mapping or each["value"] is not None]
    lines = {path: line for path, line in document.lines.items() if path[:2] != _ENV or path == _ENV}
    for index, (source, key, _) in enumerate(kept):
        lines |= _lines_below(source, (*_ENV, key), (*_ENV, index))
    document.lines, document.value["spec"]["env"] = lines, [each for *_, each in kept]


def _variables(document: Document) -> list[tuple[str | int, Any]]:
    env = document.value["spec"]["env"]
    if isinstance(env, dict):
        return [(name, {"name": name, "value": value}) for name, value in env.items()]
    return list(enumerate(env))


def _lines_below(source: Document, old: FieldPath, new: FieldPath) -> dict[FieldPath, int]:
    below = ((path[len(old) :], line) for path, line in source.lines.items() if path[: len(old)] == old)
    return {(*new, *rest): InheritedLine.of(line, source.file) for rest, line in below}
