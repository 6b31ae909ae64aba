"""What the pod's command is given in a generation."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from torchgang_gang.exits import Exit
from torchgang_gang.protocol import Assignment
from torchgang_gang.settings import Settings
from torchgang_runtime import contract
from torchgang_runtime.placeholders import CHECKPOINT, DIRECTORIES, VARIABLES, fill, unknown_params

_HERE = Path(__file__).absolute().parent
_PATHS = ("PATH", "PYTHONPATH")  # the set-up adds to these
# What is started in the shell, with torchrun or without, trains on this pod alone and does not join the gang.
_RENDEZVOUS = {"NNODES": "1", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
_ALONE = {
    **{prefix + name: value for name, value in _RENDEZVOUS.items() for prefix in ("", "PET_")},
    **{"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"},
    contract.SNAPSHOT_DIR: "",
    contract.WEBHOOK_URL: "",
}

Env = dict[str, str]


class Environment:
    def __init__(
        self, settings: Settings, templates: Env, at_start: Env, params: dict[str, Any], scratch: Path
    ) -> None:
        """`at_start` comes from fill_at_start, with what the set-up has added since."""
        self._settings, self._params, self._scratch = settings, params, scratch
        self._values = _pod_values(templates)
        # Filled anew in each generation, and from the template, so that no value is read as a placeholder.
        self._templates = {name: text for name, text in _with_placeholders(templates).items() if name not in _PATHS}
        # Left alone, each worker sizes its thread pool for the whole node and is throttled.
        cores = min(settings.cpus, os.cpu_count() or 1)
        self._pod = {
            "OMP_NUM_THREADS": str(max(1, cores // (settings.processes or 1))),
            "PYTHONUNBUFFERED": "1",
            **at_start,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(scratch / "site"), at_start.get("PYTHONPATH")])),
        }

    def of_pod(self) -> Env:
        """The part that is the same in every generation."""
        # A directory of its own, so that the launcher's modules cannot shadow the user's.
        site = self._scratch / "site"
        # Made whole each time, in case the last generation has emptied /tmp.
        site.mkdir(parents=True, exist_ok=True)
        for package in contract.WORKERS_PACKAGES:
            with contextlib.suppress(FileExistsError):
                (site / package).symlink_to(_HERE.parent / package)
        if not (site / "sitecustomize.py").exists():
            shutil.copyfile(_HERE / "hook.py", site / "sitecustomize.py")
        return dict(self._pod)

    def of_generation(self, generation: int, assignment: Assignment, checkpoint: str) -> tuple[list[str], Env, Path]:
        """The command with its {{placeholders}} filled in, its environment, and a directory for its notes."""
        settings, directory = self._settings, self._scratch / f"generation-{generation}"
        facts = {
            "master_addr": assignment.master_address,
            "master_port": str(assignment.master_port),
            "node_rank": str(assignment.node_rank),
            "nodes": str(assignment.nodes),
            "processes_per_node": str(settings.processes),
        }
        values = {**self._values, **facts, "world_size": str(assignment.world_size)}
        command = [fill(word, values, self._params) for word in settings.command]
        if settings.resume and checkpoint:
            command += [fill(word, values | {CHECKPOINT: checkpoint}, self._params) for word in settings.resume.args]
        directory.mkdir(parents=True)
        (directory / "params.json").write_text(json.dumps(self._params))
        env = {
            **self.of_pod(),
            **{name: fill(text, values, self._params) for name, text in self._templates.items()},
            **{prefix + VARIABLES[name]: value for name, value in facts.items() for prefix in ("", "PET_")},
            "WORLD_SIZE": str(assignment.world_size),
            "PET_SHUTDOWN_TIMEOUT": str(int(settings.meet_seconds + settings.save_seconds)),  # we keep the deadline
            contract.SNAPSHOTS: " ".join(assignment.snapshots),
            contract.PARAMS: str(directory / "params.json"),
            contract.SAVE_SECONDS: f"{settings.save_seconds:g}",
            contract.GENERATION: str(generation),
            contract.STATUS_DIR: str(directory),
        }
        note_environment(self._scratch, env)
        return command, env, directory


def note_environment(scratch: Path, env: dict[str, str]) -> None:
    """For `torchgang shell`. Only what the container lacks, so that no Secret's value is written down."""
    added = {name: value for name, value in env.items() if os.environ.get(name) != value}
    # With it, an error in the shell would count as a worker's.
    added.pop(contract.STATUS_DIR, None)
    # Unless asked, it writes outside the experiment, and goes on in no tracker's run.
    live, own = env[contract.OUTPUT_DIR], scratch / "shell-output"
    apart = {name: value.replace(live, str(own)) for name, value in added.items() if live in value}
    apart |= {"TORCHGANG_LIVE_OUTPUT_DIR": live, contract.GENERATION: "0", "WANDB_MODE": "offline"}
    with contextlib.suppress(OSError):
        own.mkdir(exist_ok=True)
        draft = scratch / f"{contract.SHELL_NOTE}-draft"
        draft.write_text(json.dumps({"directory": str(Path.cwd()), "env": added | _ALONE, "apart": apart}))
        draft.replace(scratch / contract.SHELL_NOTE)


def fill_at_start(settings: Settings, templates: Env, params: dict[str, Any]) -> Env:
    """The pod's variables, with the placeholders that are known before any rendezvous."""
    own = _with_placeholders(templates)
    words = [*settings.command, *(settings.resume.args if settings.resume else ()), *own.values()]
    if unknown := unknown_params(words, params):
        raise Exit(f"{{{{params.{unknown[0]}}}}} has no value. The params are: {', '.join(sorted(params)) or 'none'}.")
    return templates | {name: fill(text, _pod_values(templates), params) for name, text in own.items()}


def _pod_values(env: Env) -> dict[str, str]:
    return {name: env[variable] for name, variable in DIRECTORIES.items() if variable in env}


def _with_placeholders(env: Env) -> Env:
    return {name: text for name, text in env.items() if "{{" in text and not name.startswith("TORCHGANG_")}
