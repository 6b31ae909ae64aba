"""A run that goes on while pods are away: its minimum and its spares. The wiring itself is in components/elastic."""

from pathlib import PurePosixPath

from torchgang.kube.objects import integer, mappings, text
from torchgang.render.components import apply_component
from torchgang.render.draft import Draft, named
from torchgang.run.model import MAX_NODES
from torchgang_runtime import contract


def set_elasticity(draft: Draft) -> None:
    """Where the Run is silent, what the kustomization has given the pods holds."""
    spec, job = draft.spec, draft.job["spec"]
    given_spares = integer(draft.env(contract.SPARES)) or 0
    spares = given_spares if spec.spares is None else spec.spares
    nodes = spec.nodes or draft.size - given_spares
    least = spec.min_nodes or integer(draft.env(contract.MIN_NODES)) or nodes
    if least == nodes and not spares and not draft.is_elastic:
        if spec.launcher.gather_seconds is not None and not {"nodes", "minNodes", "spares"} & draft.left_out:
            draft.warn("launcher.gatherSeconds", "This run always waits for all its pods.", "Set minNodes or spares.")
        return
    if spec.groups is not None:
        message = "Any pod must be able to take any other's rank, and the pods of node groups differ."
        draft.refuse(elastic_field(draft), message, "Use nodes in place of groups.")
    elif spec.framework != "pytorch":
        message = f"Only PyTorch runs go on without a pod: {spec.framework} needs every one of them."
        draft.refuse(elastic_field(draft), message, "Remove it.")
    elif least > nodes and "nodes" not in draft.left_out:
        draft.refuse(
            "minNodes", f"The minimum of {least} is above the run's {nodes} nodes.", "Lower it, or raise nodes."
        )
    elif nodes + spares > MAX_NODES:
        draft.refuse("spares", f"With the nodes, that is more than a Job's {MAX_NODES} pods.", "Use fewer.")
    else:
        apply_component(draft, "elastic")
        job["parallelism"] = nodes + spares
        draft.set_env(contract.MIN_NODES, str(least))
        draft.set_env(contract.SPARES, str(spares))
        _check_output_is_shared(draft)


def elastic_field(draft: Draft) -> str:
    return "spares" if draft.spec.spares and not draft.spec.min_nodes else "minNodes"


def _check_output_is_shared(draft: Draft) -> None:
    """A PVC that only one machine can mount is refused for every run of several pods."""
    root = PurePosixPath(draft.env(contract.OUTPUT_ROOT) or "/")
    mounts = [
        each for each in mappings(draft.container, "volumeMounts") if root.is_relative_to(text(each, "mountPath"))
    ]
    mount = max(mounts, key=lambda each: len(text(each, "mountPath")), default={})
    volume = named(draft.pod["volumes"], text(mount, "name"))
    if volume is None or volume.keys() & {"emptyDir", "ephemeral"}:
        message = "The pods elect their leader through the output volume, and here each pod has one of its own."
        draft.refuse(elastic_field(draft), message, f"Mount a volume that all of them share at {root}.")
