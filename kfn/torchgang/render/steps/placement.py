"""Which nodes the pods may land on, spot capacity included."""

from torchgang.render import affinity
from torchgang.render.components import apply_component
from torchgang.render.draft import Draft, extend
from torchgang.render.steps.gpus import gpu_count


def set_placement(draft: Draft) -> None:
    spec = draft.spec
    for key, values in spec.node_selector.items():
        affinity.require_label(draft.pod, key, values)
    extend(draft.pod, "tolerations", spec.tolerations)
    if spec.spot:
        _use_spot(draft)
    if spec.flex_start:
        _use_flex_start(draft)
    if spec.termination_grace_period_seconds is not None:
        draft.pod["terminationGracePeriodSeconds"] = spec.termination_grace_period_seconds


def _use_spot(draft: Draft) -> None:
    spot = draft.platform.spot
    if spot is None:
        draft.refuse("spot", "Only a platform knows its spot label and grace period.", "List an overlay, not base/.")
        return
    apply_component(draft, "spot")
    draft.pod["terminationGracePeriodSeconds"] = spot.grace_seconds
    extend(draft.pod, "tolerations", [spot.toleration.as_written()])
    affinity.forget_exclusion(draft.pod, "spot")
    affinity.require_any(draft.pod, [term.as_written() for term in spot.node_selector_terms])


def _use_flex_start(draft: Draft) -> None:
    flex_start = draft.platform.flex_start
    if flex_start is None:
        draft.refuse("flexStart", f"The platform {draft.platform.name} has no flex-start.", "Remove it.")
    elif draft.spec.spot:
        draft.refuse("flexStart", "No node is both spot and flex-start.", "Remove one of them.")
    # A group without GPUs, such as MPI's launcher, needs no scarce machine.
    elif gpu_count(draft):
        affinity.require_label(draft.pod, flex_start.nodes.key, flex_start.nodes.values)
        extend(draft.pod, "tolerations", [flex_start.toleration.as_written()])
        if draft.size > 1 and not (draft.spec.kueue or draft.uses_kueue or draft.spec.min_nodes):
            message = "The nodes come one by one, and the first pods give up after launcher.meetSeconds."
            draft.warn("flexStart", message, "Use a Kueue queue with queued provisioning, or set minNodes.")
