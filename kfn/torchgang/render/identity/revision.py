"""Names the objects by their content, so that a changed run is a new Job and never a refused edit."""

from collections.abc import Iterator
from typing import Any

from torchgang.kube import manifests
from torchgang.kube.manifests import HASH_LENGTH, Manifest, digest
from torchgang.kube.objects import annotations_of, labels_of
from torchgang.render.apis import APIS
from torchgang.render.draft import Draft
from torchgang.render.steps.metadata import KUSTOMIZE, MAX_LABEL

CONFIG_ROLES = ("launcher", "loop", "pod-runtime", "code", "params")
_NEEDS_HASH = f"{KUSTOMIZE}/needsHashSuffix"
_CHANGEABLE = ("suspend", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
# Read once, when the run is queued.
_QUEUE_KEYS = ("kueue.x-k8s.io/", "scheduling.volcano.sh/")
_Reference = tuple[str, Manifest, str]
_REFERENCES = {
    "configMap": ("ConfigMap", "name"),
    "configMapRef": ("ConfigMap", "name"),
    "configMapKeyRef": ("ConfigMap", "name"),
    "secretRef": ("Secret", "name"),
    "secretKeyRef": ("Secret", "name"),
    "imagePullSecrets": ("Secret", "name"),
    "secret": ("Secret", "name"),
    "persistentVolumeClaim": ("PersistentVolumeClaim", "claimName"),
}


def set_namespace(draft: Draft) -> None:
    wanted = draft.run.metadata.namespace
    namespace = draft.job["metadata"].get("namespace") or wanted
    if wanted and wanted != namespace:
        message = f"The kustomization's namespace, {namespace}, is used."
        draft.document.report(("metadata", "namespace"), message, "Remove one of them.", "warning")
    if namespace:
        # Kustomize follows a reference only within one namespace.
        for manifest in [manifest for manifest in draft.objects if manifests.role(manifest)] + _referenced(draft):
            if manifest["kind"] != "PersistentVolume":
                manifest["metadata"].setdefault("namespace", namespace)


def name_config_maps(draft: Draft) -> None:
    references = list(_references(draft.objects))
    for role in CONFIG_ROLES:
        for config_map in draft.with_role(role):
            old_names = _names(config_map)
            # The parts of an archive are already named, by what they hold uncompressed.
            if not (role == "code" and draft.ships_source):
                config_map["metadata"]["name"] = f"{draft.name}-{role}-{digest(_content(config_map))}"
            _rename_references(references, config_map, old_names)
            _take_over(config_map)
            config_map["metadata"]["labels"][manifests.RUN] = draft.name


def settle_references(draft: Draft) -> None:
    """Kustomize would put prefixes and hashes into the references of its own Job, but not into a workload of ours."""
    if draft.is_plain_job and not draft.trial:
        return
    references = list(_references(draft.objects))
    for manifest in _referenced(draft):
        old_names = _names(manifest)
        if _NEEDS_HASH in annotations_of(manifest):
            manifest["metadata"]["name"] += f"-{digest(_content(manifest))}"
            _take_over(manifest)
        _rename_references(references, manifest, old_names)


def name_revision(draft: Draft) -> None:
    _set_revision(draft, "")
    described = labels_of(draft.job) | annotations_of(draft.job)
    dependents = [manifest for manifest in draft.with_role("gang") if not manifests.is_workload(manifest)]
    changeable = _CHANGEABLE if draft.spec.api == "job" else ("suspend",)
    content = {
        "jobs": [
            {key: value for key, value in part.job["spec"].items() if key not in changeable} for part in draft.parts
        ],
        "api": [
            draft.spec.api,
            draft.spec.model_dump(include={"train_job": {"runtime", "runtime_kind"}, "volcano": True}),
        ],
        "queue": {key: value for key, value in described.items() if key.startswith(_QUEUE_KEYS)},
        # The key is hashed into released names.
        "companions": sorted(digest([manifest["kind"], manifest.get("spec")]) for manifest in dependents),
        # Kustomize hashes these only after us.
        "generated": sorted(
            digest([manifest["metadata"]["name"], _content(manifest)])
            for manifest in _referenced(draft)
            if _NEEDS_HASH in annotations_of(manifest)
        ),
        "attempt": draft.spec.attempt,
    }
    _set_revision(draft, f"{_stem(draft)}-{digest(content)}")


def _stem(draft: Draft) -> str:
    """As much of the run's name as leaves <stem>-<hash> a Service's name, and all that derives from it legal."""
    suffix = max(len(APIS[draft.spec.api].longest_suffix(part)) for part in draft.parts)
    name = draft.name.replace(".", "-")
    return (name if name[0].isalpha() else f"run-{name}")[: MAX_LABEL - suffix - HASH_LENGTH - 1].rstrip("-")


def _set_revision(draft: Draft, name: str) -> None:
    draft.revision = name
    for manifest in draft.with_role("gang"):
        manifest["metadata"]["name"] = name
        manifest["metadata"]["labels"][manifests.RUN] = draft.name
        _replace_label(manifest.get("spec"), name)
    for part in draft.parts:
        part.template["metadata"]["labels"] |= {manifests.RUN: draft.name, manifests.REVISION: name}
        part.pod["subdomain"] = name
        if "workloadRef" in part.pod:
            part.pod["workloadRef"]["name"] = name
        if "schedulingGroup" in part.pod:
            part.pod["schedulingGroup"]["podGroupName"] = name
    # Kept, though never applied: through it, a prefix that is added further out reaches all of the above.
    for anchor in draft.with_role("revision"):
        anchor["metadata"]["name"] = name
        anchor["data"] = {}
        _take_over(anchor)


def _replace_label(value: object, name: str) -> None:
    if isinstance(value, dict) and manifests.REVISION in value:
        value[manifests.REVISION] = name
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _replace_label(item, name)


def _take_over(config_map: Manifest) -> None:
    """From here on it is a new object of ours, to which kustomize adds no hash."""
    metadata = config_map["metadata"]
    notes = {key: value for key, value in metadata.pop("annotations", {}).items() if not manifests.is_build_note(key)}
    if notes:
        metadata["annotations"] = notes


def _content(manifest: Manifest) -> list[object]:
    return [manifest.get(key) or None for key in ("data", "binaryData", "stringData", "type")]


def _names(manifest: Manifest) -> set[str]:
    """References catch up with a prefix only at the end of the build."""
    earlier = annotations_of(manifest).get(f"{KUSTOMIZE}/previousNames", "")
    return {manifest.get("metadata", {}).get("name"), *earlier.split(",")} - {""}


def _references(objects: list[Manifest]) -> Iterator[_Reference]:
    """Each place that names another object: that object's kind, the mapping and its key."""
    unseen: list[tuple[str, Any]] = [("", objects)]
    for under, value in unseen:
        if isinstance(value, list):
            unseen += [(under, item) for item in value if isinstance(item, (dict, list))]
            continue
        if under in _REFERENCES and _REFERENCES[under][1] in value:
            yield _REFERENCES[under][0], value, _REFERENCES[under][1]
        for key, item in value.items():
            if key in ("secretName", "serviceAccountName"):
                yield "Secret" if key == "secretName" else "ServiceAccount", value, key
            elif isinstance(item, (dict, list)):
                unseen.append((key, item))


def _referenced(draft: Draft) -> list[Manifest]:
    used = {(kind, holder[key]) for kind, holder, key in _references([part.pod for part in draft.parts])}
    return [item for item in draft.objects if any((item.get("kind"), name) in used for name in _names(item))]


def _rename_references(references: list[_Reference], target: Manifest, old_names: set[str]) -> None:
    for kind, holder, key in references:
        if kind == target["kind"] and isinstance(holder[key], str) and holder[key] in old_names:
            holder[key] = target["metadata"]["name"]
