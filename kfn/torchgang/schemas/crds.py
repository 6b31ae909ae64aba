"""The CRDs of Volcano, Kueue, JobSet and Kubeflow Trainer: from a directory, or downloaded once and checksummed.

`python -m torchgang.schemas.crds` downloads them all, and prints the directory.
"""

import hashlib
import os
import re
import sys
import tempfile
import tomllib
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import platformdirs
import yaml

from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest

DIRECTORY = "TORCHGANG_CRDS"
HOST = "https://raw.githubusercontent.com"
_MAX_BYTES = 16 * 2**20


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Pin:
    group: str
    kind: str
    path: str
    """Below HOST: owner, repository, commit and file."""
    sha256: str

    @property
    def cached(self) -> Path:
        return cache_directory() / f"{self.sha256[:16]}-{Path(self.path).name}"


def pins() -> list[Pin]:
    projects = tomllib.loads(Path(__file__).with_name("crds.toml").read_text())
    return [
        Pin(file.partition("_")[0], entry["kind"], f"{project['directory']}/{file}", entry["sha256"])
        for project in projects.values()
        for file, entry in project["files"].items()
    ]


def directory() -> Path | None:
    return Path(os.environ[DIRECTORY]).absolute() if os.environ.get(DIRECTORY) else None


def cache_directory() -> Path:
    return platformdirs.user_cache_path("torchgang") / "crds"


def find(group: str, kind: str) -> Manifest | None:
    """With a directory named, nothing is downloaded."""
    if (named := directory()) is None:
        paths = [download(pin) for pin in pins() if (pin.group, pin.kind) == (group, kind)]
    elif named.is_dir():
        paths = sorted(path for path in named.rglob("*") if path.suffix in (".yaml", ".yml") and path.is_file())
    else:
        raise Unavailable(f"there is no directory {named}")
    for path in paths:
        try:
            text = path.read_text(encoding="utf-8")
            # Parsing them all would take seconds.
            if group in text and re.search(rf"kind\W+{re.escape(kind)}\b", text):
                for crd in manifests.load(text):
                    spec = crd.get("spec", {}) if crd.get("kind") == "CustomResourceDefinition" else {}
                    if (spec.get("group"), spec.get("names", {}).get("kind")) == (group, kind):
                        return crd
        except (OSError, ValueError, AttributeError, yaml.YAMLError):
            raise Unavailable(f"{path} cannot be read as Kubernetes objects") from None
    return None


def download(pin: Pin) -> Path:
    url = f"{HOST}/{pin.path}"
    try:
        if pin.cached.is_file() and hashlib.sha256(pin.cached.read_bytes()).hexdigest() == pin.sha256:
            return pin.cached
        with urllib.request.urlopen(url, timeout=15) as response:
            content = response.read(_MAX_BYTES)
        if hashlib.sha256(content).hexdigest() != pin.sha256:
            raise Unavailable(f"{url} does not have its pinned checksum")
        pin.cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=pin.cached.parent, delete=False) as file:
            file.write(content)
        return Path(file.name).replace(pin.cached)
    except (OSError, HTTPException) as error:
        raise Unavailable(f"cannot download {url} ({error})") from None


if __name__ == "__main__":
    try:
        for pinned in pins():
            download(pinned)
    except Unavailable as reason:
        sys.exit(f"error: {reason}. Set {DIRECTORY} to a directory that holds the CRDs.")
    print(cache_directory())
