"""The launcher's settings, from the pod's environment. docs/preemption.md explains them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from torchgang_runtime import contract
from torchgang_runtime.codec import decode

from . import gpus
from .exits import Exit

LEADER = 0  # the pod that runs the coordinator, unless the run is elastic and elects one
SIZE_FIX = "Set the size in spec.parallelism alone, and list finalize/ last under `transformers:`."


class ResumeRule(NamedTuple):
    checkpoint: str  # a glob
    args: tuple[str, ...]


class Settings(NamedTuple):
    command: list[str]
    run: str
    revision: str
    gang: str  # pods that differ in this never join
    job: str  # differs also between two Jobs of the same revision, one deleted and one created after it
    node_name: str
    nodes: int  # all pods, the spares among them
    min_nodes: int
    spares: int
    pod: int  # this pod's index
    processes: int
    cpus: int
    leader_host: str
    address: str  # this pod's, if the run is elastic
    port: int
    output_root: Path
    grace_seconds: float
    meet_seconds: float
    gather_seconds: float
    silence_seconds: float
    stall_seconds: float
    restart_on_stall: bool
    max_restarts: int
    retries_early_errors: bool
    progress_seconds: float
    framework: str
    warm_workers: bool
    resume: ResumeRule | None
    has_own_code: bool  # in a directory that goes with the pod
    gpus: str  # as the driver described them at the start

    @property
    def is_on_one_machine(self) -> bool:
        return self.leader_host == "127.0.0.1"

    @property
    def is_elastic(self) -> bool:
        """Whether it can train without some pod."""
        return self.min_nodes < self.nodes

    @property
    def full_size(self) -> int:
        return self.nodes - self.spares

    @property
    def watches_files(self) -> bool:
        return self.has_own_code or self.resume is not None

    @property
    def heartbeat_seconds(self) -> float:
        """In an elastic run, news of a pod takes three of them to reach the others."""
        return min(1.0, self.silence_seconds / 12) if self.is_elastic else 1.0

    @property
    def save_seconds(self) -> float:
        """What workers get after SIGTERM. The rest of the grace period is for killing them and saying so."""
        return self.grace_seconds - 2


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
    if (warm_workers := text(contract.WARM_WORKERS).lower()) not in ("true", "false"):
        mistakes.append(f"{contract.WARM_WORKERS} is {warm_workers!r}, and must be true or false.")
    resume = decode(ResumeRule, rule) if (rule := text(contract.RESUME, "")) else None
    if rule and not (resume and _is_glob(resume.checkpoint)):
        mistakes.append(
            f'{contract.RESUME} must be like {{"checkpoint": "*.pt", "args": [...]}}, with a relative glob.'
        )
    if not command:
        mistakes.append("the container's args are empty, and must be the command to run.")
    # The workers read these, but would find a mistake only after the rendezvous.
    number(contract.CHECKPOINT_SECONDS, 0)
    number(contract.PROFILE_STEPS, 0, whole=True)
    number(contract.KEEP_CHECKPOINTS, 2, whole=True)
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
        stall_seconds=number(contract.STALL_SECONDS, 1),
        restart_on_stall=stall_action == "restart",
        max_restarts=int(number(contract.MAX_RESTARTS, 0, whole=True)),
        # Whoever sets the number of restarts gets them all.
        retries_early_errors=bool(environment.get(contract.MAX_RESTARTS)),
        progress_seconds=number(contract.PROGRESS_SECONDS, 0.01),
        framework=framework,
        warm_workers=warm_workers == "true",
        resume=resume,
        has_own_code=contract.SOURCE_DIR in environment or contract.SOURCE_DIGEST in environment,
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
