"""Runs kubeconform, on schemas that we give it: it needs no network then, and validates by what Python would."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube.manifests import Manifest
from torchgang.schemas.builtin import Schema

_LOCATION = "{{.Group}}_{{.ResourceKind}}_{{.ResourceAPIVersion}}.json"
_COMPLAINT = re.compile(r"- at '(.*?)': (.*?)\s*(?=- at '|$)", re.DOTALL)


def validate(program: str, cases: Sequence[tuple[Manifest, Schema]]) -> list[dict[str, str]]:
    """For each object, what kubeconform says against it, by JSON pointer."""
    with tempfile.TemporaryDirectory(prefix="torchgang-") as scratch:
        objects, schemas = Path(scratch, "objects"), Path(scratch, "schemas")
        objects.mkdir()
        schemas.mkdir()
        for index, (manifest, schema) in enumerate(cases):
            (objects / f"{index}.json").write_text(json.dumps(manifest, ensure_ascii=False), encoding="utf-8")
            parts = manifest["apiVersion"].split("/")
            if not (path := schemas / f"{parts[0]}_{manifest['kind'].lower()}_{parts[-1]}.json").exists():
                path.write_text(json.dumps(schema))
        flags = ["-strict", "-verbose", "-output", "json", "-schema-location", str(schemas / _LOCATION)]
        done = subprocess.run([program, *flags, str(objects)], capture_output=True, check=False)
    # Its exit status is 1 for a wrong object and for its own failure alike. Only an answer for each object counts.
    try:
        answers = {Path(answer["filename"]).stem: answer for answer in json.loads(done.stdout)["resources"]}
        return [complaints(answers[str(index)]) for index in range(len(cases))]
    except (ValueError, KeyError, TypeError):
        said = (done.stderr or done.stdout).decode(errors="replace").strip()[:300]
        raise InputError(f"{program} gave no verdict: {said}. Install 0.7 or later, or take it off the PATH.") from None


def complaints(answer: dict[str, str]) -> dict[str, str]:
    if answer["status"] == "statusValid":
        return {}
    # Its validationErrors name only the outermost field. The rest is in the message.
    found = {pointer: text for pointer, text in _COMPLAINT.findall(answer["msg"]) if text != "validation failed"}
    return found or {"": answer["msg"] or answer["status"]}
