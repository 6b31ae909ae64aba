"""Volcano, Kueue and Kubernetes' own gang scheduling. The wiring itself is in components/."""

from torchgang.kube import manifests
from torchgang.kube.manifests import KUEUE_PRIORITY, KUEUE_QUEUE, VOLCANO_QUEUE
from torchgang.kube.objects import annotations_of, kind_of, labels_of
from torchgang.render import affinity
from torchgang.render.components import apply_component
from torchgang.render.draft import Draft
from torchgang.render.steps.pod import pod_patches
from torchgang.run.model import Kueue


def set_schedulers(draft: Draft) -> None:
    spec = draft.spec
    if spec.volcano:
        queue = spec.volcano.queue or annotations_of(draft.template).get(VOLCANO_QUEUE)
        apply_component(draft, "volcano")
        if queue:
            draft.template["metadata"]["annotations"][VOLCANO_QUEUE] = queue
    if spec.kueue:
        _use_kueue(draft, spec.kueue)
    if spec.native_gang:
        apply_component(draft, f"native-gang/v{spec.native_gang.kubernetes_version}")
    if draft.uses_kueue:
        # Kueue adds to nodeSelector, and a server-side apply would then try to undo that on a running Job.
        for key, value in draft.pod.pop("nodeSelector", {}).items():
            affinity.require_label(draft.pod, key, [value])
    # Several Jobs share a PodGroup of ours, which reserves nothing.
    if spec.suspend and draft.uses_volcano and (draft.group is None or spec.api == "trainjob"):
        message = "Once this run has started, Volcano goes on reserving its quota while it is suspended."
        draft.warn("suspend", message, "To pause it, delete it or use `torchgang stop`. Its checkpoints stay.")
    _refuse_rivals(draft)


def _use_kueue(draft: Draft, kueue: Kueue) -> None:
    queue = kueue.queue or labels_of(draft.job).get(KUEUE_QUEUE)
    apply_component(draft, "kueue")
    labels = draft.job["metadata"]["labels"]
    if queue:
        labels[KUEUE_QUEUE] = queue
    if kueue.priority_class:
        labels[KUEUE_PRIORITY] = kueue.priority_class
    if kueue.multi_kueue:
        apply_component(draft, "kueue/multikueue")
    if kueue.topology:
        levels = kueue.topology.model_dump(exclude_none=True)
        if len(levels) != 1:
            draft.refuse("kueue.topology", "Kueue takes exactly one of required and preferred.", "Give one.")
        for mode, level in levels.items():
            draft.template["metadata"].setdefault("annotations", {})[f"kueue.x-k8s.io/podset-{mode}-topology"] = level
    if kueue.placement == "flavor":
        patched = {key: value for patch in pod_patches(draft) for key, value in (patch.get("spec") or {}).items()}
        chosen = {"nodeSelector": draft.spec.node_selector, "tolerations": draft.spec.tolerations}
        paths = [key for key in chosen if chosen[key]] + [f"podPatch.spec.{key}" for key in chosen if patched.get(key)]
        paths += ["podPatch.spec.affinity"] if (patched.get("affinity") or {}).get("nodeAffinity") else []
        paths += ["flexStart"] if draft.spec.flex_start else []
        for path in paths:
            draft.refuse(path, "With kueue.placement: flavor, the queue chooses the nodes.", "Remove one of them.")
        apply_component(draft, "kueue/flavor-placement")
    if draft.spec.suspend:
        message = "Kueue resumes this run when it admits it, and applying it again then kills its pods."
        draft.warn("suspend", message, "Leave it out: Kueue suspends new runs itself.")


def _refuse_rivals(draft: Draft) -> None:
    """By the objects, since a scheduler may also come from the kustomization or from a patch."""
    native_versions = {manifest["apiVersion"] for manifest in native_gang_objects(draft)}
    if len(native_versions) > 1:
        draft.refuse("nativeGang", "The kustomization lists the component of another release.", "Keep one.")
    if not draft.uses_volcano:
        return
    if draft.uses_kueue:
        message = "Kueue and Volcano would each hold quota for this run while it waits in the other's queue."
        draft.refuse("kueue" if draft.spec.kueue else "volcano", message, "Use one of them.")
    if native_versions:
        message = "Only Kubernetes' own scheduler reads its gang API, and these pods go to Volcano."
        draft.refuse("nativeGang" if draft.spec.native_gang else "volcano", message, "Use one of them.")


def native_gang_objects(draft: Draft) -> list[manifests.Manifest]:
    return [manifest for manifest in draft.with_role("gang") if kind_of(manifest)[0] == "scheduling.k8s.io"]
