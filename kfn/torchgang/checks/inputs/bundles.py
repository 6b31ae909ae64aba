"""From paths to bundles of objects: files, directories, kustomizations, charts, Runs and stdin."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from torchgang.errors import Finding, FindingsError, InputError
from torchgang.format import one_line
from torchgang.kube import manifests
from torchgang.programs import kustomize

from . import charts, templates
from .bundle import Bundle, Omission, Skipped
from .files import read_file
from .kustomizations import Kustomization, build, is_file, real
from .options import ReadOptions

STDIN = "<stdin>"
_NOT_MANIFESTS = {"node_modules", "site-packages", "__MACOSX"}


def read_inputs(paths: Sequence[str], options: ReadOptions | None = None) -> list[Bundle]:
    options = options or ReadOptions()
    named = {real(Path(given)) for given in paths if given != "-"}
    unlisted: list[Bundle] = []
    found = {real(path): path for given in reversed(paths) if given != "-" for path in _walk(Path(given), unlisted)}
    known: dict[Path, Kustomization] = {}
    kustomizations = [Kustomization.at(path, known) for path in found.values() if path.name in kustomize.FILE_NAMES]
    listed = {real(file) for each in kustomizations for member in each.family for file in member.files}
    bases = {id(base) for each in kustomizations for base in each.family[1:]}

    def is_named(path: Path) -> bool:
        return real(path) in named or real(path.parent) in named

    def from_file(path: Path) -> Bundle:
        bundle = _guarded(str(path), partial(_open, path, real(path) in named, options), real(path) in named)
        bundle.directory = "" if is_named(path) else str(real(path.parent))
        return bundle

    def from_kustomization(each: Kustomization) -> list[Bundle]:
        name, is_base = str(each.file), id(each) in bases
        if each.is_component:
            return [Bundle(skipped=[] if is_base else [Skipped(name, Omission.COMPONENT)])]
        if not is_named(each.file) and not each.trains:
            return [Bundle(skipped=[Skipped(name, Omission.UNRELATED)])]
        bundle = _guarded(name, partial(build, each, options, is_named=is_named(each.file)), True)
        bundle.is_base = is_base and not is_named(each.file)
        # What it lists can still be read, though its patches might have fixed any fault.
        parts = [] if bundle.entries else [from_file(file) for file in each.resources]
        for part in parts:
            part.entries = [replace(entry, is_guess=True) for entry in part.entries]
        return [bundle, *parts]

    def from_chart(path: Path) -> list[Bundle]:
        def render() -> Bundle:
            if not is_named(path) and not charts.trains(path.parent):
                return Bundle(skipped=[Skipped(str(path), Omission.UNRELATED)])
            return charts.render(path.parent, options, is_named=is_named(path))

        return [_guarded(str(path), render, is_named(path))]

    bundles = unlisted
    if "-" in paths:
        read = partial(read_file, sys.stdin.buffer, STDIN, Path(), is_named=True, options=options)
        bundles.append(_guarded(STDIN, read, True))
    # kustomize and helm run beside each other, and beside the reading of the files.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        built = [pool.submit(from_kustomization, each) for each in kustomizations]
        built += [pool.submit(from_chart, path) for path in found.values() if path.name == charts.FILE_NAME]
        for key, path in found.items():
            if path.name in (*kustomize.FILE_NAMES, charts.FILE_NAME) or (key in listed and key not in named):
                continue
            if key in named and _is_patch(path, known):
                bundles.append(Bundle(skipped=[Skipped(str(path), Omission.FRAGMENT)]))
            else:
                bundles.append(from_file(path))
        return bundles + [bundle for each in built for bundle in each.result()]


def _walk(top: Path, unlisted: list[Bundle]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        unlisted.append(Bundle(skipped=[Skipped(str(error.filename), Omission.UNREADABLE, str(error.strerror))]))

    if not top.is_dir():
        yield top
        return
    # Not os.walk, which recurses.
    waiting = [top]
    while waiting:
        directory = waiting.pop()
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            note(error)
            continue
        names = {entry.name for entry in entries}
        passed = {*_NOT_MANIFESTS, *(charts.OWN_PARTS if charts.FILE_NAME in names else ())}
        for entry in (each for each in entries if not each.name.startswith(".") and each.name not in passed):
            if entry.is_dir(follow_symlinks=False):
                waiting.append(directory / entry.name)
            elif _may_hold_manifests(entry.name) and is_file(directory / entry.name):
                yield directory / entry.name


def _may_hold_manifests(name: str) -> bool:
    is_plain = name.lower().endswith(manifests.FILE_SUFFIXES) or name in kustomize.FILE_NAMES
    return is_plain or templates.FILE_NAME.search(name) is not None


def _is_patch(path: Path, known: dict[Path, Kustomization]) -> bool:
    """Whether the kustomization beside it lists it as one."""
    file = kustomize.kustomization_in(path.parent) if is_file(path) else None
    return file is not None and real(path) in map(real, Kustomization.at(file, known).patches)


def _open(path: Path, is_named: bool, options: ReadOptions) -> Bundle:
    with path.open("rb") as file:
        return read_file(file, str(path), path.parent, is_named=is_named, options=options)


def _guarded(name: str, read: Callable[[], Bundle], is_named: bool) -> Bundle:
    bundle = Bundle(is_named=is_named)
    try:
        return read()
    except FindingsError as error:
        findings = [replace(each, file=name, line=each.line or 1) for each in error.findings]
    except (OSError, InputError) as error:
        message, fix = f"{one_line(str(error), 2000)}.", "Fix that, and check again."
        if isinstance(error, OSError):
            message, fix = f"Cannot read it: {error.strerror}.", "Name a file, a directory, or - for stdin."
        findings = [Finding(rule="unreadable", message=message, fix=fix, file=name, line=1)]
    except Exception as error:
        bundle.fail(name, error)
        return bundle
    bundle.skipped.append(Skipped(name, Omission.UNREADABLE, findings[0].message))
    bundle.findings = findings if is_named else [replace(each, severity="warning") for each in findings]
    return bundle
