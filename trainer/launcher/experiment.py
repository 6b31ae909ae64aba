"""The run's params, and the name of the experiment where the manifests give none."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchgang_gang.exits import Exit
from torchgang_runtime import contract, volume
from torchgang_runtime.log import Log

# The image and the trainer as this release ships them, written by `make generate`.
SHIPPED = Path(__file__).with_name("shipped.json")
DESCRIPTION = "experiment.json"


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


def own_code_digest(environment: Mapping[str, str]) -> str | None:
    """Of the files that a kustomization has listed. None for our trainer, which an upgrade changes."""
    directory = environment.get(contract.CODE_DIR)
    files = _files_in(Path(directory)) if directory and Path(directory).is_dir() else {}
    found = digest_code(files) if files else None
    return found[:10] if found and found != json.loads(SHIPPED.read_bytes())["code"] else None


def warn_of_other_name(
    directory: Path, environment: Mapping[str, str], params: dict[str, Any], command: list[str], log: Log
) -> None:
    """The function names the same training otherwise than a plain overlay does, and released names cannot change."""
    others = volume.names_in(directory.parent) - {directory.name}
    if not others or (directory / DESCRIPTION).exists():
        return
    if (other := _name_without_function(environment, params, command)) in others:
        log.say(
            f"warning: a plain overlay has begun this same training as the experiment {other}, and this one starts "
            f"at step 0. To go on from there, set `experiment: {other}` in the Run."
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
