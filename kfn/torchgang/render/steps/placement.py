"""Which nodes the pods may land on, spot capacity included."""

from torchgang.render import affinity
from torchgang.render.components import apply_component
from torchgang.render.draft import Draft, extend


def set_placement(draft: Draft) -> None:
    spec = draft.spec
    for key, values in spec.node_selector.items():
        affinity.require_label(draft.pod, key, values)
    extend(draft.pod, "tolerations", spec.tolerations)
    if spec.spot:
        _use_spot(draft)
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
