"""A pod's settings. docs/preemption.md explains them."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .protocol import ABORT_SECONDS

LEADER = 0  # the pod that runs the coordinator, unless the gang elects one


class ResumeRule(NamedTuple):
    checkpoint: str  # a glob
    args: tuple[str, ...] = ()
    also: tuple[str, ...] = ()  # globs of other files to put back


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
    address: str  # this pod's, if the gang elects its leader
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
    flush_seconds: float | None  # between two flushes of a snapshot, if it is set
    gpus: str  # as the driver described them at the start

    @property
    def is_on_one_machine(self) -> bool:
        return self.leader_host == "127.0.0.1"

    @property
    def elects_leader(self) -> bool:
        """A gang that can train without some pod cannot count on pod 0. All else is the same protocol."""
        return self.min_nodes < self.nodes

    @property
    def orphan_seconds(self) -> float:
        """How long workers may outlive a connection. A gang that goes on without their pod allows none."""
        return 0.0 if self.min_nodes < self.nodes else ABORT_SECONDS

    @property
    def full_size(self) -> int:
        return self.nodes - self.spares

    @property
    def watches_files(self) -> bool:
        return self.has_own_code or self.resume is not None

    @property
    def heartbeat_seconds(self) -> float:
        """News of a pod takes three of them to reach the others."""
        return min(1.0, self.silence_seconds / 12)

    @property
    def save_seconds(self) -> float:
        """What workers get after SIGTERM. The rest of the grace period is for killing them and saying so."""
        return self.grace_seconds - 2
