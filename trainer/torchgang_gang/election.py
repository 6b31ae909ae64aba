"""How an agent finds its leader. As pure as the rest of its decisions.

In a run of fixed size that is pod 0. In an elastic run it is the pod that has created the newest term's file on the
volume, and a pod that cannot reach that one stands for the next term. The election need not be right to be safe: only
the lease lets workers start.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from torchgang_runtime.lease import Record

from .protocol import Report
from .settings import LEADER, Settings

WRITING_SECONDS = 2.0  # a term's file that stays empty for longer has lost its writer
HEAD_START_SECONDS = 1.0  # of the warm pods, since the leader always takes part


class ReadTerm(NamedTuple):
    pass


class Stand(NamedTuple):
    term: int


class Dial(NamedTuple):
    address: str
    port: int


class TermRead(NamedTuple):
    now: float
    term: int
    leader: Record | None


class Stood(NamedTuple):
    now: float
    term: int
    port: int  # where this pod now leads; 0 if another was first


class NoAnswer(NamedTuple):
    """The leader, or the volume."""

    now: float


class Deposed(NamedTuple):
    now: float


@dataclass
class Election:
    pod: int = LEADER  # the leader, as far as this pod knows
    term: int = 0
    failed_term: int = 0
    own_port: int = 0  # while this pod leads
    search_at: float | None = -math.inf  # None while it waits for an answer, or is connected
    searching_since: float | None = None
    term_seen_at: float = 0.0
    stands_at: float = -math.inf

    def search(self, settings: Settings, now: float) -> list[Dial | ReadTerm]:
        if self.search_at is None or now < self.search_at:
            return []
        self.search_at = None
        self.searching_since = now if self.searching_since is None else self.searching_since
        if not settings.elects_leader:
            return [Dial("127.0.0.1" if settings.pod == LEADER else settings.leader_host, settings.port)]
        return [Dial(settings.address, self.own_port) if self.own_port else ReadTerm()]

    def follow(self, term: int) -> None:
        self.term, self.searching_since = term, None
        self.stands_at = self.stands_at if self.own_port else -math.inf

    def lose_leader(self, settings: Settings, now: float) -> None:
        # At once, unless whatever listens there has hung up on us without a word.
        is_quick = settings.elects_leader and self.searching_since is None
        self.failed_term, self.search_at = self.term, now if is_quick else now + _pause(settings)

    def hear(
        self, settings: Settings, event: TermRead | Stood | NoAnswer | Deposed, report: Report
    ) -> list[Dial | Stand]:
        if isinstance(event, TermRead):
            return self._choose(settings, event, report)
        if isinstance(event, Stood):
            self.search_at = event.now
            if event.port:
                self.pod, self.term, self.own_port = settings.pod, event.term, event.port
        elif isinstance(event, NoAnswer):
            self.search_at = event.now + (0 if self.term > self.failed_term else _pause(settings))
            self.failed_term = self.term
        else:
            # Or a pod that is cut off would stand again and again.
            self.own_port, self.stands_at = 0, event.now + settings.silence_seconds
        return []

    def _choose(self, settings: Settings, event: TermRead, report: Report) -> list[Dial | Stand]:
        now, term, leader = event
        if term != self.term:
            # Lower, if someone has removed the directory.
            self.term, self.term_seen_at, self.failed_term = term, now, min(self.failed_term, term - 1)
        is_untried = term > max(self.failed_term, 0) and bool(leader or now - self.term_seen_at < WRITING_SECONDS)
        has_waited = now - (self.searching_since or now) >= HEAD_START_SECONDS
        may_stand = now >= self.stands_at and not report.is_leaving and (report.is_warm or has_waited or not term)
        if may_stand and not is_untried:
            return [Stand(term + 1)]
        if leader is None:
            self.search_at = now + (0.01 if is_untried else _pause(settings))
            return []
        self.pod = leader.pod
        return [Dial(leader.address, leader.port)]


def _pause(settings: Settings) -> float:
    """Each try is several DNS queries or a look at the volume, from every pod."""
    return 0.2 if settings.nodes <= 64 else 1.0
