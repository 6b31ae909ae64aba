"""From paths to bundles of objects: files, directories, kustomizations, Runs and stdin."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from torchgang.errors import Finding, FindingsError, InputError
from torchgang.kube import manifests
from torchgang.kube.objects import FieldPath, Object, kind_of, name_of, text
from torchgang.programs import kustomize
from torchgang.run import document as run_document

from .stream import StreamDocument, looks_like_objects, read_stream
from .trust import doubtful_entry

MAX_BYTES = 64 * 2**20
STDIN = "<stdin>"
_NOT_MANIFESTS = {"node_modules", "site-packages", "__MACOSX"}
_RUN = (manifests.API_VERSION.partition("/")[0], "Run")


@dataclass(frozen=True)
class Entry:
    manifest: Object
    file: str
    # Where it is written: one document or, for what kustomize has built, those that it may come from.
    origins: Sequence[tuple[StreamDocument, FieldPath]] = ()

    def locate(self, path: FieldPath) -> tuple[str, int]:
        found = [(document.file, *document.locate((*prefix, *path))) for document, prefix in self.origins]
        file, line, _ = max(found, key=lambda each: each[2], default=(self.file, 1, 0))
        return file, line


@dataclass
class Bundle:
    entries: list[Entry] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def read_inputs(paths: Sequence[str], *, trusted: bool = False) -> Iterator[Bundle]:
    """A `trusted` kustomization may run any program that it names."""
    seen = set()
    for given in paths:
        for path in _walk(Path(given)) if given != "-" and Path(given).is_dir() else [Path(given)]:
            key = "-" if given == "-" else os.path.realpath(path)
            if key not in seen:
                seen.add(key)
                yield _guarded(path if given != "-" else None, is_named=path == Path(given), trusted=trusted)


def _walk(top: Path) -> Iterator[Path]:
    """A kustomization stands for its whole directory, whose other files are its patches and parts."""
    for directory, below, names in os.walk(top):
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in _NOT_MANIFESTS)
        if found := kustomize.kustomization_in(Path(directory)):
            below.clear()
            yield found
        else:
            files = (Path(directory, name) for name in sorted(names) if not name.startswith("."))
            yield from (file for file in files if file.suffix.lower() in manifests.FILE_SUFFIXES and file.is_file())


def _guarded(path: Path | None, *, is_named: bool, trusted: bool) -> Bundle:
    name = str(path or STDIN)
    try:
        if path is None:
            return read_file(sys.stdin.buffer, name, Path(), is_named=True)
        if path.name in kustomize.FILE_NAMES:
            return _build(path, trusted)
        with path.open("rb") as file:
            return read_file(file, name, path.parent, is_named=is_named)
    except FindingsError as error:
        return Bundle(findings=[replace(each, file=name, line=each.line or 1) for each in error.findings])
    except OSError as error:
        message, fix = f"Cannot read it: {error.strerror}.", "Name a file, a directory, or - for stdin."
    except InputError as error:
        message, fix = " ".join(str(error).split()), "Fix that, and check again."
    return Bundle(findings=[Finding(rule="unreadable", message=message, fix=fix, file=name, line=1)])


def read_file(file: BinaryIO, name: str, directory: Path, *, is_named: bool) -> Bundle:
    content = file.read(MAX_BYTES + 1)
    # A directory also holds data and other programs' settings. UTF-16 has a zero beside each letter.
    if not is_named and not looks_like_objects(content[: 2**20].replace(b"\0", b"").decode("latin-1")):
        return Bundle()
    if len(content) > MAX_BYTES:
        raise InputError(f"The file is larger than {MAX_BYTES // 2**20} MiB, so split it.")
    bundle = Bundle()
    for item in read_stream(_decoded(content, name), name):
        if isinstance(item, Finding):
            bundle.findings.append(item)
        elif kind_of(item.value) == _RUN:
            _render(item, directory, bundle)
        else:
            bundle.entries += [Entry(value, name, [(item, prefix)]) for value, prefix in _objects(item.value, ())]
    return bundle


def _decoded(content: bytes, name: str) -> str:
    try:
        return run_document.decode(content, name)
    except FindingsError as error:
        raise FindingsError(replace(each, rule="unreadable") for each in error.findings) from None


def _objects(value: object, prefix: FieldPath) -> Iterator[tuple[Object, FieldPath]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _objects(item, (*prefix, number))
    elif isinstance(value, dict) and text(value, "kind").endswith("List") and "items" in value:
        yield from _objects(value["items"], (*prefix, "items"))
    elif isinstance(value, dict) and text(value, "kind") and text(value, "apiVersion"):
        yield value, prefix


def _render(run: StreamDocument, directory: Path, bundle: Bundle) -> None:
    # Imported only now: it takes longer than checking a whole file does.
    from torchgang.render.pipeline import render_run

    objects: list[manifests.Manifest] = []
    try:
        document = run_document.parse(("\n" * (run.first_line - 1) + run.text).encode(), run.file)
        render_run(document, objects, directory)
    except FindingsError as error:
        bundle.findings += [replace(each, line=each.line or run.first_line) for each in error.findings]
        return
    bundle.findings += document.findings
    bundle.entries += [Entry(each, run.file, [(run, ("kind",))]) for each in objects if not manifests.is_local(each)]


def _build(kustomization: Path, trusted: bool) -> Bundle:
    directory = kustomization.parent
    written = [
        item
        for path in sorted(directory.iterdir())
        if (path.suffix in manifests.FILE_SUFFIXES or path == kustomization)
        and path.is_file()
        and path.stat().st_size < 2**20
        for item in read_stream(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
        if isinstance(item, StreamDocument)
    ]
    # A component cannot be built alone.
    if any(kind_of(document.value) == ("kustomize.config.k8s.io", "Component") for document in written):
        return Bundle()
    try:
        objects = kustomize.build(directory)
    except InputError as error:
        if kustomize.NEEDS_FUNCTIONS not in str(error):
            raise
        if not trusted and (entry := doubtful_entry(directory)):
            message = f"It was not built: that takes its functions, and {entry} may run a program that is not ours."
            fix = "If you trust it, add --enable-exec."
            raise FindingsError([Finding(rule="unreadable", message=message, fix=fix)]) from None
        objects = kustomize.build(directory, functions=True)

    def origins(manifest: Object) -> list[tuple[StreamDocument, FieldPath]]:
        same_kind = [document for document in written if kind_of(document.value) == kind_of(manifest)]
        return [(document, ()) for document in same_kind if name_of(document.value) in name_of(manifest)]

    return Bundle([Entry(manifest, str(kustomization), origins(manifest)) for manifest in objects])
