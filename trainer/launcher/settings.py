"""The launcher's settings, from the pod's environment. docs/preemption.md explains them."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from . import gpus
from .exits import WRONG_SETTINGS, Exit

SIZE_FIX = "Set the size in spec.parallelism alone, and list finalize/ last under `transformers:`."


class Settings(NamedTuple):
    command: list[str]
    run: str
    revision: str
    gang: str  # pods that differ in this never meet
    job: str  # differs also between two Jobs of the same revision, one deleted and one created after it
    node_name: str
    nodes: int
    pod: int  # this pod's index
    processes: int
    cpus: int
    head: str
    port: int
    output_root: Path
    grace_seconds: float
    meet_seconds: float
    silence_seconds: float
    stall_seconds: float
    restart_on_stall: bool
    max_restarts: int
    framework: str = "pytorch"

    @property
    def is_rehearsal(self) -> bool:
        return self.head == "127.0.0.1"

    @property
    def save_seconds(self) -> float:
        """What workers get after SIGTERM. The rest of the grace period is for killing them and saying so."""
        return self.grace_seconds - 2


def read_settings(environment: Mapping[str, str], command: list[str]) -> Settings:
    mistakes = []

    def text(name: str, default: str | None = None) -> str:
        value = environment.get(name, "").strip() or default
        if value is None:
            mistakes.append(f"{name} is not set.")
        return value or ""

    def number(name: str, default: float | None, least: float, *, whole: bool = False) -> float:
        value = text(name, None if default is None else str(default))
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

    nodes = int(number("PET_NNODES", None, 1, whole=True))
    # Each node group's controller counts from 0.
    index = int(number("PET_NODE_RANK", None, 0, whole=True) + number("TORCHGANG_FIRST_POD", 0, 0, whole=True))
    if (framework := text("TORCHGANG_FRAMEWORK", "pytorch")) not in ("pytorch", "tensorflow", "mpi"):
        mistakes.append(f"TORCHGANG_FRAMEWORK is {framework!r}, and must be pytorch, tensorflow or mpi.")
    declared = int(number("TORCHGANG_NODES", nodes, 1, whole=True))
    if not mistakes and declared != nodes:
        mistakes.append(f"the size disagrees with itself: PET_NNODES is {nodes}, the Job has {declared}. {SIZE_FIX}")
    elif not mistakes and index >= nodes:
        mistakes.append(f"the size disagrees with itself: this is pod {index}, and PET_NNODES is {nodes}. {SIZE_FIX}")
    if text("PET_NPROC_PER_NODE", "gpu") == "gpu":
        # With none, one process starts all the same: it may want the CPU, and otherwise it says what is wrong.
        processes = max(1, gpus.count(environment))
    else:
        # MPI's launcher may have no ranks of its own.
        processes = int(number("PET_NPROC_PER_NODE", None, framework != "mpi", whole=True))
    if (stall_action := text("TORCHGANG_STALL_ACTION", "warn")) not in ("warn", "restart"):
        mistakes.append(f"TORCHGANG_STALL_ACTION is {stall_action!r}, and must be warn or restart.")
    if not command:
        mistakes.append("the container's args are empty, and must be the command to run.")
    # The workers read these, but would find a mistake only after the meeting.
    number("TORCHGANG_CHECKPOINT_SECONDS", 1, 0)
    number("TORCHGANG_PROFILE_STEPS", 0, 0, whole=True)
    number("TORCHGANG_KEEP_CHECKPOINTS", 2, 2, whole=True)

    grace = number("TORCHGANG_GRACE_SECONDS", 30, 5)
    # Set where a TrainJob's runtime decides the pod's grace period, and empty if that is Kubernetes' default.
    if "TORCHGANG_RUNTIME_GRACE_SECONDS" in environment:
        grace = min(grace, number("TORCHGANG_RUNTIME_GRACE_SECONDS", 30, 5))

    revision = text("TORCHGANG_REVISION")
    settings = Settings(
        command=command,
        run=text("TORCHGANG_RUN"),
        revision=revision,
        gang=f"{text('TORCHGANG_NAMESPACE', '')}/{revision}",
        job=text("TORCHGANG_JOB_UID", revision),
        node_name=text("TORCHGANG_NODE_NAME", os.uname().nodename),
        nodes=nodes,
        pod=index,
        processes=processes,
        cpus=int(number("TORCHGANG_CPUS", 1, 0, whole=True)),
        head=text("PET_MASTER_ADDR"),
        port=int(number("TORCHGANG_PORT", 29400, 1, whole=True)),
        output_root=Path(text("TORCHGANG_OUTPUT_ROOT")),
        grace_seconds=grace,
        # The Job's longest back-off (10 minutes), a new node (15) and a large image (15), and a little more.
        meet_seconds=number("TORCHGANG_MEET_SECONDS", 2700, 1),
        silence_seconds=number("TORCHGANG_SILENCE_SECONDS", 20, 3),
        stall_seconds=number("TORCHGANG_STALL_SECONDS", 600, 1),
        restart_on_stall=stall_action == "restart",
        max_restarts=int(number("TORCHGANG_MAX_RESTARTS", 3, 0, whole=True)),
        framework=framework,
    )
    if mistakes:
        raise Exit(WRONG_SETTINGS, " ".join(mistakes))
    return settings
