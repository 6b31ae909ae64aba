"""Fields that go into the pod as they are."""

from copy import deepcopy

from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import mapping, mappings
from torchgang.render.draft import CONTAINER, Draft, base_container, extend, named
from torchgang.render.patch import apply_patch
from torchgang.render.steps.environment import OUR_VARIABLES
from torchgang_runtime import contract

_OUR_VOLUMES = (
    "launcher",
    "loop",
    "pod-runtime",
    "pod-gang",
    "pod-workers",
    "pod-checkpoint",
    "pod-trainers",
    "params",
)


def set_pod_fields(draft: Draft) -> None:
    spec = draft.spec
    for holder, key, value in (
        (draft.container, "image", spec.image),
        (draft.container, "imagePullPolicy", spec.image_pull_policy),
        (draft.pod, "serviceAccountName", spec.service_account_name),
        (draft.pod, "priorityClassName", spec.priority_class_name),
    ):
        if value is not None:
            holder[key] = value
    extend(draft.pod, "imagePullSecrets", spec.image_pull_secrets)
    if not spec.network_policy:
        draft.remove([manifest for manifest in draft.with_role("gang") if manifest["kind"] == "NetworkPolicy"])


def pod_patches(draft: Draft) -> list[Manifest]:
    return [patch for patch in (draft.spec.pod_patch, draft.own and draft.own.pod_patch) if isinstance(patch, dict)]


def patch_pod(draft: Draft) -> None:
    patched = deepcopy(draft.template)
    for patch in pod_patches(draft):
        apply_patch(patched, patch, "core.v1.PodTemplateSpec")
    if mapping(patched, "spec").get("hostNetwork") is True:
        # Or the pods would ask their node's DNS, which lacks each other's names.
        patched["spec"].setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    kept = _essentials(patched)
    if lost := [part for part in _essentials(draft.template) if part not in kept]:
        draft.refuse("podPatch", f"The patch removes {lost[0]}, which the run needs.", "Let it merge, and not replace.")
    else:
        draft.job["spec"]["template"] = patched


def complete_field_references(draft: Draft) -> None:
    """Without apiVersion, a server-side apply conflicts with the default that another tool's apply has left."""
    containers = [*mappings(draft.pod, "containers"), *mappings(draft.pod, "initContainers")]
    sources = [mapping(entry, "valueFrom") for container in containers for entry in mappings(container, "env")]
    sources += [item for volume in mappings(draft.pod, "volumes") for item in mappings(volume, "downwardAPI", "items")]
    for source in sources:
        mapping(source, "fieldRef").setdefault("apiVersion", "v1")


def _essentials(template: Manifest) -> list[str]:
    container = named(template.get("spec", {}).get("containers", []), CONTAINER) or {}
    launcher = container.get("command") == base_container()["command"]
    volumes, mounts = template.get("spec", {}).get("volumes", []), container.get("volumeMounts", [])
    variables = [entry["name"] for entry in container.get("env", ())]
    return [
        *(["the pod's metadata"] if "labels" in template.get("metadata", {}) else []),
        *([f"the container {CONTAINER}"] if container else []),
        *(["the launcher, the container's command"] if launcher else []),
        *(name for name in variables if name.startswith(OUR_VARIABLES) and name != contract.LIBRARY_PATH),
        *(f"the volume {name}" for name in _OUR_VOLUMES if named(volumes, name)),
        *(f"the mount of {name}" for name in _OUR_VOLUMES if named(mounts, name)),
    ]
