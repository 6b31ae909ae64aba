"""From a Run file or a kustomization to the objects that are applied."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from torchgang import package
from torchgang.errors import Finding, InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import labels_of
from torchgang.programs import kustomize
from torchgang.render.overlay import platform_in, start_building
from torchgang.render.request import Request
from torchgang.run.document import Document, read_document


def render_path(path: Path, overrides: Sequence[str] = ()) -> list[Manifest]:
    return render_request(path, Request(overrides))


def render_request(path: Path, request: Request) -> list[Manifest]:
    """Warnings go to stderr."""
    if path.name in kustomize.FILE_NAMES:
        path = path.parent
    if path.suffix == ".py" and not path.is_dir():
        raise InputError(
            f"{path} is a script. `torchgang run --print {shlex.quote(str(path))} > run.yaml` makes a Run of it."
        )
    if not path.is_dir():
        document = read_document(path)
        start_building(_likely_platform(document, request.overrides))
        objects = render_document(document, [], path.parent, request)
        if added := kustomize.added_to(path, _likely_platform(document, ())):
            message = f"Its kustomization also has {', '.join(added)}, which this leaves out."
            fix = f"To have that too, name the directory {path.parent}."
            print(Finding(rule="run", severity="warning", file=str(path), message=message, fix=fix), file=sys.stderr)
        return objects
    if kustomize.kustomization_in(path) is None:
        raise InputError(f"{path} has no kustomization.yaml. Name the Run file itself.")
    objects = kustomize.build(path, functions=True, variables=request.as_variables())
    if (not request.overrides and request.continued is None) or any(
        manifests.EXPERIMENT in labels_of(manifest) for manifest in objects
    ):
        return _in_order(objects)

    # The kustomization has no Run, so the overrides make one.
    job = next(filter(manifests.is_workload, objects), None)
    if job is None:
        raise InputError(f"--set has nothing to change: {path} lists none of torchgang's overlays.")
    name = labels_of(job).get(manifests.RUN, job["metadata"]["name"])
    run = {"apiVersion": manifests.API_VERSION, "kind": "Run", "metadata": {"name": name}}
    return render_document(Document(str(path), run), objects + platform_in(path), path, request)


def _likely_platform(document: Document, overrides: Sequence[str]) -> str:
    spec = document.value.get("spec") if isinstance(document.value, dict) else None
    written = [spec.get("platform") if isinstance(spec, dict) else None]
    written += [override.partition("=")[2] for override in overrides if override.startswith("platform=")]
    return str(written[-1] or package.DEFAULT_PLATFORM).lower()


def render_document(
    document: Document, objects: list[Manifest], directory: Path, request: Request = Request()
) -> list[Manifest]:
    # Imported only now: that takes as long as kustomize does, and the two can overlap.
    from torchgang.render.pipeline import render_run

    render_run(document, objects, directory, request)
    for warning in document.findings:
        print(warning, file=sys.stderr)
    return _in_order(objects)


def _in_order(objects: list[Manifest]) -> list[Manifest]:
    """The workload goes last, so that all it needs exists when it is created."""
    return sorted((manifest for manifest in objects if not manifests.is_local(manifest)), key=manifests.is_workload)
