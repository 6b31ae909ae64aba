"""`network: fast`: which of the platform's networks suits the run's machines. The wiring is in components/network."""

from copy import deepcopy

from torchgang.render import affinity
from torchgang.render.components import apply_component
from torchgang.render.draft import Draft, base_container, put
from torchgang.render.steps.environment import path_of_variable
from torchgang.render.steps.gpus import gpu_count
from torchgang.run.platform import FastNetwork
from torchgang_runtime import contract

_OR_REMOVE = "or remove network"


def set_network(draft: Draft) -> None:
    parts = [part for part in draft.parts if gpu_count(part)]
    # `--set gpu.count=0` takes a run to the CPU, where it has no use for the network.
    if draft.spec.network != "fast" or (not parts and draft.is_overridden("gpu.count")):
        return
    if obstacle := _obstacle(draft, parts):
        draft.refuse("network", *obstacle)
        return
    chosen = [(part, network) for part in parts if (network := _choose(part))]
    if len(names := sorted({network.component for _, network in chosen})) > 1:
        message = f"The groups' machines have different networks: {' and '.join(names)}."
        draft.refuse("network", message, f"Give them one kind of machine, {_OR_REMOVE}.")
        return
    for part, network in chosen:
        _connect(part, network)
    for _, network in chosen[:1]:
        if network.pod_security != "restricted":
            message = f"{network.component} needs the Pod Security level {network.pod_security}, and not restricted."
            draft.warn("network", message, "See that the namespace allows it.")


def _obstacle(draft: Draft, parts: list[Draft]) -> tuple[str, str] | None:
    spec = draft.spec
    if not draft.platform.fast_networks:
        return f"The platform {draft.platform.name} has no fast network.", f"Set another platform, {_OR_REMOVE}."
    if not parts:
        return "A fast network joins GPUs, and the run has none.", f"Set gpu.count, {_OR_REMOVE}."
    if spec.backend == "gloo" or spec.framework == "tensorflow":
        what = spec.backend or "TensorFlow"
        return f"Only NCCL can be held to a fast network, and {what} may use TCP unseen.", "Remove network."
    if spec.kueue and spec.kueue.placement == "flavor" and all(each.machines for each in draft.platform.fast_networks):
        return "The machine decides the network, and here the queue chooses it.", "Remove kueue.placement."
    return None


def _choose(draft: Draft) -> FastNetwork | None:
    networks, gpus = draft.platform.fast_networks, gpu_count(draft)
    possible = [network for network in networks if network.machines is None or _machines(draft, network)]
    if found := next((network for network in possible if network.gpus in (None, gpus)), None):
        return found
    if possible:
        whole = " or ".join(map(str, sorted({network.gpus or 0 for network in possible})))
        message = f"The network needs whole machines, which have {whole} GPUs, and each pod asks for {gpus}."
        draft.refuse("network", message, f"Set gpu.count to {whole}, {_OR_REMOVE}.")
    elif "gpu" not in draft.left_out:
        served = {value for network in networks if network.machines for value in network.machines.values}
        known = (item for vendor in draft.platform.gpu_types.values() for item in vendor.values.items())
        types = [name for name, values in known if served & set(values)]
        message = "The machine decides the network, and the run selects none that has one."
        if draft.spec.gpu.type:
            message = f"No fast network is known for the {draft.spec.gpu.type} machines that the run selects."
        draft.refuse("network", message, f"Set gpu.type to one of {', '.join(types)}; {_OR_REMOVE}.")
    return None


def _machines(draft: Draft, network: FastNetwork) -> list[str]:
    """Of those that the pod selects, the ones that have the network."""
    assert network.machines
    selected = affinity.allowed_values(draft.pod, network.machines.key)
    return [value for value in selected if value in network.machines.values]


def _connect(draft: Draft, network: FastNetwork) -> None:
    if network.machines:
        affinity.require_label(draft.pod, network.machines.key, _machines(draft, network))
    limits = draft.container["resources"]["limits"]
    # Administrators name RDMA devices as they like, so the user's own takes the place of ours.
    domains = {name.partition("/")[0] for name in limits}
    limits |= {name: count for name, count in network.devices.items() if name.partition("/")[0] not in domains}
    before, resources = deepcopy((draft.container["env"], draft.container["resources"]))
    apply_component(draft, f"network/{network.component}")
    draft.container["resources"] = resources  # the component's are for its own machine
    for entry in before:
        put(draft.container["env"], entry)
    for index, variable in enumerate(draft.spec.env):
        if variable.name == "NCCL_NET" and (variable.value or "socket").lower() == "socket":
            message = "This lets NCCL use TCP, and the run asks for the fast network."
            draft.refuse(path_of_variable(draft, index), message, "Remove one of them.")


def check_network_image(draft: Draft) -> None:
    """After the patches, which may name an image."""
    official = base_container()["image"].rpartition(":")[0]
    for part in draft.parts if draft.spec.network == "fast" else ():
        image = part.container.get("image", "")
        if not (part.env(contract.NETWORK) and image.startswith(f"{official}:")):
            continue
        if (network := _choose(part)) and network.dockerfile:
            message = f"{official} lacks the libraries of {network.component}, so the pods will fail at their start."
            build = f"docker build --build-arg BASE={image} - < $(torchgang path {network.dockerfile})"
            part.warn("image", message, f"Set image to what this makes: `{build}`.")
