"""Notices that the gang makes no progress, and finds the ranks that the others are waiting for."""

from __future__ import annotations

from dataclasses import dataclass

from torchgang_runtime.events import Cause, Reason, Straggler

from .protocol import Report, Trace
from .settings import Settings
from .wording import waits_for

STACKS_SECONDS = 5.0
MOST_STRAGGLERS = 4


@dataclass
class Watchdog:
    warned_at: float = 0.0
    stall: Cause = Cause()
    wanted: int = 0  # the round of stacks that the pods are asked for,
    answered: int = 0  # and the last that they have given
    asked_at: float = 0.0
    stragglers: tuple[Straggler, ...] = ()

    def ask_for_stacks(self, now: float) -> None:
        if self.answered == self.wanted:
            self.wanted, self.asked_at = self.wanted + 1, now

    def watch(self, settings: Settings, now: float, running: list[Report]) -> Cause | None:
        """A cause to stop the generation for."""
        # The least idle pod counts: in most scripts only rank 0 prints.
        idle = min((each.idle_seconds for each in running), default=0.0)
        if idle < settings.stall_seconds:
            self.stall = Cause()
        elif now - self.warned_at >= settings.stall_seconds and self.answered == self.wanted:
            self.warned_at, self.stall = now, Cause(Reason.STALLED, f"no worker has made progress for {idle:.0f} s")
            self.stragglers = ()
            self.ask_for_stacks(now)
        given = [each for each in running if each.stacks_round == self.wanted]
        if self.answered == self.wanted or (len(given) < len(running) and now - self.asked_at < STACKS_SECONDS):
            return None
        self.answered, self.stragglers = self.wanted, find_stragglers(given)
        if not (self.stall and settings.restart_on_stall):
            return None
        return Cause(Reason.STALLED, "; ".join(filter(None, [self.stall.message, waits_for(self.stragglers)])))


def find_stragglers(reports: list[Report]) -> tuple[Straggler, ...]:
    traces = {trace.rank: trace for report in reports for trace in report.traces}
    pods = {trace.rank: report.pod for report in reports for trace in report.traces}
    ranks = sorted(_awaited(list(traces.values())))[:MOST_STRAGGLERS]
    return tuple(Straggler(rank, pods[rank], traces[rank].frames) for rank in ranks)


def _awaited(traces: list[Trace]) -> set[int]:
    if any(trace.is_moving for trace in traces):
        return set()
    counts: dict[str, dict[int, int]] = {}
    for trace in traces:
        for group, entered in trace.collectives:
            counts.setdefault(group, {})[trace.rank] = entered
    behind, ahead = set[int](), set[int]()
    for by_rank in counts.values():
        least, most = min(by_rank.values()), max(by_rank.values())
        behind |= {rank for rank, entered in by_rank.items() if entered < most}
        ahead |= {rank for rank, entered in by_rank.items() if entered > least}
    # One that is behind in a group because it waits in another is not the cause.
    if behind:
        return behind - ahead or behind
    # The counts say nothing of a rank that holds the GIL, has not joined the group, or is awaited by a recv.
    mute = {trace.rank for trace in traces if not trace.has_answered}
    elsewhere = {trace.rank for trace in traces if not trace.is_communicating}
    return next((ranks for ranks in (mute, elsewhere) if 0 < len(ranks) < len(traces)), set())
