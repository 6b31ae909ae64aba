"""Reads the pod's settings from its environment, and names every mistake in them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

from torchgang_gang.exits import Exit
from torchgang_gang.settings import ResumeRule, Settings
from torchgang_runtime import contract
from torchgang_runtime.codec import decode
from torchgang_workers import gpus

SIZE_FIX = "Set the size in spec.parallelism alone, and list finalize/ last under `transformers:`."


def read_settings(environment: Mapping[str, str], command: list[str]) -> Settings:
    mistakes = []

    def text(name: str, default: str | None = None) -> str:
        value = environment.get(name, "").strip() or contract.DEFAULTS.get(name, default)
        if value is None:
            mistakes.append(f"{name} is not set.")
        return value or ""

    def number(name: str, least: float, *, whole: bool = False, default: str | None = None) -> float:
        value = text(name, default)
        try:
            if least <= (parsed := int(value) if whole else float(value)) < math.inf:
                return parsed
        except ValueError:
            pass
        if value:
            mistakes.append(
                f"{name} is {value!r}, and must be a {'whole ' if whole else ''}number of at least {least:g}."
            )
        return least

    nodes = int(number("PET_NNODES", 1, whole=True))
    # Each node group's controller counts from 0.
    index = int(number("PET_NODE_RANK", 0, whole=True) + number(contract.FIRST_POD, 0, whole=True))
    if (framework := text(contract.FRAMEWORK)) not in ("pytorch", "tensorflow", "mpi"):
        mistakes.append(f"{contract.FRAMEWORK} is {framework!r}, and must be pytorch, tensorflow or mpi.")
    declared = int(number(contract.NODES, 1, whole=True, default=str(nodes)))
    if not mistakes and declared != nodes:
        mistakes.append(f"the size disagrees with itself: PET_NNODES is {nodes}, the Job has {declared}. {SIZE_FIX}")
    elif not mistakes and index >= nodes:
        mistakes.append(f"the size disagrees with itself: this is pod {index}, and PET_NNODES is {nodes}. {SIZE_FIX}")
    if text("PET_NPROC_PER_NODE", "gpu") == "gpu":
        # With none, one process starts all the same: it may want the CPU, and otherwise it says what is wrong.
        processes = max(1, gpus.count(environment))
    else:
        # MPI's launcher may have no ranks of its own.
        processes = int(number("PET_NPROC_PER_NODE", framework != "mpi", whole=True))
    if (stall_action := text(contract.STALL_ACTION)) not in ("warn", "restart"):
        mistakes.append(f"{contract.STALL_ACTION} is {stall_action!r}, and must be warn or restart.")
    spares = int(number(contract.SPARES, 0, whole=True))
    min_nodes = int(number(contract.MIN_NODES, 1, whole=True, default=str(max(nodes - spares, 1))))
    if min_nodes + spares > nodes:
        mistakes.append(f"{contract.MIN_NODES} and {contract.SPARES} add up to more than the {nodes} pods.")
    elif min_nodes < nodes and framework != "pytorch":
        mistakes.append(f"a minimum and spares need PyTorch, and {contract.FRAMEWORK} is {framework}.")
    leader_host = text("PET_MASTER_ADDR")
    address = leader_host if leader_host == "127.0.0.1" or min_nodes == nodes else text(contract.POD_IP)
    for name in (contract.WARM_WORKERS, contract.ADAPTERS):
        if text(name).lower() not in ("true", "false"):
            mistakes.append(f"{name} is {text(name).lower()!r}, and must be true or false.")
    resume = decode(ResumeRule, rule) if (rule := text(contract.RESUME, "")) else None
    if rule and not (resume and all(map(_is_glob, (resume.checkpoint, *resume.also)))):
        mistakes.append(
            f'{contract.RESUME} must be like {{"checkpoint": "*.pt", "args": [...]}}, with a relative glob.'
        )
    if not command:
        mistakes.append("the container's args are empty, and must be the command to run.")
    # The workers read these, but would find a mistake only after the rendezvous.
    number(contract.PROFILE_STEPS, 0, whole=True)
    number(contract.KEEP_CHECKPOINTS, 2, whole=True)
    number(contract.METRICS_PORT, 1, whole=True, default="1")
    # And this is read only at the end.
    number(contract.HOLD_SECONDS, 0, whole=True)

    grace = number(contract.GRACE_SECONDS, 5)
    # Set where a TrainJob's runtime decides the pod's grace period, and empty if that is Kubernetes' default.
    if contract.RUNTIME_GRACE_SECONDS in environment:
        grace = min(grace, number(contract.RUNTIME_GRACE_SECONDS, 5))

    revision = text(contract.REVISION)
    settings = Settings(
        command=command,
        run=text(contract.RUN),
        revision=revision,
        gang=f"{text(contract.NAMESPACE, '')}/{revision}",
        job=text(contract.JOB_UID, revision),
        node_name=text(contract.NODE_NAME, os.uname().nodename),
        nodes=nodes,
        min_nodes=min_nodes,
        spares=spares,
        pod=index,
        processes=processes,
        cpus=int(number(contract.CPUS, 0, whole=True)),
        leader_host=leader_host,
        address=address,
        port=int(number(contract.PORT, 1, whole=True)),
        output_root=Path(text(contract.OUTPUT_ROOT)),
        grace_seconds=grace,
        meet_seconds=number(contract.MEET_SECONDS, 1),
        gather_seconds=number(contract.GATHER_SECONDS, 0),
        silence_seconds=number(contract.SILENCE_SECONDS, 3),
        # A restart is given longer than a warning.
        stall_seconds=number(contract.STALL_SECONDS, 1)
        * (1 + (stall_action == "restart" and not environment.get(contract.STALL_SECONDS))),
        restart_on_stall=stall_action == "restart",
        max_restarts=int(number(contract.MAX_RESTARTS, 0, whole=True)),
        # Whoever sets the number of restarts gets them all.
        retries_early_errors=bool(environment.get(contract.MAX_RESTARTS)),
        progress_seconds=number(contract.PROGRESS_SECONDS, 0.01),
        framework=framework,
        warm_workers=text(contract.WARM_WORKERS).lower() == "true",
        resume=resume,
        has_own_code=contract.SOURCE_DIR in environment or contract.SOURCE_DIGEST in environment,
        flush_seconds=number(contract.CHECKPOINT_SECONDS, 0) if environment.get(contract.CHECKPOINT_SECONDS) else None,
        gpus=gpus.describe(),
    )
    if mistakes:
        raise Exit(" ".join(mistakes))
    return settings


def _is_glob(pattern: str) -> bool:
    parts = Path(pattern).parts
    return (
        bool(parts) and parts[0] != "/" and all(part != ".." and ("**" not in part or part == "**") for part in parts)
    )
