"""Running kustomize, or the copy of it that kubectl holds."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import yaml

from torchgang import programs
from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import mapping, texts

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
# What kustomize says when it meets a function while they are off.
NEEDS_FUNCTIONS = "external plugins disabled"
# Go's garbage collector would take a third of a build.
_LITTLE_COLLECTING = {"GOGC": "off", "GOMEMLIMIT": "512MiB"}


def kustomization_in(directory: Path) -> Path | None:
    return next((directory / name for name in FILE_NAMES if (directory / name).is_file()), None)


def settings_in(directory: Path) -> Manifest:
    """Of its kustomization. A fault in that is kustomize's to name."""
    with contextlib.suppress(OSError, yaml.YAMLError):
        if path := kustomization_in(directory):
            return mapping(yaml.load(path.read_bytes(), yaml.CSafeLoader))
    return {}


def added_to(run: Path, platform: str) -> list[str]:
    """What the kustomization that lists this file has beside it and that platform's overlay."""
    settings = settings_in(run.parent)
    listed = [entry for key in ("transformers", "generators") for entry in texts(settings, key)]
    others = [entry for entry in listed if Path(entry) != Path(run.name)]
    if others == listed:
        return []
    ours = re.compile(rf".*(overlays/{re.escape(platform)}|finalize)/?(\?.*)?")
    entries = [entry for entry in (*texts(settings, "resources"), *others) if not ours.fullmatch(entry)]
    plain = ("apiVersion", "kind", "metadata", "sortOptions", "resources", "transformers", "generators")
    return [one_line(each, 80) for each in (*entries, *(str(key) for key in settings if key not in plain))]


def build(
    directory: Path, *, functions: bool = False, variables: Mapping[str, str] | None = None, quiet: bool = False
) -> list[Manifest]:
    """Build a kustomization. With `functions` it may run the programs that it names, and they get the `variables`."""
    return manifests.load(build_text(directory, functions=functions, variables=variables, quiet=quiet))


def build_text(
    directory: Path, *, functions: bool = False, variables: Mapping[str, str] | None = None, quiet: bool = False
) -> bytes:
    if kustomize := programs.find("kustomize"):
        command = [kustomize, "build", *(["--enable-alpha-plugins", "--enable-exec"] if functions else [])]
    elif kubectl := programs.find("kubectl"):
        # With no flags, so that it refuses a function. With them it would skip one in silence.
        command = [kubectl, "kustomize"]
    else:
        raise InputError(f"Neither kustomize nor kubectl is on the PATH. {programs.how_to_install('kustomize')}")
    env = _LITTLE_COLLECTING | os.environ | {"PATH": programs.search_path(), **(variables or {})}
    built = subprocess.run([*command, directory.absolute()], capture_output=True, env=env, check=False)
    said = built.stderr.decode(errors="replace")
    if built.returncode == 0:
        sys.stderr.write("" if quiet else said)
        return built.stdout
    if functions and not kustomize and NEEDS_FUNCTIONS in said:
        raise InputError(
            f"{directory} lists a function, which kubectl cannot run. {programs.how_to_install('kustomize')}"
        )
    raise InputError(f"{Path(command[0]).stem} cannot build {directory}:\n{said.strip()}")
