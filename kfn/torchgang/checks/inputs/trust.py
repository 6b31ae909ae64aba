"""Whether a kustomization can be built with its functions on, and still run no program but ours.

Kustomize allows all functions or none. So whatever cannot be read here and seen to be harmless counts as a program.
"""

import os
from pathlib import Path

from torchgang import programs
from torchgang.kube import manifests
from torchgang.kube.objects import annotations_of, dig, text
from torchgang.programs import kustomize

from .stream import StreamDocument, read_stream

_OUR_PROGRAM = "torchgang-fn"
_PARTS = ("resources", "bases", "components")
_PLUGINS = ("generators", "transformers", "validators")
_MAX_BYTES = 2**20


def doubtful_entry(directory: Path, *, holds_plugins: bool = False, seen: set[tuple[str, bool]] | None = None) -> str:
    """The first entry that may run another program, or nothing."""
    seen = set() if seen is None else seen
    if (key := (os.path.realpath(directory), holds_plugins)) in seen:
        return ""
    seen.add(key)
    file = kustomize.kustomization_in(directory)
    if file is None or len(values := _values_in(file)) != 1 or not isinstance(values[0], dict):
        return str(directory)
    for field, entries in values[0].items():
        field = field.casefold()  # as Go reads them
        # A patch could turn a harmless plugin into any other.
        if holds_plugins and field not in ("apiversion", "kind", "resources"):
            return str(file)
        for entry in entries if field in _PARTS + _PLUGINS and isinstance(entries, list) else ():
            if found := _doubt(directory, str(entry), holds_plugins or field in _PLUGINS, seen):
                return found
    return ""


def is_remote(entry: str) -> bool:
    """Kustomize takes these for URLs even where a directory has the same name."""
    return ":" in entry or "@" in entry or entry.lower().startswith("github.com")


def _doubt(directory: Path, entry: str, is_plugin: bool, seen: set[tuple[str, bool]]) -> str:
    if is_plugin and "\n" in entry:
        return "" if all(map(_is_harmless, _values(entry))) else f"a plugin written inside {directory}'s kustomization"
    if is_remote(entry):
        return entry
    # Kustomize drops `..` before it follows links.
    path = Path(os.path.normpath(Path(os.path.realpath(directory), entry)))
    if path.is_dir():
        return doubtful_entry(path, holds_plugins=is_plugin, seen=seen)
    return "" if path.is_file() and (not is_plugin or all(map(_is_harmless, _values_in(path)))) else entry


def _is_harmless(plugin: object) -> bool:
    if not isinstance(plugin, dict) or "items" in plugin:
        return False
    if text(plugin, "apiVersion") == "builtin":
        return True
    function, *more = _values(annotations_of(plugin).get("config.kubernetes.io/function", "")) or [None]
    program = text(function, "exec", "path")
    is_ours = program in (_OUR_PROGRAM, programs.find(_OUR_PROGRAM))
    is_run = (text(plugin, "apiVersion"), text(plugin, "kind")) == (manifests.API_VERSION, "Run")
    has_other_means = more or dig(plugin, "metadata", "configFn") or function != {"exec": {"path": program}}
    return is_run and is_ours and not has_other_means


def _values_in(file: Path) -> list[object]:
    with file.open("rb") as opened:
        content = opened.read(_MAX_BYTES + 1)
    return _values(content.decode("utf-8-sig", errors="replace")) if len(content) <= _MAX_BYTES else [None]


def _values(content: str) -> list[object]:
    """None stands for a document that is faulty, or that kustomize might read otherwise."""
    items = read_stream(content, "")
    return [item.value if isinstance(item, StreamDocument) and not item.is_template else None for item in items]
