"""Node groups: each gets its own copy of the Job, and its own view of the Run."""

from copy import copy, deepcopy

from torchgang.kube import manifests
from torchgang.kube.objects import FieldPath
from torchgang.render.draft import Draft
from torchgang.render.steps.gpus import gpu_vendor
from torchgang.run.model import Gpu, Nodes, Resources, Spec

MPI_LAUNCHER = "launcher"


def split_into_groups(draft: Draft) -> None:
    spec = draft.spec
    if spec.groups is None and spec.framework != "mpi":
        return
    parts = []
    if spec.framework == "mpi":
        launcher = spec.mpi.launcher
        image = spec.image or next((group.image for group in spec.groups or () if group.nodes and group.image), None)
        # It only starts the others, so it gets none of what they were given for computing.
        modest = {"gpu": Gpu(count=0), "resources": Resources(), "processes_per_node": None, "shared_memory": None}
        inherited = spec.model_copy(update=modest | {"image": image, "nodes": 1})
        parts.append(_part(draft, MPI_LAUNCHER, inherited, launcher, ("mpi", "launcher")))
    if spec.groups is None:
        parts.append(_part(draft, "worker", spec, Nodes(), ()))
    # Where some groups ask for GPUs, one that is silent wants none.
    is_mixed = not spec.gpu.model_fields_set and any(group.gpu for group in spec.groups or ())
    for index, group in enumerate(spec.groups or ()):
        if group.nodes:
            inherited = spec.model_copy(update={"nodes": group.nodes} | ({"gpu": Gpu(count=0)} if is_mixed else {}))
            parts.append(_part(draft, group.name, inherited, group, ("groups", index)))
    if parts:
        draft.remove([draft.job])
        draft.objects += [part.job for part in parts]
        draft.parts, draft.job = parts, parts[0].job


def _part(draft: Draft, name: str, inherited: Spec, own: Nodes, path: FieldPath) -> Draft:
    resources = Resources(
        requests=_without(inherited.resources.requests, own.resources) | own.resources.requests,
        limits=_without(inherited.resources.limits, own.resources) | own.resources.limits,
    )
    chosen = {
        "gpu": own.gpu or inherited.gpu,
        "processes_per_node": own.processes_per_node or inherited.processes_per_node,
        "image": own.image or inherited.image,
        "resources": resources,
        "node_selector": inherited.node_selector | own.node_selector,
        "tolerations": inherited.tolerations + own.tolerations,
    }
    part = copy(draft)
    part.run = draft.run.model_copy(update={"spec": inherited.model_copy(update=chosen)})
    part.job, part.group, part.own, part.own_path = deepcopy(draft.job), name, own, path
    for key, value in own.labels.items():
        if key.startswith("torchgang.dev/"):
            part.refuse(("labels", key), "These labels are torchgang's.", "Use another.")
        part.template["metadata"]["labels"][key] = value
    part.template["metadata"]["labels"][manifests.GROUP] = name
    return part


def _without(amounts: dict[str, str], own: Resources) -> dict[str, str]:
    return {name: amount for name, amount in amounts.items() if name not in own.requests | own.limits}


def check_mix(draft: Draft) -> None:
    """NCCL reaches only NVIDIA's GPUs and RCCL only AMD's. gloo and MPI reach everything, through host memory."""
    kinds = sorted({gpu_vendor(part) or "cpu" for part in draft.parts})
    if draft.spec.framework != "pytorch" or len(kinds) == 1:
        return
    message = f"NCCL cannot join {' and '.join(kinds)} nodes."
    if draft.runs_our_trainer:
        draft.refuse("groups", f"{message} Our trainer needs one kind.", "Remove a group, or bring your own code.")
    elif draft.spec.backend != "gloo":
        draft.refuse("groups", message, "If your script uses gloo, say `backend: gloo`. Or use framework: mpi.")
