"""What the pod's command is given in a generation."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from torchgang_runtime import contract

from .protocol import Assignment
from .settings import Settings

_HERE = Path(__file__).absolute().parent


def for_generation(
    settings: Settings,
    pod_env: dict[str, str],
    params: dict[str, Any],
    generation: int,
    assignment: Assignment,
    directory: Path,
) -> tuple[list[str], dict[str, str]]:
    """The command with its {{placeholders}} filled in, and its environment."""
    facts = {
        "master_addr": (assignment.master_address, "MASTER_ADDR"),
        "master_port": (str(assignment.master_port), "MASTER_PORT"),
        "node_rank": (str(assignment.node_rank), "NODE_RANK"),
        "nodes": (str(assignment.nodes), "NNODES"),
        "processes_per_node": (str(settings.processes), "NPROC_PER_NODE"),
    }
    values = {name: value for name, (value, _) in facts.items()} | {"world_size": str(assignment.world_size)}
    placeholder = re.compile(r"\{\{(" + "|".join(values) + r")\}\}")
    command = [placeholder.sub(lambda found: values[found[1]], argument) for argument in settings.command]

    (directory / "params.json").write_text(json.dumps(params))
    # Left alone, each worker sizes its thread pool for the whole node and is throttled.
    cores = min(settings.cpus, os.cpu_count() or 1)
    return command, {
        "OMP_NUM_THREADS": str(max(1, cores // (settings.processes or 1))),
        "PYTHONUNBUFFERED": "1",
        **pod_env,
        **{prefix + variable: value for value, variable in facts.values() for prefix in ("", "PET_")},
        "WORLD_SIZE": str(assignment.world_size),
        "PET_SHUTDOWN_TIMEOUT": str(int(settings.save_seconds)),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_make_site(directory)), pod_env.get("PYTHONPATH")])),
        contract.PARAMS: str(directory / "params.json"),
        contract.SAVE_SECONDS: f"{settings.save_seconds:g}",
        contract.GENERATION: str(generation),
        contract.STATUS_DIR: str(directory),
    }


def _make_site(directory: Path) -> Path:
    """A directory of its own, so that the launcher's modules cannot shadow the user's."""
    site = directory / "site"
    site.mkdir()
    for package in ("torchgang_loop", "torchgang_runtime"):
        (site / package).symlink_to(_HERE.parent / package)
    shutil.copyfile(_HERE / "runner_hook.py", site / "sitecustomize.py")
    return site
