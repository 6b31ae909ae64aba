"""Every step from an overlay's objects to a run's, in order."""

from collections.abc import Callable

from torchgang.render.access import grant_api_access
from torchgang.render.agreement import copy_settings, protect_dollars
from torchgang.render.apis import check_api
from torchgang.render.code import set_code
from torchgang.render.command import set_command
from torchgang.render.draft import Draft
from torchgang.render.environment import set_environment
from torchgang.render.experiment import name_experiment
from torchgang.render.frameworks import check_framework, set_framework
from torchgang.render.gpus import set_gpus
from torchgang.render.groups import check_mix, split_into_groups
from torchgang.render.limits import check_limits
from torchgang.render.metadata import set_metadata
from torchgang.render.params import set_params
from torchgang.render.placement import set_placement
from torchgang.render.pod import complete_field_references, patch_pod, set_pod_fields
from torchgang.render.resources import set_resources
from torchgang.render.revision import name_config_maps, name_revision, set_namespace, settle_references
from torchgang.render.schedulers import set_schedulers
from torchgang.render.size import set_size
from torchgang.render.storage import add_volumes, set_claims
from torchgang.render.support import check_support

Step = Callable[[Draft], None]


def in_each_group(*steps: Step) -> Step:
    def run(draft: Draft) -> None:
        for part in draft.parts:
            for step in steps:
                step(part)

    return run


# Each changes nothing when it meets its own result. `apis.convert` follows, if none has found an error.
STEPS: tuple[Step, ...] = (
    check_support,
    set_metadata,
    # Shape the Job: first what all nodes share.
    set_code,
    set_command,
    set_environment,
    set_claims,
    add_volumes,
    grant_api_access,
    split_into_groups,
    in_each_group(set_gpus, set_size, set_resources, set_placement, set_pod_fields, patch_pod, set_framework),
    set_params,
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
    check_api,
    check_limits,
)
