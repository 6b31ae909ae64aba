"""Applies a directory of components/ to a draft, so that a Run and a kustomization use the same files."""

from torchgang import package
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import labels_of
from torchgang.render.draft import Draft
from torchgang.render.patch import apply_patch


def apply_component(draft: Draft, name: str) -> None:
    """Add its resources and apply its patches to the Job. Its replacements are left to the calling step."""
    component = package.read(f"components/{name}/kustomization.yaml")
    present = {_identity(manifest) for manifest in draft.objects}
    for path in component.get("resources", ()):
        resource = package.read(f"components/{name}/{path}")
        if not manifests.is_local(resource) and _identity(resource) not in present:
            # The Service has the labels that the kustomization has given to all it knew of.
            for service in (each for each in draft.with_role("gang") if each["kind"] == "Service"):
                common = {key: value for key, value in labels_of(service).items() if key != manifests.RUN}
                resource["metadata"]["labels"] = common | labels_of(resource)
            draft.objects.append(resource)
    for entry in component.get("patches", ()):
        patch = package.read(f"components/{name}/{entry['path']}")
        del patch["metadata"]["name"]
        apply_patch(draft.job, patch, "batch.v1.Job")


def _identity(manifest: Manifest) -> tuple[str, str, str | None]:
    return manifest["apiVersion"], manifest["kind"], manifests.role(manifest)
