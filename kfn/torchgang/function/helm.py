"""`torchgang-helm`, the post-renderer: expands what helm/chart emits, and passes all else through."""

import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import yaml

from torchgang.errors import FindingsError, InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import API_VERSION, Manifest
from torchgang.kube.objects import annotations_of
from torchgang.render import render_document
from torchgang.run.document import parse
from torchgang.start_up import shorten_start_up

USAGE = "torchgang-helm is Helm's post-renderer, and takes no arguments: helm install --post-renderer torchgang-helm"
KIND = "PostRendererIsMissing"


def main() -> None:
    shorten_start_up()
    if sys.argv[1:] or sys.stdin.isatty():
        print(USAGE, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    try:
        objects = [each for manifest in manifests.load(sys.stdin.buffer.read()) for each in expand(manifest)]
    except yaml.YAMLError as error:
        _refuse(f"error: Helm's output is not YAML: {error}")
    except InputError as error:
        _refuse(str(error) if isinstance(error, FindingsError) else f"error: {error}")
    sys.stdout.buffer.write(manifests.dump(objects).encode())


def _refuse(message: str) -> NoReturn:
    if "HELM_PLUGIN_NAME" not in os.environ:
        sys.exit(message)
    # Helm 4 drops a plugin's stderr. It does stop at a value that it cannot decode, and quotes it.
    print(f"refused: !!null {json.dumps(message)}")
    sys.exit(0)


def expand(manifest: Manifest) -> list[Manifest]:
    if not isinstance(manifest, dict) or (manifest.get("apiVersion"), manifest.get("kind")) != (API_VERSION, KIND):
        return [manifest]
    document = parse(manifest["run"].encode(), "values")
    document.lines.clear()
    objects = [
        each
        for each in render_document(document, [], Path())
        # Runs share their PVCs, and Helm refuses an object that is not its release's own.
        if not (each["kind"] == "PersistentVolumeClaim" and each["metadata"]["name"] in manifest["othersClaims"])
    ]
    # Helm 4 notes which template an object came from.
    if notes := annotations_of(manifest):
        for each in objects:
            each["metadata"]["annotations"] = annotations_of(each) | notes
    return objects
