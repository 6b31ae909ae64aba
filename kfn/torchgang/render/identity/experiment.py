"""Names the experiment after what is trained, and after nothing that an upgrade of torchgang changes.

Results on users' volumes are found by this name, so what goes into it must never change.
"""

import re

from torchgang.kube import manifests
from torchgang.kube.manifests import HASH_LENGTH, digest
from torchgang.kube.objects import labels_of
from torchgang.kube.trials import trial_key
from torchgang.render.draft import Draft, base_container
from torchgang.render.steps.params import default_params, read_params
from torchgang_runtime import contract

_TRAINED = ("code", "command", "args", "workingDir", "image", "requirements", "params", "initFrom")


def name_experiment(draft: Draft) -> None:
    continued = (draft.request.continued or {}).get(trial_key(draft.trial))
    name = draft.spec.experiment or _pinned_by_a_patch(draft) or continued or digest(_what_is_trained(draft))
    for part in draft.parts:
        part.set_env(contract.EXPERIMENT, name)
        part.job["metadata"]["labels"][manifests.EXPERIMENT] = name


def _pinned_by_a_patch(draft: Draft) -> str | None:
    name = draft.env(contract.EXPERIMENT) or ""
    is_our_own = name == labels_of(draft.job).get(manifests.EXPERIMENT)
    return None if is_our_own and re.fullmatch(f"[0-9a-f]{{{HASH_LENGTH}}}", name) else name


def _what_is_trained(draft: Draft) -> dict[str, object]:
    container, ours = draft.container, base_container()
    params = read_params(draft.with_role("params")[0]["data"])
    if draft.runs_our_trainer:
        # The device is a matter of placement.
        defaults = default_params().items()
        params = {name: value for name, value in params.items() if name != "device" and (name, value) not in defaults}
    runner = ours["args"][:-1]
    args = container.get("args", [])
    # Also those of groups that have no nodes, since size is no part of an experiment.
    named = {draft.spec.image, *(group.image for group in draft.spec.groups or ())}
    used = {part.container.get("image") for part in draft.parts if not part.has_default_image}
    images = sorted(image for image in named | used if image)
    chosen = {
        "code": draft.code_digest,
        "command": None if args == ours["args"] else args[len(runner) :] if args[: len(runner)] == runner else args,
        "workingDir": None if container.get("workingDir") == ours["workingDir"] else container.get("workingDir"),
        "image": images[0] if len(images) == 1 else images,
        "subfolder": draft.env(contract.WORKING_DIR),
        "requirements": draft.env(contract.REQUIREMENTS),
        "params": params,
        "initFrom": draft.spec.init_from and draft.env(contract.INIT_FROM),
        # Trials that differ only in their size or their variables must not share a directory.
        "trial": {path: value for path, value in draft.trial.items() if path.split(".")[0] not in _TRAINED},
    }
    return {part: value for part, value in chosen.items() if value}
