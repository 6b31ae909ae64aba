"""The run's params, and the name of the experiment where the manifests give none."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchgang_runtime import contract, lease, volume

from .exits import Exit
from .log import Log

# The image and the trainer as this release ships them, written by `make generate`.
SHIPPED = Path(__file__).with_name("shipped.json")
_DESCRIPTION = "experiment.json"


def read_params(environment: Mapping[str, str]) -> dict[str, Any]:
    """One file a value, as JSON where it parses and as text where not. params.json holds any number of them."""
    directory = environment.get(contract.PARAMS_DIR)
    files = _files_in(Path(directory)) if directory else {}
    params = _parse(files.pop("params.json", b"{}"))
    if not isinstance(params, dict):
        raise Exit("params.json in the params ConfigMap is not a JSON object.")
    return {**params, **{name: _parse(content) for name, content in files.items()}}


def name_experiment(environment: Mapping[str, str], params: dict[str, Any], command: list[str]) -> str:
    return environment.get(contract.EXPERIMENT) or _name_without_function(environment, params, command)


def _name_without_function(environment: Mapping[str, str], params: dict[str, Any], command: list[str]) -> str:
    """Plain Kustomize cannot tell an edit of the trainer or the image from an upgrade of the package. This can."""
    shipped = json.loads(SHIPPED.read_bytes())
    directory = environment.get(contract.CODE_DIR)
    found = {
        "image": environment.get(contract.IMAGE),
        "code": digest_code(_files_in(Path(directory))) if directory else None,
    }
    changed = {key: value for key, value in found.items() if value != shipped[key]}
    return _digest(json.dumps([params, command, changed], sort_keys=True).encode())[:10]


def describe_experiment(
    directory: Path, environment: Mapping[str, str], params: dict[str, Any], command: list[str]
) -> None:
    """Once its Job is deleted, nothing else says what a directory's hash stands for."""
    about = {"params": params, "command": command, "image": environment.get(contract.IMAGE)}
    volume.create(directory / _DESCRIPTION, json.dumps(about, indent=2).encode() + b"\n")


def warn_of_other_name(
    directory: Path, environment: Mapping[str, str], params: dict[str, Any], command: list[str], log: Log
) -> None:
    """The function names the same training otherwise than a plain overlay does, and released names cannot change."""
    others = volume.names_in(directory.parent) - {directory.name}
    if not others or (directory / _DESCRIPTION).exists():
        return
    if (other := _name_without_function(environment, params, command)) in others:
        log.say(
            f"warning: a plain overlay has begun this same training as the experiment {other}, and this one starts "
            f"at step 0. To go on from there, set `experiment: {other}` in the Run."
        )


def warn_of_unused_params(directory: Path, params: dict[str, Any], log: Log) -> None:
    """A pinned experiment stays finished whatever its params become. That must not pass for having trained on them."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        first = dict(json.loads((directory / _DESCRIPTION).read_bytes())["params"])
        if changed := sorted(name for name in {*first, *params} if first.get(name) != params.get(name)):
            marker = directory / lease.GENERATIONS_DIR / lease.FINISHED
            log.say(
                f"warning: this experiment began with another value of {', '.join(changed)}, and nothing is trained "
                f"now. Name another experiment or, to train this one on, remove {marker}."
            )


def digest_code(files: Mapping[str, bytes]) -> str:
    # Git may have checked the files out with CRLF.
    digests = {name: _digest(content.replace(b"\r\n", b"\n")) for name, content in files.items()}
    return _digest(json.dumps(digests, sort_keys=True).encode())


def _digest(content: bytes) -> str:
    import hashlib  # loads OpenSSL, several MiB that a named experiment does without

    return hashlib.sha256(content).hexdigest()


def _files_in(directory: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in sorted(directory.iterdir()) if file.is_file()}


def _parse(content: bytes) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(float(number)):
            raise ValueError(number)
        return float(number)

    text = content.decode("utf-8-sig", errors="replace")
    try:
        return json.loads(text, parse_constant=finite, parse_float=finite)
    except ValueError:
        return text
