"""The GPUs of each node: their resource, taint and model."""

from torchgang.errors import suggest
from torchgang.kube.quantities import GPU_RESOURCES, GPUS_BY_VENDOR, quantity
from torchgang.package import DEFAULT_PLATFORM
from torchgang.render import affinity
from torchgang.render.draft import Draft, base_container, base_pod, extend
from torchgang.run.platform import GpuNeeds, GpuTypes


def gpu_count(draft: Draft) -> int:
    return sum(_gpus_by_vendor(draft).values())


def gpu_vendor(draft: Draft) -> str | None:
    return next((vendor for vendor, count in _gpus_by_vendor(draft).items() if count), None)


def _gpus_by_vendor(draft: Draft) -> dict[str, int]:
    """A patch may have written anything here, which `validate_draft` refuses."""
    limits = draft.container.get("resources", {}).get("limits", {})
    return {vendor: int(quantity(limits.get(resource)) or 0) for vendor, resource in GPUS_BY_VENDOR.items()}


def set_gpus(draft: Draft) -> None:
    gpu = draft.spec.gpu
    if not gpu.model_fields_set:
        return
    count = gpu.count if gpu.count is not None else gpu_count(draft) or 1
    # `--set gpu.count=0` takes a GPU run to the CPU, and its type then has nothing to choose.
    if count == 0 and gpu.type and not draft.is_overridden("gpu.count"):
        draft.refuse("gpu.type", "A type is given, but gpu.count is 0.", "Remove one of them.")
    vendor = _vendor(draft)
    _request(draft, GPUS_BY_VENDOR[vendor], count)
    if (count == 0 or vendor != "nvidia") and (label := draft.platform.nvidia_label):
        affinity.forget_label(draft.pod, label)
    if count == 0:
        return
    if gpu.type and draft.spec.kueue and draft.spec.kueue.placement == "flavor":
        draft.refuse("gpu.type", "With kueue.placement: flavor, the queue chooses the GPUs.", "Remove one of them.")
    elif gpu.type:
        _select_type(draft, vendor, gpu.type)
    if vendor == "amd" and (draft.spec.image or draft.container["image"]) == base_container()["image"]:
        draft.refuse("gpu", "The default image is built for NVIDIA GPUs.", "Set image to a ROCm build of PyTorch.")
    if draft.spec.platform is None and draft.platform.name == DEFAULT_PLATFORM:
        message = f"No platform is given, so this is rendered for {DEFAULT_PLATFORM}, where pods share one machine."
        draft.warn("gpu", message, "Set platform.")


def _vendor(draft: Draft) -> str:
    gpu = draft.spec.gpu
    by_type = (vendor for vendor, known in draft.platform.gpu_types.items() if gpu.type in known.values)
    return gpu.vendor or next(by_type, None) or gpu_vendor(draft) or "nvidia"


def _request(draft: Draft, resource: str, count: int) -> None:
    resources = draft.container.setdefault("resources", {})
    unwanted = {name for name in GPU_RESOURCES if name != resource or count == 0}
    for name in GPU_RESOURCES:
        resources.get("requests", {}).pop(name, None)
        resources.get("limits", {}).pop(name, None)
    if kept := [entry for entry in draft.pod.pop("tolerations", []) if entry.get("key") not in unwanted]:
        draft.pod["tolerations"] = kept
    if count:
        resources.setdefault("limits", {})[resource] = count
        extend(draft.pod, "tolerations", [entry | {"key": resource} for entry in base_pod()["tolerations"]])


def _select_type(draft: Draft, vendor: str, name: str) -> None:
    known = draft.platform.gpu_types.get(vendor) or GpuTypes(label="", values={})
    if name in known.values:
        affinity.require_label(draft.pod, known.label, known.values[name])
        for needs in (each for each in known.needs if name in each.types):
            _provide(draft, needs)
        return
    fix = f"{suggest(name, known.values)} For another," if known.values else "Set platform, or"
    message = f"The platform {draft.platform.name} has no {vendor} GPU type {name!r}."
    draft.refuse("gpu.type", message, f"{fix} select its node label with nodeSelector.")


def _provide(draft: Draft, needs: GpuNeeds) -> None:
    for key, value in needs.node_selector.items():
        affinity.require_label(draft.pod, key, [value])
    extend(draft.pod, "tolerations", [each.as_written() for each in needs.tolerations])
    if needs.image:
        draft.default_image = needs.image
        if draft.has_default_image:
            draft.container["image"] = needs.image
