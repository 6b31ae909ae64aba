import os
import re
from pathlib import Path

import click

from torchgang import package
from torchgang.errors import InputError
from torchgang.kube.manifests import API_VERSION
from torchgang.programs import kustomize

RUN = """\
# yaml-language-server: $schema={schema}
apiVersion: {api_version}
kind: Run
metadata:
  name: {name}
  annotations:
    # Tells kustomize which program reads this file.
    config.kubernetes.io/function: |
      exec: {{path: torchgang-fn}}
spec:
  platform: {platform}
  nodes: 2
  # gpu: {{count: 8, type: h100}}
  # kueue: {{queue: research}}
{code}
"""
OUR_TRAINER = """\
  # code: {dir: src, entrypoint: train.py}
  params:
    epochs: 10"""
KUSTOMIZATION = """\
# For patches, prefixes and generated Secrets. Without those, `torchgang render run.yaml` is enough.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  # Where torchgang is installed on this machine. To share this file, name the overlay by its git URL.
  - {overlay}

transformers:
  - run.yaml

# Keeps the function's order. By default a TrainJob would come before its runtime, and be refused.
sortOptions: {{order: fifo}}
"""


@click.command("init", short_help="Write a starter Run and a kustomization.")
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option(
    "--platform",
    type=click.Choice(package.platforms(), case_sensitive=False),
    default=package.DEFAULT_PLATFORM,
    show_default=True,
)
def command(directory: Path, platform: str) -> None:
    """Write a starter Run and a kustomization into DIRECTORY, by default the current one."""
    run, kustomization = (
        directory / "run.yaml",
        kustomize.kustomization_in(directory) or directory / kustomize.FILE_NAMES[0],
    )
    if existing := [str(path) for path in (run, kustomization) if path.exists()]:
        raise InputError(f"{' and '.join(existing)} would be overwritten. Name another directory.")
    source = next((name for name in ("src", ".") if (directory / name / "train.py").is_file()), None)
    contents = {
        run: RUN.format(
            schema=_relative(package.ROOT / "schema/run.json", directory),
            api_version=API_VERSION,
            name=f'"{name_after(directory)}"',
            platform=platform,
            code=f"  code: {{dir: {source}, entrypoint: train.py}}" if source else OUR_TRAINER,
        ),
        # Kustomize refuses an absolute path.
        kustomization: KUSTOMIZATION.format(overlay=_relative(package.overlay(platform), directory)),
    }
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. Name another directory.") from None
    on_cpu = "" if platform == package.DEFAULT_PLATFORM else " --set gpu.count=0"
    click.echo(f"Wrote {run} and {kustomization}. Run it locally with: torchgang local {run}{on_cpu}", err=True)


def name_after(directory: Path) -> str:
    words = re.findall("[a-z0-9]+", directory.resolve().name.lower())
    return "-".join(words if len(words) and words[0][0].isalpha() else ["run", *words])[:63].rstrip("-")


def _relative(path: Path, directory: Path) -> str:
    return Path(os.path.relpath(path, directory.resolve())).as_posix()
