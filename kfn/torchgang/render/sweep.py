"""Marks each trial's workloads, and joins the objects of all trials into one set."""

from collections.abc import Sequence
from copy import deepcopy

from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest, digest
from torchgang.kube.objects import annotations_of, labels_of
from torchgang.kube.trials import SWEEP, TRIAL, describe_trial, trial_key
from torchgang.render.draft import Draft
from torchgang.run.document import Document
from torchgang.run.overrides import set_field
from torchgang_runtime import contract

# A trial that is started again with one of these still belongs with the others.
_NOT_OF_THE_SWEEP = ("sweep", "experiment", "reopen", "attempt", "suspend")


def mark_trial(draft: Draft) -> None:
    for part in draft.parts if draft.trial else ():
        part.set_env(contract.TRIAL, trial_key(draft.trial))


def join_trials(drafts: Sequence[Draft], whole: Document) -> list[Manifest]:
    """The drafts have been converted. `whole` is the Run that they come from."""
    sweep = _name_sweep(drafts[0], whole)
    joined: dict[tuple[object, ...], Manifest] = {}
    experiments: dict[str, Draft] = {}
    for draft in drafts:
        twin = experiments.setdefault(labels_of(draft.job)[manifests.EXPERIMENT], draft)
        if twin is not draft:
            message = f"The trials {describe_trial(twin.trial)} and {describe_trial(draft.trial)} train the same."
            whole.report(("spec", "sweep"), message, "Remove one of the values.")
            break
        _leave_kustomize(draft)
        for manifest in draft.objects:
            if manifests.is_workload(manifest):
                notes = {TRIAL: trial_key(draft.trial), SWEEP: sweep, manifests.SOURCE: draft.source_digest}
                manifest["metadata"]["annotations"] = annotations_of(manifest) | notes
            kind, metadata = manifest["kind"], manifest["metadata"]
            key = manifest.get("apiVersion"), kind, metadata.get("namespace"), metadata.get("name")
            if joined.setdefault(key, manifest) != manifest:
                message = f"The trials share the {kind} {metadata['name']}, and these values would change it."
                whole.report(("spec", "sweep"), message, "Give each of them a Run of its own.")
    whole.raise_errors()
    return list(joined.values())


def _name_sweep(first: Draft, whole: Document) -> str:
    common = Document(whole.file, deepcopy(whole.value))
    for path in first.trial:
        set_field(common, path, "swept")
    for path in _NOT_OF_THE_SWEEP:
        set_field(common, path, None)
    is_code_swept = any(path.split(".")[0] == "code" for path in first.trial)
    return digest([common.value["spec"], None if is_code_swept else first.code_digest])


def _leave_kustomize(draft: Draft) -> None:
    """Kustomize knows an object by its notes, which several must not have in common."""
    for manifest in draft.with_role("gang"):
        notes = manifest["metadata"].pop("annotations", {})
        if kept := {key: value for key, value in notes.items() if not manifests.is_build_note(key)}:
            manifest["metadata"]["annotations"] = kept
