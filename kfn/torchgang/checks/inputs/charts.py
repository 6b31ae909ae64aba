"""Helm charts, rendered with their own values."""

import os
import re
import subprocess
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from torchgang import programs
from torchgang.checks.unknown import is_placeholder
from torchgang.errors import Finding
from torchgang.format import one_line
from torchgang.kube.objects import FieldPath

from .bundle import Bundle, Omission, Skipped, mentions_training
from .files import MAX_BYTES, add, objects_in
from .options import ReadOptions
from .stream import StreamDocument, read_stream

FILE_NAME = "Chart.yaml"
# What a chart stands for. Its other files, such as examples, are read like any others.
OWN_PARTS = ("templates", "charts", "crds", "values.yaml", "values.schema.json")
_SOURCE = re.compile(r"^# Source: [^/\n]+/(.+)$", re.MULTILINE)
# The namespace is written as a placeholder, so that no rule takes it for known. A schema may refer to a URL.
_FLAGS = ("--namespace=NAMESPACE", "--skip-tests", "--skip-schema-validation")
_SECONDS = 60


@dataclass(frozen=True)
class _Template:
    """Finds a rendered line in the template that it came from."""

    file: str
    rendered: StreamDocument

    def locate(self, path: FieldPath) -> tuple[int, int]:
        line, depth = self.rendered.locate(path)
        wanted = self.rendered.text.split("\n")[line - self.rendered.first_line].strip()
        lines = [each.strip() for each in _read(Path(self.file)).split("\n")]
        shared = [len(list(takewhile(bool, map(str.__eq__, each, wanted)))) for each in lines]
        return shared.index(max(shared)) + 1, depth


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def trains(chart: Path) -> bool:
    files = (file for name in OWN_PARTS[:2] for file in (chart / name).rglob("*") if file.is_file())
    return any(file.suffix == ".tgz" or mentions_training(_read(file)) for file in files)


def render(chart: Path, options: ReadOptions, *, is_named: bool) -> Bundle:
    name, bundle = str(chart / FILE_NAME), Bundle(is_named=is_named, directory=None)

    def leave_out(reason: Omission, message: str, fix: str) -> Bundle:
        bundle.skipped.append(Skipped(name, reason, message))
        if is_named:
            finding = Finding(rule="unreadable", severity="warning", message=message, fix=fix, file=name, line=1)
            bundle.findings.append(finding)
        return bundle

    overrides = [f"--set={each}" for each in options.overrides()]
    if not (helm := programs.find("helm")):
        return leave_out(Omission.NO_HELM, "This chart was not checked.", "Install Helm 3.16 or later.")
    command = [helm, "template", "release", str(chart.absolute()), *_FLAGS, *overrides]
    env = os.environ | {"KUBECONFIG": os.devnull}
    try:
        done = subprocess.run(command, capture_output=True, env=env, timeout=_SECONDS, check=False)
        said = done.stderr.decode(errors="replace").rpartition("Error: ")[2]
        failure = said or "it gave no reason" if done.returncode else ""
    except subprocess.TimeoutExpired:
        failure = f"it took more than {_SECONDS} s"
    if failure or len(done.stdout) > MAX_BYTES:
        message = (
            f"helm cannot render this chart with its own values: {one_line(failure or 'its output is too large')}."
        )
        fix = "Give values by --set, or pipe the output of `helm template` to `torchgang check -`."
        return leave_out(Omission.UNRENDERED, message, fix)

    file = name
    for item in read_stream(done.stdout.decode(errors="replace"), name):
        if isinstance(item, StreamDocument):
            source = _SOURCE.search(item.text)
            file = str(chart / source[1]) if source else file
            for manifest, prefix in objects_in(item.value):
                add(bundle, manifest, file, [(_Template(file, item), prefix)])
        elif item.rule != "duplicate-key":
            bundle.skipped.append(Skipped(name, Omission.UNREADABLE, item.message))
    values = [
        each.value
        for each in read_stream(_read(chart / "values.yaml"), "", keeps_nulls=True)
        if isinstance(each, StreamDocument)
    ]
    bundle.lacks_values = not values or _has_gaps(values)
    if not bundle.entries:
        bundle.skipped.append(Skipped(name, Omission.UNRELATED))
    return bundle


def _has_gaps(value: Any) -> bool:
    if isinstance(value, dict | list):
        return not value or any(map(_has_gaps, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and (not value or is_placeholder(value)))
