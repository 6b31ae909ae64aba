"""One file, or stdin, as a bundle."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from torchgang.errors import Finding, FindingsError, InputError
from torchgang.kube import manifests
from torchgang.kube.objects import FieldPath, Object, dig, kind_of, mapping, text
from torchgang.render.request import Request
from torchgang.run import document as run_document
from torchgang.workloads import APIS

from . import templates
from .bundle import Bundle, Entry, Omission, Origin, Skipped, mentions_training
from .fragments import is_fragment
from .options import ReadOptions
from .stream import StreamDocument, looks_like_objects, read_part, split_stream

MAX_BYTES = 64 * 2**20
RUN = (manifests.API_VERSION.partition("/")[0], "Run")
FILL_IT = "Give its variables by --set NAME=VALUE or --env, or pipe the rendered output to `torchgang check -`."
_SNIFFED, _LARGE = 2**20, 2**18
_LIVE = re.compile(rb'resourceVersion"?: *"\d')
_PODS = re.compile(rb'(containers|runtimeRef)"?: *[\[{\r\n]')
_OBJECT = re.compile(r"^apiVersion:", re.MULTILINE)
# Often megabytes, and nothing in one concerns a rule.
_DEFINITION = re.compile(r"^kind: *CustomResourceDefinition *$", re.MULTILINE)


def read_file(
    file: BinaryIO, name: str, directory: Path, *, is_named: bool, options: ReadOptions | None = None
) -> Bundle:
    options = options or ReadOptions()
    bundle = Bundle(is_named=is_named)
    content = file.read(_SNIFFED)
    # A directory also holds data and other programs' settings. UTF-16 has a zero beside each letter.
    if is_named or looks_like_objects(content.replace(b"\0", b"").decode("latin-1")):
        content += file.read(MAX_BYTES + 1 - len(content))
        if not is_named and _is_data(content):
            bundle.skipped.append(Skipped(name, Omission.DATA))
            return bundle
        if len(content) > MAX_BYTES:
            raise InputError(f"The file is larger than {MAX_BYTES // 2**20} MiB, so split it.")
        written = _decoded(content, name)
        options.used |= templates.variables_in(written) if options.assignments else set()
        for part, line in split_stream(written):
            _read(templates.filled(part, options.variables), name, line, directory, options, bundle)
    if not (bundle.entries or bundle.findings or bundle.skipped):
        bundle.skipped.append(Skipped(name, Omission.FOREIGN if content.strip() else Omission.EMPTY))
    return bundle


def _is_data(content: bytes) -> bool:
    """Saved events, a dump of a cluster or a tokenizer's vocabulary, each of which would take seconds to parse."""
    if len(content) <= _LARGE:
        return False
    plain = content.replace(b"\0", b"")
    return _LIVE.search(plain) is not None or _PODS.search(plain) is None


def _read(part: str, name: str, line: int, directory: Path, options: ReadOptions, bundle: Bundle) -> None:
    if not bundle.is_named and not looks_like_objects(part):
        return
    if "CustomResourceDefinition" in part and _DEFINITION.search(part):
        bundle.skipped.append(Skipped(name, Omission.DEFINITION))
        return
    for item in read_part(part, name, line, is_template=bool(templates.FILE_NAME.search(name))):
        if isinstance(item, Finding) and item.rule == "unreadable":
            bundle.skipped.append(Skipped(name, Omission.UNREADABLE, item.message))
        if isinstance(item, StreamDocument) and kind_of(item.value) == RUN:
            _render(replace(item, text=part), directory, options, bundle)
        elif isinstance(item, StreamDocument):
            if mapping(item.value, "metadata") and not (text(item.value, "kind") and text(item.value, "apiVersion")):
                bundle.skipped.append(Skipped(name, Omission.FRAGMENT, "It lacks its kind or its apiVersion."))
            for manifest, prefix in objects_in(item.value):
                if is_fragment(manifest, name):
                    bundle.skipped.append(Skipped(name, Omission.FRAGMENT))
                else:
                    add(bundle, manifest, name, [(item, prefix)], is_masked=item.is_template)
        elif bundle.is_named or item.rule == "unrendered" or (_OBJECT.search(part) and mentions_training(part)):
            bundle.findings.append(item)
        elif item.rule == "unreadable" and _OBJECT.search(part):
            bundle.findings.append(replace(item, severity="warning"))


def add(
    bundle: Bundle, manifest: Object, file: str, origins: list[tuple[Origin, FieldPath]], *, is_masked: bool = False
) -> None:
    """Also notes whether the object is still a template."""
    holes = list(templates.placeholders_in(manifest)) if kind_of(manifest) in APIS else []
    entry = Entry(manifest, file, origins, is_guess=templates.hides_structure(holes))
    bundle.is_template |= bool(holes) or is_masked or bool(templates.FILE_NAME.search(file))
    size = next((path for path in holes if path[-1] in templates.SIZES), None)
    if size or is_masked:
        what = f"{str(dig(manifest, *size))[:60]} is a placeholder" if size else "This is a template"
        message, (at, line) = f"{what}, so what depends on it was not checked.", entry.locate(size or ())
        bundle.findings.append(
            Finding(rule="unrendered", severity="warning", message=message, fix=FILL_IT, file=at, line=line)
        )
    elif holes:
        bundle.skipped.append(Skipped(file, Omission.TEMPLATE))
    bundle.entries.append(replace(entry, has_assumed_size=templates.assume_sizes(manifest, holes)))


def _decoded(content: bytes, name: str) -> str:
    try:
        return run_document.decode(content, name)
    except FindingsError as error:
        raise FindingsError(replace(each, rule="unreadable") for each in error.findings) from None


def objects_in(value: object, prefix: FieldPath = ()) -> Iterator[tuple[Object, FieldPath]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from objects_in(item, (*prefix, number))
    elif isinstance(value, dict) and text(value, "kind").endswith("List") and "items" in value:
        yield from objects_in(value["items"], (*prefix, "items"))
    elif isinstance(value, dict) and text(value, "kind") and text(value, "apiVersion"):
        yield value, prefix


def _render(run: StreamDocument, directory: Path, options: ReadOptions, bundle: Bundle) -> None:
    # Imported only now: it takes longer than checking a whole file does.
    from torchgang.render.pipeline import render_run

    objects: list[manifests.Manifest] = []
    try:
        document = run_document.parse(("\n" * (run.first_line - 1) + run.text).encode(), run.file)
        render_run(document, objects, directory, Request(options.overrides(), finished={}))
    except FindingsError as error:
        bundle.findings += [replace(each, line=each.line or run.first_line) for each in error.findings]
        return
    bundle.findings += document.findings
    bundle.entries += [Entry(each, run.file, [(run, ("kind",))]) for each in objects if not manifests.is_local(each)]
