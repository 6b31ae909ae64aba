"""Copies each setting to the fields that must agree with it, as finalize/copy-settings.yaml does without us."""

import json

from torchgang.kube.manifests import VOLCANO_SIZE
from torchgang.kube.objects import annotations_of
from torchgang.render.draft import Draft
from torchgang.render.steps.schedulers import native_gang_objects
from torchgang_runtime import contract


def copy_settings(draft: Draft) -> None:
    pods_before = 0
    for part in draft.parts:
        job = part.job["spec"]
        job["completions"] = job["parallelism"]
        for rule in job.get("successPolicy", {}).get("rules", [])[:1]:
            rule["succeededCount"] = 1 if draft.is_elastic else job["parallelism"]
        part.template["metadata"].setdefault("annotations", {})["torchgang.dev/nodes"] = str(draft.size)
        part.set_env("PET_NNODES", str(draft.size))
        if pods_before:
            part.set_env(contract.FIRST_POD, str(pods_before))
        pods_before += job["parallelism"]
        if VOLCANO_SIZE in annotations_of(part.job):
            part.job["metadata"]["annotations"][VOLCANO_SIZE] = str(draft.minimum)
        part.set_env(contract.GRACE_SECONDS, str(part.pod.get("terminationGracePeriodSeconds", 30)))
        part.set_env(contract.IMAGE, part.container.get("image", ""))

    for gang in native_gang_objects(draft):
        spec = gang["spec"]
        policy = spec["podGroups"][0]["policy"] if gang["kind"] == "Workload" else spec["schedulingPolicy"]
        policy["gang"]["minCount"] = draft.minimum
        if "priorityClassName" in draft.pod and gang["kind"] == "PodGroup":
            spec["priorityClassName"] = draft.pod["priorityClassName"]


def protect_dollars(draft: Draft) -> None:
    """Flux would take a user's ${X} and $$ for its own."""
    for manifest in (draft.job, *draft.with_role("params")):
        text = json.dumps(manifest)
        if "${" in text or "$$" in text:
            manifest["metadata"].setdefault("annotations", {})["kustomize.toolkit.fluxcd.io/substitute"] = "disabled"
