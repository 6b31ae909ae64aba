"""Render and check from Python, for notebooks and pipelines. All else in the package is private."""

import io
import json
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from torchgang.checks.engine import check_bundles, require_rules
from torchgang.checks.inputs.bundle import Bundle
from torchgang.checks.inputs.bundles import read_inputs
from torchgang.checks.inputs.files import read_file
from torchgang.errors import Finding, FindingsError, InputError
from torchgang.kube import manifests
from torchgang.render import render_document, render_path
from torchgang.render.request import Request
from torchgang.run.document import parse

__all__ = ["Finding", "FindingsError", "InputError", "check", "render", "to_yaml"]

_Path = str | os.PathLike[str]
_Object = Mapping[str, Any]


def render(run: _Path | _Object, overrides: Mapping[str, Any] | None = None) -> list[dict[str, Any]]:
    """The objects of a Run file, a kustomization directory, or a Run as a mapping, whose paths start from here.

    `overrides` are as `--set` takes them: {"params.lr": 0.1}. Raises InputError; warnings go to stderr.
    """
    assignments = [f"{field}={_as_json(value)}" for field, value in (overrides or {}).items()]
    if isinstance(run, Mapping):
        return render_document(parse(_as_json(run).encode(), "<run>"), [], Path(), Request(assignments))
    return render_path(Path(run), assignments)


def check(
    *sources: _Path | _Object | Iterable[_Object],
    ignore: Collection[str] = (),
    gitops: bool = False,
    kubernetes_version: str | None = None,
) -> list[Finding]:
    """What `torchgang check` finds. A source is a path, an object, or a list of objects that are applied together."""
    ignored = [ignore] if isinstance(ignore, str) else ignore
    require_rules(ignored)
    bundles: list[Bundle] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            bundles += read_inputs([os.fspath(source)])
        else:
            text = to_yaml([source] if isinstance(source, Mapping) else source)
            bundles.append(read_file(io.BytesIO(text.encode()), "<objects>", Path(), is_named=True))
    return check_bundles(bundles, kubernetes_version=kubernetes_version, gitops=gitops, ignored=ignored).findings


def to_yaml(objects: Iterable[_Object]) -> str:
    """As `torchgang render` prints them. PyYAML's own dump leaves `y` and `1e3` unquoted, which kubectl misreads."""
    return manifests.dump(json.loads(_as_json(list(objects))))


def _as_json(value: object) -> str:
    def plain(other: object) -> object:
        if isinstance(other, os.PathLike):
            return os.fspath(other)
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):  # NumPy's and PyTorch's numbers, as a sweep makes them
            return other.tolist()
        raise InputError(f"A manifest cannot hold a {type(other).__name__}. Give text, numbers, lists and mappings.")

    return json.dumps(value, default=plain, ensure_ascii=False)
