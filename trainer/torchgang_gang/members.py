"""Which pods take part in a generation, with which ranks, and when a smaller one makes way for a larger."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import NamedTuple

from torchgang_runtime.events import Membership

from .keeper import ANSWER_SECONDS
from .protocol import Assignment, Report
from .settings import Settings

REGROUP_SECONDS = 1.0  # for the pods to find a new leader
TOGETHER_SECONDS = 3.0  # pods that arrive within this cause one pause
FRESH_SECONDS = 5.0  # for so long after a checkpoint, a stop loses little
MOST_MISSING = 16


def patience(settings: Settings, there: list[Report], last_size: int, *, has_led: bool) -> float:
    """How long a gang that has its minimum waits for more."""
    staying = [each for each in there if not each.is_leaving]
    if len(staying) >= settings.full_size:
        return 0.0
    if not last_size or not any(each.generation for each in there):
        return settings.gather_seconds
    if 2 * len(staying) < last_size:
        return ANSWER_SECONDS  # the others may be cut off from us, and not lost
    # All but the last leader are expected.
    return REGROUP_SECONDS if not has_led and len(there) < max(each.company for each in there) - 1 else 0.0


def choose(settings: Settings, ready: list[Report]) -> list[Report]:
    """The most wanted first. The leader always takes part, so that its end is the end of its workers too."""
    ranked = sorted(ready, key=lambda each: (each.pod != settings.pod, -each.generation, not each.is_warm, each.pod))
    warm = [each for each in ranked if each.is_warm or each.pod == settings.pod]
    # One that still imports would hold up all the others. It is taken in later, unless they must wait anyway.
    can_go_on = len(warm) >= settings.min_nodes and all(each.is_warm for each in warm) and ranked[0].generation
    return (warm if can_go_on else ranked)[: settings.full_size]


def assign(settings: Settings, chosen: list[Report], *, has_failed_at_start: bool) -> list[tuple[Report, Assignment]]:
    """In the order of their ranks."""
    reports = _in_order(chosen)
    # The leader's agent may reach it by loopback, which is of no use to the others.
    leader = next((each for each in reports if each.pod != settings.pod), reports[0]).leader_address
    endpoints = tuple(
        each.endpoint._replace(address=leader) if each.pod == settings.pod else each.endpoint for each in reports
    )
    shared = Assignment(
        nodes=len(endpoints),
        world_size=sum(each.processes for each in endpoints),
        master_address=endpoints[0].address,
        master_port=endpoints[0].store_port,
        peers=endpoints if settings.framework != "pytorch" else (),
        forks=all(each.forks for each in endpoints),
        has_failed_at_start=has_failed_at_start,
    )
    first_ranks = itertools.accumulate((each.processes for each in endpoints), initial=0)
    return [
        (report, shared._replace(node_rank=node_rank, first_rank=first_rank))
        for node_rank, (report, first_rank) in enumerate(zip(reports, first_ranks))
    ]


def _in_order(chosen: list[Report]) -> list[Report]:
    """Those of the last generation keep their ranks where they can, and the others fill the gaps."""
    last = max(each.generation for each in chosen)
    kept = {each.node_rank: each for each in chosen if last and each.generation == last}
    placed = {each.pod for rank, each in kept.items() if rank < len(chosen)}
    others = iter(sorted((each for each in chosen if each.pod not in placed), key=lambda each: each.pod))
    return [kept.get(rank) or next(others) for rank in range(len(chosen))]


def describe(settings: Settings, there: Collection[int], ranked: list[int]) -> Membership:
    missing = (pod for pod in range(settings.nodes) if pod not in there)
    return Membership(
        nodes=len(ranked),
        wanted=settings.full_size,
        least=settings.min_nodes,
        standby=len(set(there) - set(ranked)),
        missing=tuple(itertools.islice(missing, MOST_MISSING)),
        head=ranked[0] if ranked else settings.pod,
    )


class Growth(NamedTuple):
    """The pods that wait beside a generation that is below its full size."""

    warm: tuple[int, ...] = ()
    cold: int = 0
    changed_at: float = 0.0
    checkpoints: int = 0  # that a script has saved by itself, in this generation
    saved_at: float = 0.0

    def noting(self, now: float, waiting: list[Report]) -> Growth:
        warm = tuple(each.pod for each in waiting if each.is_warm)
        cold = len(waiting) - len(warm)
        return self if (warm, cold) == (self.warm, self.cold) else self._replace(warm=warm, cold=cold, changed_at=now)

    def is_due(self, settings: Settings, now: float, running: list[Report]) -> bool:
        fills_the_gang = len(running) + len(self.warm) >= settings.full_size
        if not fills_the_gang and (not self.warm or self.cold or now - self.changed_at < TOGETHER_SECONDS):
            return False
        if progress := next(filter(None, (each.progress for each in running)), None):
            # What follows the last step may not be saved on a signal.
            return progress.is_training
        # Such a script goes back to its last checkpoint, or to its beginning.
        return bool(self.checkpoints) and now - self.saved_at < FRESH_SECONDS
