"""Kustomizations: which files each one stands for, and what it builds."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torchgang.errors import Finding, FindingsError, InputError, Severity
from torchgang.format import one_line
from torchgang.kube import manifests
from torchgang.kube.objects import FieldPath, Object, kind_of, name_of, text, texts
from torchgang.programs import kustomize
from torchgang.render.request import Request

from .bundle import Bundle, Omission, Origin, Skipped, mentions_training
from .files import RUN, add
from .options import ReadOptions
from .stream import StreamDocument, read_stream
from .trust import doubtful_entry, is_remote

_PARTS = ("resources", "bases", "components")
_MAX_BYTES = 2**20


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_file(path: Path) -> bool:
    """Any text of a kustomization is tried as a path, and Path.is_file raises for one that is too long."""
    return os.path.isfile(path)  # noqa: PTH113


def _text_of(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as opened:
            return opened.read(_MAX_BYTES)
    except OSError:
        return ""  # kustomize says why


def _documents(file: Path) -> list[StreamDocument]:
    return [item for item in read_stream(_text_of(file), str(file)) if isinstance(item, StreamDocument)]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _strings(item)


@dataclass
class Kustomization:
    file: Path
    known: dict[Path, "Kustomization"] = field(repr=False)  # by real path, so that each is read once

    @classmethod
    def at(cls, file: Path, known: dict[Path, "Kustomization"]) -> "Kustomization":
        return known.setdefault(real(file), cls(file, known))

    @cached_property
    def value(self) -> Object:
        return next((each.value for each in _documents(self.file) if isinstance(each.value, dict)), {})

    @property
    def is_component(self) -> bool:
        return text(self.value, "kind") == "Component"

    @cached_property
    def parts(self) -> list[str]:
        return [entry for key in _PARTS for entry in texts(self.value, key)]

    def _path(self, entry: str) -> Path:
        return Path(os.path.normpath(self.file.parent / entry))

    @cached_property
    def files(self) -> list[Path]:
        """All that it names: resources, patches, plugins' settings and generators' sources."""
        paths = (self._path(each.rpartition("=")[2]) for each in _strings(self.value) if "\n" not in each)
        return list(dict.fromkeys(path for path in paths if is_file(path)))

    @property
    def resources(self) -> list[Path]:
        return [path for entry in self.parts if is_file(path := self._path(entry))]

    @property
    def patches(self) -> list[Path]:
        entries = _strings([self.value.get(key) for key in ("patches", "patchesStrategicMerge")])
        return [self._path(entry) for entry in entries if "\n" not in entry]

    @cached_property
    def bases(self) -> list["Kustomization"]:
        entries = [*self.parts, *(entry for key in ("transformers", "generators") for entry in texts(self.value, key))]
        files = (self._path(entry) / name for entry in entries for name in kustomize.FILE_NAMES)
        return [Kustomization.at(file, self.known) for file in files if is_file(file)]

    @cached_property
    def family(self) -> list["Kustomization"]:
        """Itself, and then its bases at any depth."""
        found = [self]
        for each in found:
            found += [base for base in each.bases if not any(base is other for other in found)]
        return found

    @cached_property
    def documents(self) -> list[StreamDocument]:
        files = [file for file in self.files if file.suffix in manifests.FILE_SUFFIXES]
        return [each for file in files if "CustomResourceDefinition" not in _text_of(file) for each in _documents(file)]

    @cached_property
    def trains_itself(self) -> bool:
        written = (
            re.sub(r"(?ms)^kind: CustomResourceDefinition.*?(^---|\Z)", "", _text_of(each)) for each in self.files
        )
        return mentions_training(_text_of(self.file)) or any(map(mentions_training, written))

    @property
    def trains(self) -> bool:
        return any(each.trains_itself for each in self.family)


def build(kustomization: Kustomization, options: ReadOptions, *, is_named: bool) -> Bundle:
    name, bundle = str(kustomization.file), Bundle(is_named=is_named, directory=None)
    family = kustomization.family
    written = [document for each in family for document in each.documents]
    try:
        objects = _objects(kustomization.file.parent, options)
    except InputError as error:
        message, fix = one_line(str(error), 2000) + ".", "Fix that, and check again."
        if isinstance(error, FindingsError):
            message, fix = error.findings[0].message, error.findings[0].fix
        # Any other may be built with flags or a network that we lack, or after a script has completed it.
        needs_more = any("helmCharts" in each.value or any(map(is_remote, each.parts)) for each in family)
        is_ours = any(kind_of(document.value) == RUN for document in written)
        if is_ours or is_named:
            severity: Severity = "error" if is_ours or not needs_more else "warning"
            finding = Finding(rule="unreadable", severity=severity, message=message, fix=fix, file=name, line=1)
            bundle.findings.append(finding)
        bundle.skipped.append(Skipped(name, Omission.UNBUILT, message))
        return bundle

    def origins(manifest: Object) -> list[tuple[Origin, FieldPath]]:
        same_kind = [document for document in written if kind_of(document.value) == kind_of(manifest)]
        return [(document, ()) for document in same_kind if name_of(document.value) in name_of(manifest)]

    for manifest in objects:
        add(bundle, manifest, name, origins(manifest))
    return bundle


def _objects(directory: Path, options: ReadOptions) -> list[manifests.Manifest]:
    try:
        objects = kustomize.build(directory, quiet=True)
    except InputError as error:
        if kustomize.NEEDS_FUNCTIONS not in str(error):
            raise
        if not options.trusted and (entry := doubtful_entry(directory)):
            message = f"It was not built: that takes its functions, and {entry} may run a program that is not ours."
            fix = "If you trust it, add --enable-exec."
            raise FindingsError([Finding(rule="unreadable", message=message, fix=fix)]) from None
        return kustomize.build(
            directory, functions=True, variables=Request(options.overrides(), finished={}).as_variables()
        )
    if any(map(manifests.is_workload, objects)) and (overrides := options.overrides()):
        from torchgang.render import render_path

        # It lists no function, or the build would have failed.
        return render_path(directory, overrides)
    return objects
