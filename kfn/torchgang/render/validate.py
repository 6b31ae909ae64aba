"""Refuses a Run that contradicts itself, and a finished draft that would be refused, hang or lose work."""

import json

from torchgang.kube.manifests import Manifest
from torchgang.kube.quantities import HOW_TO_WRITE, quantity
from torchgang.package import DEFAULT_PLATFORM
from torchgang.render.draft import Draft
from torchgang.render.steps.groups import MPI_LAUNCHER
from torchgang.run.platform import BASE
from torchgang.workloads.container import LONGEST_ARGUMENT
from torchgang_runtime import contract

# Client-side apply keeps a copy of each object in an annotation, and all annotations together may be 256 KiB.
MAX_OBJECT_BYTES = 255 * 1024
MIN_GRACE_SECONDS = 5


def validate_run(draft: Draft) -> None:
    spec = draft.spec
    if spec.platform and spec.platform != (listed := draft.platform.name):
        draft.refuse("platform", f"The kustomization lists the overlay {listed}.", "Change one of them.")
    if spec.mpi.model_fields_set and spec.framework != "mpi" and "framework" not in draft.left_out:
        draft.refuse("mpi", "These settings are for MPI.", "Set framework: mpi.")
    if spec.train_job and spec.api != "trainjob":
        draft.warn("trainJob", f"These settings do nothing for api: {spec.api}.", "Remove them, or set api: trainjob.")
    if spec.groups is None:
        return
    if spec.nodes is not None:
        draft.refuse("nodes", "groups stands in place of nodes.", "Give each group its own.")
    if spec.framework == "tensorflow":
        draft.refuse("groups", "TensorFlow's multi-worker strategy needs equal workers.", "Use nodes.")
    if not any(group.nodes for group in spec.groups):
        draft.refuse("groups", "No group has any nodes.", "Give one of them nodes: 1 or more.")
    taken = {MPI_LAUNCHER} if spec.framework == "mpi" else set()
    for index, group in enumerate(spec.groups):
        if group.name in taken:
            draft.refuse(("groups", index, "name"), f"There is a group {group.name} already.", "Choose another name.")
        taken.add(group.name)


def validate_draft(draft: Draft) -> None:
    for field, objects in (("params", draft.with_role("params")), ("env", [part.job for part in draft.parts])):
        if (size := sum(map(applied_size, objects))) > MAX_OBJECT_BYTES:
            message = f"The {objects[0]['kind']} would be {size // 1024} KiB, more than kubectl can apply."
            draft.refuse(field, message, "Move bulky values into a file in code.dir.")
    _check_pvcs(draft)
    for part in draft.parts:
        _check_grace(part)
        _check_amounts(part)
        _check_lengths(part)
        for container in part.pod["containers"]:
            if not container.get("image"):
                fix = "To change the training container, name it trainer."
                part.refuse("podPatch", f"The container {container['name']} has no image.", fix)
        if part.pod.get("restartPolicy") != "Never":
            part.refuse("podPatch", "The Job's failure policy needs restartPolicy: Never.", "Leave it as it is.")


def applied_size(manifest: Manifest) -> int:
    """Go's JSON spends six bytes on each of <, > and &."""
    text = json.dumps(manifest, ensure_ascii=False, separators=(",", ":"))
    return len(text.encode()) + 5 * sum(map(text.count, "<>&"))


def _check_amounts(draft: Draft) -> None:
    """Those of the Run's own fields are known to be right, so these come from a patch."""
    resources = draft.container.get("resources", {})
    for name, written in (item for section in ("requests", "limits") for item in resources.get(section, {}).items()):
        if (amount := quantity(written)) is None:
            draft.refuse("podPatch", f"A patch sets {name} to {written}, which is not a quantity.", HOW_TO_WRITE)
        elif "/" in name and amount % 1:
            message = f"A patch sets {name} to {written}, and devices cannot be divided."
            draft.refuse("podPatch", message, "Give a whole number.")


def _check_lengths(draft: Draft) -> None:
    variables = [f"{each['name']}={each.get('value', '')}" for each in draft.container["env"]]
    for field, words in (("args", draft.container.get("args", [])), ("env", variables)):
        if (size := max((len(str(word).encode()) for word in words), default=0)) >= LONGEST_ARGUMENT:
            message = f"One item has {size // 1024} KiB, and Linux limits an argument or variable to 128."
            draft.refuse(field, message, "Move it into a file in code.dir.")


def _check_grace(draft: Draft) -> None:
    grace = int(draft.env(contract.GRACE_SECONDS) or 0)
    spot = draft.platform.spot
    if grace < MIN_GRACE_SECONDS:
        message = f"A grace period of {grace} s leaves no time to save."
        draft.refuse("terminationGracePeriodSeconds", message, f"Use {MIN_GRACE_SECONDS} or more.")
    if spot and (draft.spec.spot or spot.toleration.as_written() in draft.pod.get("tolerations", ())):
        longest = spot.grace_seconds
        if grace > longest and (draft.spec.spot or draft.spec.termination_grace_period_seconds):
            message = f"Spot pods on {draft.platform.name} get {longest} s, so a save planned for {grace} s is cut off."
            draft.refuse("terminationGracePeriodSeconds", message, f"Use {longest} or less.")


def _check_pvcs(draft: Draft) -> None:
    if draft.size == 1 or draft.platform.name in (BASE, DEFAULT_PLATFORM):
        return
    for role in ("data", "output"):
        for pvc in draft.with_role(role):
            if not {"ReadWriteMany", "ReadOnlyMany"} & set(pvc["spec"]["accessModes"]):
                message = "Only one machine can mount this PVC, so pods on the others would wait for ever."
                draft.refuse(f"storage.{role}.accessMode", message, "Use ReadWriteMany, or nodes: 1.")
