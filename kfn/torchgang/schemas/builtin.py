"""The strict schemas of Kubernetes' own kinds, as the kubernetes-validate package bundles them."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchgang.errors import InputError

Schema = dict[str, Any]


@cache
def _directories() -> dict[str, Path]:
    # Found, not imported: the import alone would take a third of a render's time.
    spec = find_spec("kubernetes_validate")
    assert spec is not None and spec.origin is not None
    directories = sorted(Path(spec.origin).parent.glob("kubernetes-json-schema/v*-local-strict"))
    return {".".join(directory.name[1:].split(".")[:2]): directory for directory in directories}


def minor_version(version: str) -> str:
    """1.34 for v1.34.3-gke.100."""
    return ".".join(version.removeprefix("v").split(".")[:2])


def newest_version() -> str:
    return list(_directories())[-1]


@cache
def definitions(version: str) -> dict[str, Schema]:
    directory = _directories().get(minor_version(version))
    if directory is None:
        raise InputError(f"There are no schemas for Kubernetes {version}. Use one of: {', '.join(_directories())}.")
    loaded: dict[str, Schema] = json.loads((directory / "_definitions.json").read_bytes())["$defs"]
    return loaded


def definition(name: str) -> Schema:
    """A type of the newest release, such as core.v1.Volume."""
    return definitions(newest_version())[f"io.k8s.api.{name}"]


def resolve(schema: Schema) -> Schema:
    return definitions(newest_version())[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
