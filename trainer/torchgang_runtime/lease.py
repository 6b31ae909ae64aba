"""Which generation may write to an experiment's directory. It is kept on the volume, where it outlives every pod.

    N.json      generation N holds the lease; created exclusively, so there is one holder
    N.progress  N has saved a checkpoint, so earlier crashes no longer count
    N.wanted    another Job, or a replacement of the leader, waits for the lease
    N.yielding  N has seen that, and is saving
    N.ended     all of N's workers are gone
    N.resume    the checkpoint that N's script is told to resume from
    T.leader-J  where to reach the leader of term T of the elastic Job J; created exclusively, which is the election
    N.status-K  how far N has got and what that has cost, as the pod with node rank K saw it
    gave-up-J   the Job J has given up, and starts no worker again even if its controller makes more pods
    secret-J-K  what the pods of the revision J prove to each other that they can read. K rises past an empty one
    told-J-W    a pod of the revision J has taken it on to tell the webhook of W
    id          the experiment's random name, for trackers
    finished    the experiment is complete, and its results are whole

Every file but a status is written once, under a fresh name, which all kinds of volume allow. N is the workers'
fencing token.
"""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from . import contract
from .events import Cause
from .progress import Progress
from .volume import names_in

GENERATIONS_DIR = ".generations"
FINISHED = "finished"


class Kind(Enum):
    """Of the records that a leader writes. Each value is a file's name."""

    HOLDS = "{number}.json"
    PROGRESS = "{number}.progress"
    WANTED = "{number}.wanted"
    YIELDING = "{number}.yielding"
    ENDED = "{number}.ended"
    LEADER = "{number}.leader-{job:08x}"
    RESUME = "{number}.resume"
    SECRET = "secret-{job:08x}-{number}"
    GAVE_UP = "gave-up-{job:08x}"
    TOLD = "told-{job:08x}-{number}"
    FINISHED = FINISHED

    def file(self, number: int | str, job: str = "") -> str:
        return self.value.format(number=number, job=zlib.crc32(job.encode()))

    def newest(self, names: Collection[str], job: str = "") -> int:
        suffix = self.file("", job)
        numbers = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)


class Tally(NamedTuple):
    """What a Job has spent of its budgets."""

    generations: int = 0
    crashes: int = 0  # since the last checkpoint
    silences: int = 0  # likewise
    kills: int = 0  # likewise, of pods that had ranks
    has_failed_at_start: bool = False  # the last generation, so the checkpoint that it was given may be at fault
    early_error: str = ""  # of the last generation, if it failed before its first step
    progress: Progress = Progress()


class Record(NamedTuple):
    """What each file holds. One whose writer was killed is empty."""

    job: str
    revision: str = ""
    writer: str = ""  # differs between two leaders of one Job
    time: float = 0.0
    grace: float = 0.0
    nodes: int = 0
    tally: Tally = Tally()
    pod: int = 0  # the leader's, and where it listens
    address: str = ""
    port: int = 0
    process: int = 0
    status: int = 0  # with which the Job has given up,
    cause: Cause = Cause()  # and why


class Lease(NamedTuple):
    """The files, as one Job sees them."""

    generation: int = 0
    holder: Record | None = None  # the newest record of that generation, or of an earlier one if it has none
    was_ours: bool = False  # the Job holds it, or once did
    has_ended: bool = False
    wanted_by: Record | None = None
    is_yielding: bool = False
    is_finished: bool = False
    term: int = 0  # the Job's newest
    creator: Record | None = None  # of N.json. On some volumes two can create it, and the later one stays
    gave_up: Record | None = None
    has_holder_exited: bool = False  # known only on one machine


def read_lease(names: Collection[str], read: Callable[[str], Record | None], job: str) -> Lease:
    newest = Kind.HOLDS.newest(names)

    def record(number: int, *kinds: Kind) -> Record | None:
        files = (kind.file(number, job) for kind in kinds)
        return next(filter(None, (read(file) for file in files if file in names)), None)

    holders = filter(None, (record(n, Kind.ENDED, Kind.PROGRESS, Kind.HOLDS) for n in range(newest, 0, -1)))
    holder = next(holders, None)
    return Lease(
        generation=newest,
        holder=holder,
        was_ours=holder is not None and (holder.job == job or any(each.job == job for each in holders)),
        has_ended=not newest or Kind.ENDED.file(newest) in names,
        wanted_by=record(newest, Kind.WANTED),
        is_yielding=Kind.YIELDING.file(newest) in names,
        is_finished=FINISHED in names,
        creator=record(newest, Kind.HOLDS),
        gave_up=record(0, Kind.GAVE_UP),
        term=Kind.LEADER.newest(names, job),
    )


def is_finished(experiment: Path) -> bool:
    return FINISHED in names_in(experiment / GENERATIONS_DIR)


def own_generation() -> int:
    return int(contract.setting(contract.GENERATION))


def exit_if_superseded() -> None:
    """For a worker, before it writes: its launcher may be too frozen to stop it."""
    own = own_generation()
    if own and Kind.HOLDS.newest(names_in(Path(os.environ[contract.OUTPUT_DIR], GENERATIONS_DIR))) > own:
        print(f"generation {own} has been superseded, and writes nothing more", file=sys.stderr)
        raise SystemExit(contract.EXIT_STOPPED)
