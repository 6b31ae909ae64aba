"""The coordinator's dealings with the volume: taking, watching and giving up the lease. As pure as the rest of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.lease import Kind, Lease, Record, Tally

from . import exits
from .exits import Ending
from .protocol import FENCE_MARGIN_SECONDS, Phase, Report
from .settings import Settings

WATCH_SECONDS = 1.0
# A holder that does not answer for so long is taken for dead. If it was only frozen, it finds the newer generation.
ANSWER_SECONDS = 4.0
SLOW_SECONDS = 5.0


class ReadLease(NamedTuple):
    pass


class WriteRecord(NamedTuple):
    kind: Kind
    number: int  # the generation or the term
    record: Record

    @property
    def name(self) -> str:
        return self.kind.file(self.number, self.record.job)


class LeaseRead(NamedTuple):
    now: float
    lease: Lease


class RecordWritten(NamedTuple):
    now: float
    is_new: bool


class VolumeFailed(NamedTuple):
    now: float
    message: str
    is_lasting: bool  # full or read-only


def leader_record(settings: Settings, port: int) -> Record:
    record = Record(settings.job, settings.revision, grace=settings.grace_seconds)
    return record._replace(pod=settings.pod, address=settings.address, port=port)


@dataclass
class Keeper:
    """One operation at a time is on its way to the volume, which may take any time over it."""

    settings: Settings
    writer: str
    port: int = 0
    term: int = 0
    generation: int = 0  # the last that this leader has held,
    nodes: int = 0  # and the most pods that it may have
    tally: Tally = Tally()  # that it began with
    holds: bool = False
    is_yielding: bool = False
    lease: Lease = Lease()
    read_at: float = -math.inf  # when the read of `lease` began
    writes: tuple[WriteRecord, ...] = ()
    busy_since: float | None = None
    is_writing: bool = False
    next_at: float = -math.inf
    failing_since: float | None = None
    error: str = ""
    asked: int = 0  # the generation that was asked for the lease,
    waited: float = 0.0  # and for how long it could have answered

    @property
    def is_done(self) -> bool:
        return not self.holds and not self.writes

    @property
    def problem(self) -> str:
        return f"the output volume fails: {self.error}" if self.error else "the output volume does not answer"

    @property
    def last_size(self) -> int:
        """Of this Job's last generation, or 0 before its first."""
        holder = self.lease.holder
        return holder.nodes if holder and holder.job == self.settings.job else 0

    @property
    def token(self) -> int:
        """For the flushes of snapshots, which outlive generations: the newest, unless that is another Job's."""
        holder = self.lease.holder
        is_ours = holder is not None and holder.job == self.settings.job
        return max(self.generation, self.lease.generation) if is_ours or self.generation >= self.lease.generation else 0

    def stuck_seconds(self, now: float) -> float:
        return now - min(each for each in (now, self.busy_since, self.failing_since) if each is not None)

    def obstacle(self, now: float) -> Cause:
        if self.error or self.stuck_seconds(now) > SLOW_SECONDS:
            return Cause(Reason.VOLUME, self.problem)
        if self.asked > self.generation:
            return Cause(Reason.HANDOVER, f"generation {self.asked} has not ended: asking it to save and stop")
        return Cause()

    def inherited_tally(self) -> Tally:
        """A new Job has new budgets."""
        holder = self.lease.holder
        if holder is None:
            return Tally()
        return holder.tally if holder.job == self.settings.job else Tally(progress=holder.tally.progress)

    def has_read_since(self, then: float) -> bool:
        """If not, the next operation is a read."""
        if self.read_at < then and not self.error:
            self.next_at = -math.inf
        return self.read_at >= then and not self.writes

    def ask_predecessor(self) -> None:
        """A leader that this one replaces is asked at once. Another Job trains on until all our pods are here."""
        if self.last_size and self._is_held_by_another():
            self._ask()

    def acquire(self, ready: list[Report], nodes: int, parted_for: float, tally: Tally) -> None:
        """Begin a generation of `nodes` pods, unless the last one may still be writing.

        `parted_for` is the longest that one of its pods has been without its leader.
        """
        if self._is_held_by_another() and not self._is_surely_over(ready, parted_for):
            self._ask()
            return
        # The pods may know of later ones than the volume, if someone has removed the directory.
        newest = max(self.lease.generation, self.generation, *(each.generation for each in ready))
        # A leader that was killed has not counted that. One whose node was lost has left others that heard no more.
        members = [each for each in ready if each.generation == self.lease.generation]
        has_ended = all(each.saw_leader_end for each in members)
        was_killed = bool(self.last_size) and self._is_held_by_another() and has_ended
        self.nodes, self.tally = (
            nodes,
            tally._replace(generations=tally.generations + 1, kills=tally.kills + was_killed),
        )
        self.write(Kind.HOLDS, newest + 1, self.tally)

    def note_progress(self, tally: Tally) -> None:
        self.write(Kind.PROGRESS, self.generation, tally)

    def release(self, tally: Tally) -> None:
        if self.holds:
            self.holds = False
            self.write(Kind.ENDED, self.generation, tally)

    def note_ending(self, ending: Ending) -> None:
        """Without a uid, another Job of this revision could not be told from this one."""
        has_given_up = ending.status in (contract.EXIT_GAVE_UP, contract.EXIT_WRONG_SETTINGS)
        if has_given_up and self.settings.job != self.settings.revision and not self.lease.gave_up:
            record = Record(self.settings.job, self.settings.revision, status=ending.status, cause=ending.cause)
            self.writes += (WriteRecord(Kind.GAVE_UP, 0, record),)

    def write(self, kind: Kind, number: int = 0, tally: Tally = Tally()) -> None:
        record = leader_record(self.settings, self.port)._replace(writer=self.writer, nodes=self.nodes, tally=tally)
        self.writes += (WriteRecord(kind, number, record),)

    def next_operation(self, now: float) -> list[ReadLease | WriteRecord]:
        if self.busy_since is not None or (now < self.next_at and (self.error or not self.writes)):
            return []
        self.busy_since, self.is_writing = now, bool(self.writes)
        return [self.writes[0] if self.writes else ReadLease()]

    def hear(self, event: LeaseRead | RecordWritten | VolumeFailed, *, has_following: bool) -> Ending | None:
        """How to end, if someone else wants the lease or has taken it, or the experiment has finished."""
        assert self.busy_since is not None
        began, self.busy_since = self.busy_since, None
        if isinstance(event, VolumeFailed):
            return self._fail(event)
        self.failing_since, self.error = None, ""
        if isinstance(event, RecordWritten):
            return self._written(event.is_new)
        # While the volume stalls for us, it may do so for the holder too. That time is not held against it.
        self.waited += min(began - self.read_at, WATCH_SECONDS)
        self.lease, self.read_at, self.next_at = event.lease, began, event.now + WATCH_SECONDS
        return self._heed(event.lease) or self._meet_rival(has_following=has_following)

    def _written(self, is_new: bool) -> Ending | None:
        (kind, number, _), self.writes = self.writes[0], self.writes[1:]
        if kind is Kind.HOLDS and is_new:
            self.generation, self.holds = number, True
        elif kind is Kind.HOLDS:
            self.read_at = -math.inf
        elif kind is Kind.LEADER and is_new:
            self.term = number
        elif kind is Kind.WANTED:
            self.waited = -WATCH_SECONDS  # the next read covers time before the question
        elif kind is Kind.FINISHED:
            self.is_yielding = False
            return exits.FINISHED
        return None

    def _fail(self, event: VolumeFailed) -> Ending | None:
        self.failing_since = event.now if self.failing_since is None else self.failing_since
        self.error, self.next_at = event.message, event.now + WATCH_SECONDS
        kind = self.writes[0].kind if self.is_writing else None
        # These must not keep the lease from being watched. The next generation can do without them.
        if kind in (Kind.PROGRESS, Kind.YIELDING, Kind.LEADER) or (
            kind in (Kind.ENDED, Kind.GAVE_UP) and event.is_lasting
        ):
            self.writes = self.writes[1:]
        elif kind is not None and event.is_lasting:
            self.writes, self.is_yielding = (), False
            return Ending(contract.EXIT_WRONG_SETTINGS, Cause(Reason.VOLUME, event.message))
        return None

    def _heed(self, lease: Lease) -> Ending | None:
        holder = lease.holder
        if lease.is_finished:
            self.is_yielding = False
            return exits.ALREADY_FINISHED
        if lease.gave_up:
            return Ending(lease.gave_up.status, lease.gave_up.cause)
        creator = lease.creator
        if self.holds and lease.generation == self.generation and creator and creator.writer != self.writer:
            # The generation is the other's, and so is the record of its end.
            self.holds = self.is_yielding = False
            return self._superseded_by(creator)
        if holder and holder.writer != self.writer and lease.generation > self.generation:
            if self.generation or (lease.was_ours and holder.job != self.settings.job):
                self.is_yielding = False
                return self._superseded_by(holder)
        elif self.holds and lease.generation == self.generation and lease.wanted_by and not self.is_yielding:
            self.is_yielding = True
            self.write(Kind.YIELDING, self.generation)
            return self._superseded_by(lease.wanted_by)
        return None

    def _meet_rival(self, *, has_following: bool) -> Ending | None:
        """A pod that cannot reach this leader has elected itself. A still newer term tells it that this one lives."""
        if self.lease.term <= self.term:
            return None
        if not has_following or self._is_held_by_another():
            self.is_yielding = False
            return exits.DEPOSED
        self.write(Kind.LEADER, self.lease.term + 1)
        return None

    def _is_held_by_another(self) -> bool:
        return not self.lease.has_ended and self.lease.generation > self.generation

    def _ask(self) -> None:
        if self.asked == self.lease.generation:
            return
        self.asked, self.waited = self.lease.generation, -WATCH_SECONDS
        # Among the leaders of one elastic Job, the newer term is the question.
        if not (self.term and self.last_size):
            self.waited = -math.inf
            self.write(Kind.WANTED, self.asked)

    def _is_surely_over(self, ready: list[Report], parted_for: float) -> bool:
        settings, lease, holder = self.settings, self.lease, self.lease.holder or Record("")
        members = [each for each in ready if self.last_size and each.generation == lease.generation]
        idle = [each for each in members if each.phase is Phase.IDLE]
        followers = [each for each in idle if each.pod != holder.pod]
        if idle and len(idle) == holder.nodes:
            return True
        if followers and len(followers) == holder.nodes - 1 and all(each.saw_leader_end for each in followers):
            return True
        is_fenced = settings.elects_leader and parted_for > settings.silence_seconds + FENCE_MARGIN_SECONDS
        # A minority lets the leader answer first, or it could take the run from the many.
        if is_fenced and 2 * len(idle) >= holder.nodes:
            return True
        # If its leader has died, its other pods train on until they notice. If it is frozen, its own may wake up.
        all_are_here = bool(members) and sum(each.pod != holder.pod for each in members) == holder.nodes - 1
        has_orphans = not (all_are_here or is_fenced or lease.has_holder_exited)
        patience = ANSWER_SECONDS + (settings.silence_seconds if has_orphans else 0)
        return self.asked == lease.generation and self.waited > patience + (holder.grace if lease.is_yielding else 0)

    def _superseded_by(self, record: Record) -> Ending:
        if record.job == self.settings.job:
            return exits.DEPOSED if self.term else exits.REPLACED
        return exits.gave_up(
            Reason.SUPERSEDED,
            f"{record.revision or 'another revision'} has taken over this experiment, and goes on from its "
            "checkpoint. This Job can be deleted.",
        )
