"""A directory of one file per object, to commit for Flux or Argo CD. Only files that bear our heading are touched."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import labels_of
from torchgang_runtime.volume import replace_file

_HEADING = manifests.WRITTEN_BY_RENDER + " {}. Edit the Run, and not this file.\n"
_OURS = re.compile(manifests.WRITTEN_BY_RENDER + r" (\S*)\. ")
_LONGEST_STEM = 240


def files_for(objects: Sequence[Manifest]) -> dict[str, str]:
    runs = sorted({labels_of(each).get(manifests.RUN, "") for each in objects} - {""})
    files, seen = {}, Counter[str]()
    for manifest in objects:
        words = f"{manifest['kind']}-{manifest['metadata']['name']}".lower()
        stem = re.sub(r"[^a-z0-9.-]", "_", words)[:_LONGEST_STEM]
        # Two API groups or two namespaces may share a kind and a name.
        seen[stem] += 1
        name = f"{stem}.yaml" if seen[stem] == 1 else f"{stem}_{seen[stem]}.yaml"
        files[name] = _HEADING.format(",".join(runs)) + manifests.dump([manifest])
    return files


def changes(directory: Path, files: dict[str, str]) -> dict[str, str]:
    """By file name, what keeps the directory from holding exactly these files: "missing", "changed" or "obsolete"."""
    runs = {_run_of(text) for text in files.values()}
    found = {}
    for path in sorted(directory.glob("*.yaml")):
        # Git and editors on Windows change line ends, and may add a mark.
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
        run = _run_of(text)
        if run is None and path.name in files:
            raise InputError(f"{path} was not written by torchgang, and would be overwritten. Move it away.")
        if run is not None and run not in runs:
            raise InputError(
                f"{directory} holds the run {run}, which a sync would then end. Use a directory for each run."
            )
        if run is not None:
            found[path.name] = text
    return {
        name: "missing" if name not in found else "changed" if name in files else "obsolete"
        for name in sorted({*files, *found})
        if files.get(name) != found.get(name)
    }


def update(directory: Path, files: dict[str, str]) -> dict[str, str]:
    """Returns the changes that it has made good."""
    needed = changes(directory, files)
    directory.mkdir(parents=True, exist_ok=True)
    for name in needed.keys() & files.keys():
        # Whole or not at all: half a file would lack our heading, and then count as the user's.
        replace_file(directory / name, files[name].encode())
    for name in needed.keys() - files.keys():
        (directory / name).unlink()
    return needed


def _run_of(text: str) -> str | None:
    found = _OURS.match(text)
    return found[1] if found else None
