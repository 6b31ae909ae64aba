"""Other projects' CRDs, webhook configurations and settings: from directories that variables name, or downloaded."""

import fnmatch
import os
import tomllib
from pathlib import Path

from torchgang.kube import manifests
from torchgang.schemas import crds

DIRECTORY = "TORCHGANG_CONTROLLERS"


def pins():
    """By their place in the directory."""
    projects = tomllib.loads(Path(__file__).with_name("upstream.toml").read_text())
    return {
        place: crds.Pin("", "", f"{commit}/{entry['path']}", entry["sha256"])
        for commit, files in projects.items()
        for place, entry in files.items()
    }


def file(place):
    if directory := os.environ.get(DIRECTORY):
        return Path(directory, place).absolute()
    try:
        return crds.download(pins()[place])
    except crds.Unavailable as reason:
        raise RuntimeError(f"{reason}. Set {DIRECTORY} to a directory that holds {place}.") from None


def objects(place):
    return manifests.load(file(place).read_bytes())


def definitions(addon, group=None):
    """An add-on's CRDs. `torchgang check` has its own pins for those of `group`."""
    known = [crds.find(pin.group, pin.kind) for pin in crds.pins() if group and pin.group.endswith(group)]
    more = fnmatch.filter(pins(), f"{addon}/*.*_*.yaml")  # GROUP_PLURAL.yaml
    return [*known, *(each for place in more for each in objects(place))]
