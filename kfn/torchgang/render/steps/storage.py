"""The data and output PVCs, and the user's other volumes."""

from pydantic.alias_generators import to_camel

from torchgang import package
from torchgang.kube.manifests import Manifest
from torchgang.render.draft import Draft, base_container, base_pod, named, put
from torchgang.render.steps.buckets import BUCKET_FIELDS, mount_bucket
from torchgang.run.model import Claim

# A disk for scratch files may take the place of ours.
_REPLACEABLE = {"tmp", "/tmp"}


def set_pvcs(draft: Draft) -> None:
    storage = draft.spec.storage
    _set_pvc(draft, "data", storage.data)
    _set_pvc(draft, "output", storage.output)
    if _source("data", storage.data) == _source("output", storage.output):
        # A pod that lists one PVC as two volumes can hang while they are mounted.
        draft.pod["volumes"] = [volume for volume in draft.pod["volumes"] if volume["name"] != "output"]
        for mount in draft.container["volumeMounts"]:
            mount["name"] = "data" if mount["name"] == "output" else mount["name"]
        if draft.with_role("data"):
            draft.remove(draft.with_role("output"))


def _source(role: str, wanted: Claim) -> object:
    if wanted.bucket:
        return wanted.bucket.rstrip("/"), wanted.mount_options, wanted.volume_attributes
    return _claim_name(role, wanted)


def _claim_name(role: str, wanted: Claim) -> str:
    """Runs share their PVCs whatever their prefix, as finalize/share-claims.yaml has it."""
    return wanted.claim_name or str(package.read(f"base/{role}-claim.yaml")["metadata"]["name"])


def _set_pvc(draft: Draft, role: str, wanted: Claim) -> None:
    if wanted.bucket:
        mount_bucket(draft, role, wanted)
        return
    for field in sorted(wanted.model_fields_set & BUCKET_FIELDS):
        draft.refuse(("storage", role, to_camel(field)), "This is for a bucket.", "Set bucket, or remove it.")
    if wanted.claim_name:
        put(draft.pod["volumes"], {"name": role, "persistentVolumeClaim": {"claimName": wanted.claim_name}})
    if wanted.model_fields_set == {"claim_name"}:
        draft.remove(draft.with_role(role))
    for pvc in draft.with_role(role):
        pvc["metadata"]["name"] = _claim_name(role, wanted)
        if wanted.storage_class_name:
            pvc["spec"]["storageClassName"] = wanted.storage_class_name
        if wanted.size:
            pvc["spec"]["resources"]["requests"]["storage"] = wanted.size
        if wanted.access_mode:
            pvc["spec"]["accessModes"] = [wanted.access_mode]


def add_volumes(draft: Draft) -> None:
    _add(draft, "volumes", draft.spec.volumes, draft.pod, [*base_pod()["volumes"], {"name": "source"}], "name")
    _add(
        draft, "volumeMounts", draft.spec.volume_mounts, draft.container, base_container()["volumeMounts"], "mountPath"
    )
    for index, mount in enumerate(draft.spec.volume_mounts):
        if named(draft.pod["volumes"], mount["name"]) is None and "volumes" not in draft.left_out:
            draft.refuse(("volumeMounts", index), f"There is no volume {mount['name']}.", "Add it to volumes.")
    for index, volume in enumerate(draft.spec.volumes):
        if len(volume) != 2:
            draft.refuse(("volumes", index), "A volume needs exactly one source.", "Give one, such as emptyDir: {}.")


def _add(draft: Draft, field: str, wanted: list[Manifest], holder: Manifest, ours: list[Manifest], key: str) -> None:
    taken = {item[key] for item in ours} - _REPLACEABLE
    for index, item in enumerate(wanted):
        if item[key] in taken:
            draft.refuse((field, index, key), f"The pod already uses {item[key]}.", f"Choose another {key}.")
        else:
            put(holder[field], item, key)
        taken.add(item[key])
