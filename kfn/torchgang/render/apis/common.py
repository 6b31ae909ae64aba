"""What the writers of several APIs share."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

from torchgang.kube import manifests
from torchgang.kube.manifests import VOLCANO_GROUP, VOLCANO_QUEUE, VOLCANO_SIZE, Manifest
from torchgang.kube.objects import mapping
from torchgang.render.draft import Draft, put
from torchgang_runtime import contract


@dataclass(frozen=True, kw_only=True)
class Writer:
    write: Callable[[Draft], list[Manifest]]
    check: Callable[[Draft], None]
    """Refuses what this API cannot express."""
    longest_suffix: Callable[[Draft], str]
    """For one group: what the controller appends to the workload's name, in a name that must fit 63 characters."""
    limits: Sequence[str]
    """Where it keeps less than our promises, for the manual."""


def last_index(part: Draft) -> int:
    return int(part.job["spec"]["parallelism"]) - 1


def metadata(draft: Draft) -> Manifest:
    """The Job's, for a new object of which kustomize has no notes."""
    copied: Manifest = deepcopy(draft.job["metadata"])
    notes = copied.pop("annotations", {})
    kept = {key: value for key, value in notes.items() if not manifests.is_build_note(key) and key != VOLCANO_SIZE}
    return copied | ({"annotations": kept} if kept else {})


def dependent(draft: Draft, api_version: str, kind: str, spec: Manifest) -> Manifest:
    """An object that belongs to the revision, with the workload's name and none of its queue's labels."""
    own = metadata(draft)
    own["labels"] = {key: value for key, value in own["labels"].items() if not key.startswith("kueue.x-k8s.io/")}
    del own["labels"][manifests.EXPERIMENT]
    return {"apiVersion": api_version, "kind": kind, "metadata": own, "spec": spec}


def point_at_head(draft: Draft, suffix: str) -> None:
    """`suffix` is what follows the workload's name in the host name of pod 0."""
    for part in draft.parts:
        address = f"$({contract.REVISION}){suffix}.$({contract.REVISION})"
        put(part.container["env"], {"name": "PET_MASTER_ADDR", "value": address})


def take_volcano_queue(draft: Draft) -> str | None:
    """For an API that has its own place for it."""
    queues: list[str | None] = [
        mapping(part.template, "metadata", "annotations").pop(VOLCANO_QUEUE, None) for part in draft.parts
    ]
    return queues[0]


def join_one_pod_group(draft: Draft) -> list[Manifest]:
    """Left alone, Volcano would make one gang of each Job."""
    if not draft.uses_volcano or len(draft.parts) == 1:
        return []
    # No minResources: nothing deletes this group, and with them it would hold quota after the run has ended.
    spec = {"minMember": draft.size, "queue": take_volcano_queue(draft) or "default"}
    spec |= {key: draft.pod[key] for key in ("priorityClassName",) if key in draft.pod}
    for part in draft.parts:
        mapping(part.job, "metadata", "annotations").pop(VOLCANO_SIZE, None)
        part.template["metadata"]["annotations"][VOLCANO_GROUP] = draft.revision
    return [dependent(draft, "scheduling.volcano.sh/v1beta1", "PodGroup", spec)]


def fatal_statuses(draft: Draft) -> list[int]:
    """The launcher's exit statuses after which another try is of no use."""
    rules = draft.job["spec"].get("podFailurePolicy", {}).get("rules", ())
    fatal = [rule.get("onExitCodes", {}) for rule in rules if rule["action"] == "FailJob"]
    return [status for codes in fatal if codes.get("operator") == "In" for status in codes["values"]]
