"""A bucket in place of the data or the output PVC. Each driver's facts are in its cloud's platform.yaml."""

from copy import deepcopy

from pydantic.alias_generators import to_camel

from torchgang import package
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest, digest
from torchgang.render.draft import Draft, base_container, named, put
from torchgang.run.model import Claim
from torchgang.run.platform import BucketDriver, read_platform
from torchgang_runtime import contract

BUCKET_FIELDS = {"bucket", "mount_options", "volume_attributes"}
_ROLE = "bucket"


def mount_bucket(draft: Draft, role: str, wanted: Claim) -> None:
    assert wanted.bucket
    for field in sorted(wanted.model_fields_set - BUCKET_FIELDS):
        draft.refuse(("storage", role, to_camel(field)), "A bucket takes the place of the PVC.", "Remove one of them.")
    scheme, _, path = wanted.bucket.rstrip("/").partition("://")
    drivers = _drivers(draft)
    if (driver := drivers.get(scheme)) is None:
        fix = f"Use one of {', '.join(f'{known}://' for known in sorted(drivers))}."
        draft.refuse(("storage", role, "bucket"), f"No driver is known for {scheme}://.", fix)
        return
    name, _, prefix = path.partition("/")
    is_output = role == "output" or wanted.bucket.rstrip("/") == (draft.spec.storage.output.bucket or "").rstrip("/")
    options = [*driver.options, *driver.output_options * is_output]
    options += [*[driver.prefix_option.format(prefix)] * bool(prefix), *wanted.mount_options]
    attributes = {driver.name_attribute: name, **driver.attributes, **wanted.volume_attributes}
    csi: Manifest = {
        "driver": driver.driver,
        "volumeAttributes": {key: text for key, text in attributes.items() if text},
    }
    if driver.inline_separator is None:
        source = {"persistentVolumeClaim": {"claimName": _add_static_volume(draft, role, csi, options)}}
    else:
        csi["volumeAttributes"]["mountOptions"] = driver.inline_separator.join(options)
        source = {"csi": csi}
    draft.remove(draft.with_role(role))
    # components/tensorboard reads the output volume too.
    for workload in [draft.job, *(draft.with_role("tensorboard") if role == "output" else ())]:
        template = workload["spec"]["template"]
        put(template["spec"]["volumes"], {"name": role, **deepcopy(source)})
        for key, value in driver.pod_annotations.items():
            template["metadata"].setdefault("annotations", {}).setdefault(key, value)
    mount = named(base_container()["volumeMounts"], role) or {}
    directories = [*(draft.env(contract.BUCKET_DIRS) or "").split(":"), mount["mountPath"]]
    draft.set_env(contract.BUCKET_DIRS, ":".join(dict.fromkeys(filter(None, directories))))
    if role == "data":
        _keep_caches_in_the_pod(draft)


def _drivers(draft: Draft) -> dict[str, BucketDriver]:
    """A driver can be installed in any cluster, so other clouds' count too."""
    platforms = [*(read_platform(package.platform_file(name)) for name in package.platforms()), draft.platform]
    return {platform.bucket.scheme: platform.bucket for platform in platforms if platform.bucket}


def _keep_caches_in_the_pod(draft: Draft) -> None:
    """They are kept with locks, links and renames."""
    defaults = {entry["name"]: entry.get("value", "") for entry in base_container()["env"]}
    for name, value in defaults.items():
        if value.startswith(f"{defaults[contract.DATA_DIR]}/") and draft.env(name) == value:
            draft.set_env(name, value.replace(defaults[contract.DATA_DIR], defaults["HOME"]))


def _add_static_volume(draft: Draft, role: str, csi: Manifest, options: list[str]) -> str:
    """Named by its content, as none of it can change. Runs that mount a bucket alike share it, and its PVC."""
    namespace = draft.job["metadata"].get("namespace") or draft.run.metadata.namespace
    name = f"torchgang-bucket-{digest([csi, options, namespace])}"
    pvc = package.read(f"base/{role}-claim.yaml")
    pvc["metadata"] |= {"name": name, "labels": {manifests.ROLE: _ROLE}}
    pvc["spec"] |= {"storageClassName": "", "volumeName": name}
    spec = {
        "accessModes": pvc["spec"]["accessModes"].copy(),
        "capacity": pvc["spec"]["resources"]["requests"].copy(),  # required, and ignored
        "storageClassName": "",
        "persistentVolumeReclaimPolicy": "Retain",
        "mountOptions": options,
        "csi": csi | {"volumeHandle": name},
    }
    if namespace:
        spec["claimRef"] = {"namespace": namespace, "name": name}
    else:
        message = "The bucket's PersistentVolume is for the whole cluster, and only one namespace can use it."
        draft.warn(("storage", role, "bucket"), message, "Set metadata.namespace, so that it is reserved for yours.")
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": deepcopy(pvc["metadata"]), "spec": spec}
    if not any(each["metadata"]["name"] == name for each in draft.with_role(_ROLE)):
        draft.objects += [volume, pvc]
    return name
