"""CPU, memory and devices other than GPUs."""

import re
from typing import Any

from pydantic_core import PydanticCustomError

from torchgang.errors import suggest
from torchgang.kube.manifests import Manifest
from torchgang.kube.quantities import GPU_RESOURCES, quantity
from torchgang.render.draft import Draft, base_container, base_pod, named
from torchgang.render.steps.gpus import gpu_count, gpu_vendor
from torchgang.run.values import amount, checked_size
from torchgang_runtime import contract

_ELASTIC = ("cpu", "memory", "ephemeral-storage")


def set_resources(draft: Draft) -> None:
    resources = draft.container.setdefault("resources", {})
    shared_memory = (named(draft.pod["volumes"], "shm") or {}).get("emptyDir", {})
    gpu, known = draft.spec.gpu, draft.platform.gpu_types.get(gpu_vendor(draft) or "")
    if (gpus := gpu_count(draft)) and (gpu.count or gpu.type):
        of_type = {"memory": known.memory[gpu.type]} if known and gpu.type in known.memory else {}
        for section, defaults in base_container()["resources"].items():
            _scale_defaults(resources.get(section, {}), defaults, defaults | of_type, gpus)
        defaults = (named(base_pod()["volumes"], "shm") or {})["emptyDir"]
        _scale_defaults(shared_memory, defaults, defaults, gpus)
    if draft.spec.shared_memory:
        shared_memory["sizeLimit"] = draft.spec.shared_memory

    wanted = draft.spec.resources
    for name in sorted({*wanted.requests, *wanted.limits}):
        request, limit = wanted.requests.get(name), wanted.limits.get(name)
        if fault := _fault(name, request, limit):
            draft.refuse(("resources", "requests" if request else "limits", name), *fault)
        else:
            _set(resources.setdefault("requests", {}), resources.setdefault("limits", {}), name, request, limit)
    # Threads are sized by this. base/ can only pass the request on: an absent limit would read as the whole node.
    if "cpu" in wanted.limits:
        draft.set_env(contract.CPUS, str(max(1, int(amount(wanted.limits["cpu"])))))


def _scale_defaults(values: Manifest, defaults: Manifest, per_gpu: Manifest, gpus: int) -> None:
    """base/ is sized for one GPU. A value that differs from it was chosen, and stays."""
    for name in ("cpu", "memory", "sizeLimit"):
        if name in defaults and values.get(name) == defaults[name]:
            values[name] = re.sub(r"^\d+", lambda number: str(int(number[0]) * gpus), str(per_gpu[name]))


def _fault(name: str, request: str | None, limit: str | None) -> tuple[str, str] | None:
    given = [text for text in (request, limit) if text is not None]
    if name in GPU_RESOURCES or name == "gpu":
        return "GPUs also set the number of processes and the tolerations.", "Ask for them with gpu.count."
    if "/" not in name and name not in _ELASTIC and not name.startswith("hugepages-"):
        return "There is no such resource.", suggest(name, _ELASTIC)
    if "/" in name and any(amount(text) % 1 for text in given):
        return "Devices cannot be divided.", "Give a whole number."
    if "/" not in name and name != "cpu":
        try:
            list(map(checked_size, given))
        except PydanticCustomError as fault:
            return fault.message(), (fault.context or {})["fix"]
    if request and limit and amount(request) > amount(limit):
        return f"The request, {request}, is above the limit, {limit}.", "Raise the limit."
    if request and limit and name not in _ELASTIC and amount(request) != amount(limit):
        return "This resource's request must equal its limit.", "Give only the limit."
    return None


def _set(requests: dict[str, Any], limits: dict[str, Any], name: str, request: str | None, limit: str | None) -> None:
    """Where only one of the two is given, the overlay's other one gives way to it."""
    if name not in _ELASTIC:
        requests.pop(name, None)
        limits[name] = limit or request
        return
    if request:
        requests[name] = request
    if limit:
        limits[name] = limit
    least, most = quantity(requests.get(name)), quantity(limits.get(name))
    if least is not None and most is not None and least > most:
        requests[name] = limits[name] = request or limit
