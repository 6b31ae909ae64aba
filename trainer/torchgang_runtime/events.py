"""What a launcher says to programs: one line of JSON for each event. docs/architecture.md lists the fields.

Each event holds the run's whole status, so a reader needs only the last one.
"""

from __future__ import annotations

from typing import NamedTuple

from .codec import decode, encode
from .latest_metrics import Metric
from .progress import Progress

# Rises only if a field changes its meaning. New fields, kinds, states and reasons do not change it.
VERSION = 1
PREFIX = "torchgang-event: "
LOGS_DIR = "logs"


class Reason:
    """Why workers stop, wait or end."""

    FINISHED = "finished"
    STOPPED = "stopped"
    POD_LOST = "pod-lost"
    GROWING = "growing"
    PEERS_MISSING = "peers-missing"
    SUPERSEDED = "superseded"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out-of-memory"
    GPU_OUT_OF_MEMORY = "gpu-out-of-memory"
    SETTINGS = "settings"
    NODE_FAULT = "node-fault"
    STALLED = "stalled"
    VOLUME = "volume"
    NETWORK = "network"
    HANDOVER = "handover"
    REQUIREMENTS = "requirements"
    CODE = "code"


class Cause(NamedTuple):
    reason: str = ""
    message: str = ""

    def __bool__(self) -> bool:
        return bool(self.reason)


class Straggler(NamedTuple):
    """A rank that the others wait for."""

    rank: int
    pod: int
    frames: tuple[str, ...] = ()  # the innermost first


class Membership(NamedTuple):
    """Who is there, in a run with a minimum or with spares. Other runs leave it out."""

    nodes: int = 0  # the pods that have ranks now
    wanted: int = 0  # the run's full size
    least: int = 0
    standby: int = 0  # the pods that are there, and have no rank
    missing: tuple[int, ...] = ()  # the first 16 of those that are not there
    head: int = 0  # the pod that has rank 0, and reports the progress

    def __bool__(self) -> bool:
        return self.wanted > 0


class Cost(NamedTuple):
    """Of a revision, through all its restarts and resumes."""

    seconds: float = 0.0
    pod_seconds: float = 0.0
    useful_seconds: float = 0.0  # spent on steps that have not had to be repeated
    repeated_steps: int = 0
    step_seconds: float = 0.0

    def __bool__(self) -> bool:
        return self.seconds > 0

    @property
    def goodput(self) -> float:
        return round(min(self.useful_seconds / self.seconds, 1), 3)


class Event(NamedTuple):
    version: int
    kind: str  # what has happened: started, waiting, generation, progress, status, stacks, stopping, holding or ended
    state: str  # preparing, waiting, standby, training, stopping, finishing, holding or ended
    time: float = 0.0
    pod: int = 0
    node: str = ""
    directory: str = ""  # the experiment's
    network: str = ""  # the fast one that this pod has, and NCCL is held to
    generation: int = 0
    restarts: int = 0
    ranks: tuple[int, ...] = ()  # this pod's
    progress: Progress = Progress()
    steps_per_second: float = 0.0
    cause: Cause = Cause()  # of the state, or what troubles the training
    stragglers: tuple[Straggler, ...] = ()
    exit_status: int = 0
    untrained: tuple[str, ...] = ()  # what has changed since the experiment finished, so that nothing trained with it
    membership: Membership = Membership()
    cost: Cost = Cost()
    metrics: tuple[Metric, ...] = ()


def as_line(event: Event) -> str:
    return PREFIX + encode(event)


def from_line(line: str) -> Event | None:
    event = decode(Event, line[len(PREFIX) :]) if line.startswith(PREFIX) else None
    return event if event and event.version == VERSION else None
