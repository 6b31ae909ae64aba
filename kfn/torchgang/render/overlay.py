"""What a Run starts from when kustomize has not handed it over."""

import contextlib
import json
import os
import tempfile
import threading
from functools import cache
from pathlib import Path

from torchgang import package
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.programs import kustomize

_building = threading.Lock()


def overlay_objects(platform: str) -> list[Manifest]:
    with _building:
        built = _built(package.overlay(platform))
    # Kustomize leaves the platform's facts out of its output.
    return [*json.loads(built), package.platform_file(platform)]


def platform_in(directory: Path) -> list[Manifest]:
    """The platform's facts behind a user's kustomization, by a build that keeps them."""
    path = f"/metadata/annotations/{manifests.LOCAL_CONFIG.replace('/', '~1')}"
    target = {"group": "torchgang.dev", "kind": "Platform"}
    with tempfile.TemporaryDirectory(prefix="torchgang-") as scratch:
        wrapper = Path(scratch).resolve()
        kustomization = {
            "resources": [os.path.relpath(directory.resolve(), wrapper)],
            "patches": [{"target": target, "patch": json.dumps([{"op": "remove", "path": path}])}],
        }
        (wrapper / kustomize.FILE_NAMES[0]).write_text(json.dumps(kustomization))
        found = filter(manifests.is_platform, kustomize.build(wrapper, functions=True))
    return [manifest | {"metadata": {"annotations": {manifests.LOCAL_CONFIG: "true"}}} for manifest in found]


def start_building(platform: str) -> None:
    """Let kustomize work while we do something else. If it fails, `overlay_objects` will meet that fault again."""

    def build() -> None:
        with _building, contextlib.suppress(InputError):
            _built(package.overlay(platform))

    if platform in package.platforms():
        threading.Thread(target=build).start()


@cache
def _built(directory: Path) -> str:
    """As JSON, from which each trial of a sweep gets its own copy quickly."""
    return json.dumps(kustomize.build(directory))
