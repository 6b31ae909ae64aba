"""The Kustomize package that ships with torchgang. Every manifest and platform fact is read from it."""

import json
from functools import cache
from pathlib import Path

from torchgang.kube.manifests import Manifest

from .kube import manifests

_HERE = Path(__file__).resolve().parent
# A wheel has it inside; a checkout is it.
ROOT = _HERE / "bundled" if (_HERE / "bundled").is_dir() else _HERE.parents[1]
DEFAULT_PLATFORM = "local"


def platforms() -> list[str]:
    return sorted(path.parent.name for path in ROOT.glob("overlays/*/platform.yaml"))


def overlay(platform: str) -> Path:
    return ROOT / "overlays" / platform


def platform_file(platform: str, name: str = "platform.yaml") -> Manifest:
    """An overlay that builds on another states only what differs."""
    own = read(f"overlays/{platform}/{name}")
    parent = Path(read(f"overlays/{platform}/kustomization.yaml")["resources"][0])
    return _merged(platform_file(parent.name, name), own) if parent.parent == Path("..") else own


def _merged(old: Manifest, new: Manifest) -> Manifest:
    """As kustomize patches a kind that it does not know."""
    nested = (key for key, value in new.items() if isinstance(value, dict) and key in old)
    return old | new | {key: _merged(old[key], new[key]) for key in nested}


def networks() -> list[str]:
    return sorted(path.name for path in ROOT.glob("components/network/*"))


def native_gang_versions() -> list[str]:
    return sorted(path.name.removeprefix("v") for path in ROOT.glob("components/native-gang/v*"))


def read(path: str) -> Manifest:
    """The one object in a file of the package. The caller may change it."""
    manifest: Manifest = json.loads(_as_json(ROOT / path))
    return manifest


@cache
def _as_json(path: Path) -> str:
    (manifest,) = manifests.load(path.read_bytes())
    return json.dumps(manifest)
