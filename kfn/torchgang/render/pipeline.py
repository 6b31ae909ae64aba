"""Every step from an overlay's objects to a run's, in order."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from torchgang import package
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import annotations_of
from torchgang.render.apis import check_api, convert
from torchgang.render.draft import Draft, source_digest
from torchgang.render.identity.experiment import name_experiment
from torchgang.render.identity.revision import name_config_maps, name_revision, set_namespace, settle_references
from torchgang.render.overlay import overlay_objects
from torchgang.render.request import Request
from torchgang.render.steps.access import grant_api_access
from torchgang.render.steps.code.origin import set_code
from torchgang.render.steps.code.project import read_project
from torchgang.render.steps.command import set_command
from torchgang.render.steps.derived_fields import copy_settings, protect_dollars
from torchgang.render.steps.elastic import set_elasticity
from torchgang.render.steps.environment import set_environment
from torchgang.render.steps.frameworks import check_framework, set_framework
from torchgang.render.steps.going_on import set_going_on
from torchgang.render.steps.gpus import set_gpus
from torchgang.render.steps.groups import check_mix, split_into_groups
from torchgang.render.steps.metadata import set_metadata
from torchgang.render.steps.monitoring import serve_metrics, set_notification
from torchgang.render.steps.network import check_network_image, set_network
from torchgang.render.steps.params import set_params
from torchgang.render.steps.placeholders import check_placeholders
from torchgang.render.steps.placement import set_placement
from torchgang.render.steps.pod import complete_field_references, patch_pod, set_pod_fields
from torchgang.render.steps.resources import set_resources
from torchgang.render.steps.resume import set_resume
from torchgang.render.steps.schedulers import set_schedulers
from torchgang.render.steps.size import set_size
from torchgang.render.steps.storage import add_volumes, set_pvcs
from torchgang.render.sweep import join_trials, mark_trial
from torchgang.render.validate import validate_draft, validate_run
from torchgang.run.document import Document
from torchgang.run.extends import inherit
from torchgang.run.load import load_run
from torchgang.run.model import Run
from torchgang.run.sweep import Trial, trials_of

Step = Callable[[Draft], None]


def in_each_group(*steps: Step) -> Step:
    def run(draft: Draft) -> None:
        for part in draft.parts:
            for step in steps:
                step(part)

    return run


# Each changes nothing when it meets its own result. `apis.convert` follows, if none has found an error.
STEPS: tuple[Step, ...] = (
    validate_run,
    set_metadata,
    # Shape the Job: first what all nodes share.
    set_code,
    set_command,
    read_project,
    set_resume,
    set_environment,
    set_pvcs,
    add_volumes,
    grant_api_access,
    set_notification,
    serve_metrics,
    split_into_groups,
    in_each_group(set_gpus, set_size, set_resources, set_placement, set_pod_fields),
    set_network,
    in_each_group(patch_pod, set_framework),
    set_elasticity,
    set_params,
    set_going_on,
    mark_trial,
    # Schedule it.
    in_each_group(set_schedulers),
    copy_settings,
    in_each_group(complete_field_references, protect_dollars),
    # Name it by its content.
    set_namespace,
    name_config_maps,
    settle_references,
    name_experiment,
    name_revision,
    # Check it.
    check_framework,
    check_mix,
    check_network_image,
    check_placeholders,
    check_api,
    validate_draft,
)


def render_run(document: Document, objects: list[Manifest], directory: Path, request: Request = Request()) -> None:
    """Change `objects` in place, adding the platform's overlay if they lack one. Warnings stay in the document."""
    run = load_run(document, inherit(document, directory, request.overrides))
    trials = trials_of(run, document, request.overrides) if run.spec.sweep else [Trial({}, run, document)]
    workloads = list(filter(manifests.is_workload, objects))
    if sources := {annotations_of(workload).get(manifests.SOURCE) for workload in workloads} - {None}:
        _accept_converted([trial.run for trial in trials], document, directory, sources)
        return
    drafts: list[Draft] = []
    memo: dict[str, Any] = {}
    for trial in trials:
        own = deepcopy(objects) if trial.values else objects
        if not workloads:
            own += overlay_objects(trial.run.spec.platform or package.DEFAULT_PLATFORM)
        draft = Draft(trial.run, trial.document, directory, own, trial=trial.values, request=request, memo=memo)
        for step in STEPS:
            step(draft)
        document.raise_errors()
        convert(draft)
        drafts.append(draft)
    if run.spec.sweep:
        objects[:] = join_trials(drafts, document)


def _accept_converted(runs: list[Run], document: Document, directory: Path, sources: set[str | None]) -> None:
    """The overlay's Job is gone, so these objects can stay as they are but not be shaped again."""
    from torchgang.render.steps.code.source import digest_of

    codes = {str(run.spec.code): run.spec.code for run in runs}
    digests = {key: digest_of(directory, code) for key, code in codes.items()}
    if sources != {source_digest(run, digests[str(run.spec.code)]) for run in runs}:
        message = "These objects were rendered from another Run, or from other code."
        document.report((), message, "Start from the overlay, with one Run to a kustomization.")
    document.raise_errors()
