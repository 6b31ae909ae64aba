"""What the agents and the leader tell each other. Each message is its sender's whole state.

No message depends on an earlier one, so any may be lost or repeated, and repeating the latest is the heartbeat.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from torchgang_runtime.events import Cause, Membership, Reason, Straggler
from torchgang_runtime.progress import Progress
from torchgang_runtime.snapshots import Snapshot

from .exits import Ending

# With a rank gone, no new checkpoint can be agreed on. This lets one in flight finish, and torchrun report.
ABORT_SECONDS = 3.0
# For a pod that is cut off to notice, and for its workers to die.
FENCE_MARGIN_SECONDS = 1.0


class Tick(NamedTuple):
    """Nothing has happened, but time has passed."""

    now: float


class Phase(str, Enum):
    """Of a pod, in its generation."""

    IDLE = "idle"
    RUNNING = "running"
    SAVING = "saving"  # the workers have ended otherwise, and what they have left is being put on the volume
    FINISHING = "finishing"  # the workers have exited 0, and their results are being put on the volume
    SUCCEEDED = "succeeded"


class Certainty(int, Enum):
    """That a failure is the cause, and does not follow from another rank's."""

    PRIMARY = 0
    UNEXPLAINED = 1
    SECONDARY = 2


class Failure(NamedTuple):
    reason: str = ""
    who: str = ""
    what: str = ""
    time: float = 0.0
    certainty: Certainty = Certainty.PRIMARY

    def __bool__(self) -> bool:
        return bool(self.reason)

    @property
    def cause(self) -> Cause:
        first = (
            ""
            if self.reason in (Reason.SETTINGS, Reason.NODE_FAULT, Reason.VOLUME, Reason.HANDOVER)
            else " failed first"
        )
        return Cause(self.reason, f"{self.who}{first}: {self.what}")

    @property
    def is_fatal(self) -> bool:
        return self.reason in (Reason.SETTINGS, Reason.VOLUME)

    def precedence(self) -> tuple[bool, bool, int, float]:
        return not self.is_fatal, self.reason != Reason.NODE_FAULT, self.certainty, self.time


class Endpoint(NamedTuple):
    """How the other pods' workers reach this pod's."""

    address: str = ""  # not its name: DNS may still answer with the pod that it replaced
    processes: int = 1
    store_port: int = 0  # new in each generation, so that no straggler of the last one can reach it
    peer_port: int = 0  # for TensorFlow's server, or for sshd
    forks: bool = False  # its ranks can start from a warm process, which does not mix with the real torchrun
    key: str = ""  # MPI: the public half of its ssh key


class Collectives(NamedTuple):
    group: str
    entered: int


class Trace(NamedTuple):
    """Where one rank stands."""

    rank: int
    frames: tuple[str, ...] = ()
    collectives: tuple[Collectives, ...] = ()
    has_answered: bool = True  # one that holds the GIL cannot
    is_moving: bool = False
    is_communicating: bool = False  # by its frames


class Held(NamedTuple):
    """What one pod has of a snapshot."""

    snapshot: Snapshot
    shares: tuple[int, ...]
    flushing: tuple[int, ...] = ()  # those that it writes to the volume, or has written,
    flushed: tuple[int, ...] = ()  # and the latter
    is_committed: bool = False


class Holdings(NamedTuple):
    """What a pod's store says of itself."""

    port: int = 0  # 0 if it has none
    node: str = ""
    held: tuple[Held, ...] = ()
    caches: int = 0  # the number of files in its compilers' caches
    problem: str = ""  # with its flush
    has_given_up: bool = False  # on that


class Copy(NamedTuple):
    key: str  # of a share, or empty for the compilers' caches
    address: str
    port: int


class Orders(NamedTuple):
    """For a pod's store. They stand until the next ones."""

    is_given: bool = False
    copies: tuple[Copy, ...] = ()
    flushes: tuple[str, ...] = ()  # keys of shares
    token: int = 0  # nothing is written once a newer generation than this has had the lease
    drops: tuple[str, ...] = ()  # names of snapshots,
    latest: tuple[str, ...] = ()  # and of those to flush if no leader is left
    may_leave: bool = False  # the pod is leaving, and nothing would be lost with it
    saved: int = 0
    in_memory: int = 0


class Report(NamedTuple):
    """From an agent."""

    gang: str
    pod: int
    started_at: float  # of two pods with one index, the younger counts
    sent_at: float = 0.0  # by the agent's own clock
    endpoint: Endpoint = Endpoint()
    leader_address: str = ""
    is_warm: bool = True  # its workers would start at once
    echo: float = 0.0  # the `stamp` of the last command heard
    generation: int = 0  # the last one that it took part in
    node_rank: int = 0
    phase: Phase = Phase.IDLE
    is_leaving: bool = False
    saw_leader_end: bool = False  # that generation's leader closed the connection, and did not just fall silent
    parted_at: float = 0.0  # once it has left that leader: when it last heard from it,
    company: int = 0  # and how many pods were there
    was_fenced: bool = False
    checkpoints: int = 0  # new ones of a script with `resume`
    is_held_up: bool = False  # by the volume, before its workers start
    idle_seconds: float = 0.0
    progress: Progress = Progress()
    failure: Failure = Failure()
    stacks_asked: int = 0  # rises when someone asks this pod for stacks
    stacks_round: int = 0  # which `traces` answer
    traces: tuple[Trace, ...] = ()
    holdings: Holdings = Holdings()

    @property
    def is_busy(self) -> bool:
        return self.phase in (Phase.RUNNING, Phase.SAVING, Phase.FINISHING)


class Assignment(NamedTuple):
    """One pod's place in a generation. Workers learn their rank and the size from this alone."""

    node_rank: int = 0
    nodes: int = 0
    first_rank: int = 0
    world_size: int = 0
    master_address: str = ""
    master_port: int = 0
    peers: tuple[Endpoint, ...] = ()  # by node rank, for TensorFlow and MPI
    forks: bool = False  # every pod can
    has_failed_at_start: bool = False  # the last generation
    snapshots: tuple[str, ...] = ()  # to start from, one for each directory of checkpoints

    @property
    def has_rank_0(self) -> bool:
        """MPI's launcher may have no ranks of its own."""
        return self.first_rank == 0 and (not self.peers or self.peers[self.node_rank].processes > 0)


class Action(str, Enum):
    WAIT = "wait"
    STAND_BY = "stand-by"  # the others train
    RUN = "run"
    RELEASE = "release"  # MPI: mpirun has succeeded, so the pods that only serve it are done
    STOP = "stop"
    EXIT = "exit"


class Command(NamedTuple):
    """From the leader."""

    gang: str
    action: Action = Action.WAIT
    # The `sent_at` of the last report heard. The pod's workers may run for `silence_seconds` after it, less `lag`.
    acknowledged: float = 0.0
    stamp: float = 0.0  # by the leader's own clock
    lag: float = 0.0  # with an elected leader: the age of the oldest echo, so a pod that has left knows when all stop
    term: int = 0
    membership: Membership = Membership()
    generation: int = 0
    assignment: Assignment = Assignment()
    cause: Cause = Cause()  # of a wait or a stop, or what troubles the training
    grace: float = 0.0  # STOP: seconds from SIGTERM to SIGKILL
    ending: Ending = Ending()  # EXIT
    restarts: int = 0
    progress: Progress = Progress()
    stacks_wanted: int = 0  # the round that is asked for,
    stacks_round: int = 0  # and the one that `stragglers` come from
    stragglers: tuple[Straggler, ...] = ()
    orders: Orders = Orders()
