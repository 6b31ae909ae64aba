"""The user's variables, and those that carry a Run's settings to the launcher."""

import json

from torchgang.kube.manifests import digest
from torchgang.kube.objects import FieldPath
from torchgang.render.draft import Draft, base_container, extend, put
from torchgang_runtime import contract

OUR_VARIABLES = ("TORCHGANG_", "PET_")
SETTINGS = {
    contract.MEET_SECONDS: "launcher.meetSeconds",
    contract.GATHER_SECONDS: "launcher.gatherSeconds",
    contract.SILENCE_SECONDS: "launcher.silenceSeconds",
    contract.STALL_SECONDS: "launcher.stallSeconds",
    contract.STALL_ACTION: "launcher.stallAction",
    contract.MAX_RESTARTS: "launcher.maxRestarts",
    contract.HOLD_SECONDS: "launcher.holdSeconds",
    contract.WARM_WORKERS: "launcher.warmWorkers",
    contract.ADAPTERS: "launcher.adapters",
    contract.CHECKPOINT_SECONDS: "checkpoints.intervalSeconds",
    contract.KEEP_CHECKPOINTS: "checkpoints.keep",
}
_FIELDS = SETTINGS | {contract.MIN_NODES: "minNodes", contract.SPARES: "spares", contract.RESUME: "resume"}
_FIELDS |= {contract.INIT_FROM: "initFrom", contract.REOPEN: "reopen", contract.TRIAL: "sweep"}
_FIELDS |= {contract.SNAPSHOT_DIR: "checkpoints.inMemory", contract.PRELOAD: "launcher.preload"}
_FIELDS |= {contract.NOTIFY: "notify", contract.WEBHOOK_URL: "notify", contract.METRICS_PORT: "metrics"}
# Set anew at each rendezvous, by the launcher or by torchrun.
_RENDEZVOUS = {
    *("MASTER_ADDR", "MASTER_PORT", "PET_MASTER_PORT", "NODE_RANK", "NNODES", "NPROC_PER_NODE"),
    *("WORLD_SIZE", "RANK", "LOCAL_RANK", contract.OUTPUT_DIR, contract.PARAMS),
    *(contract.FIRST_POD, "TF_CONFIG"),
}
# A data set that is mounted elsewhere is the user's to point at.
_ADJUSTABLE = {contract.DATA_DIR}


def set_environment(draft: Draft) -> None:
    written = draft.spec.model_dump(by_alias=True, include={"launcher", "checkpoints"})
    for name, field in SETTINGS.items():
        block, key = field.split(".")
        if written[block][key] is not None:
            draft.set_env(name, str(written[block][key]).lower())
    if draft.spec.launcher.preload:
        draft.set_env(contract.PRELOAD, " ".join(draft.spec.launcher.preload))
    if not draft.spec.checkpoints.in_memory:
        draft.set_env(contract.SNAPSHOT_DIR, "")

    ours = {entry["name"] for entry in base_container()["env"] if entry["name"].startswith(OUR_VARIABLES)}
    seen = set()
    for index, variable in enumerate(draft.spec.env):
        name, path = variable.name, path_of_variable(draft, index)
        if name in _FIELDS:
            draft.refuse(path, f"{name} has a field of its own.", f"Set spec.{_FIELDS[name]}.")
        elif name in (ours | _RENDEZVOUS) - _ADJUSTABLE:
            draft.refuse(path, f"torchgang sets {name} in every pod.", "Remove it.")
        elif name in seen:
            draft.refuse(path, f"{name} is set twice.", "Keep only one.")
        elif variable.value_from is None:
            draft.set_env(name, variable.value or "")
        elif variable.value:
            draft.refuse(path, f"{name} has both value and valueFrom.", "Keep only one.")
        else:
            put(draft.container["env"], {"name": name, "valueFrom": variable.value_from})
        seen.add(name)
    if draft.spec.env:
        digests = {each.name: digest([each.value, each.value_from]) for each in draft.spec.env}
        draft.set_env(contract.ENV_DIGESTS, json.dumps(digests, sort_keys=True))
    extend(draft.container, "envFrom", draft.spec.env_from)


def path_of_variable(draft: Draft, index: int) -> FieldPath:
    is_mapping = isinstance(draft.document.value["spec"]["env"], dict)
    return "env", draft.spec.env[index].name if is_mapping else index
