"""Which pods take part in a generation, with which ranks, and when a smaller one makes way for a larger."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import NamedTuple

from torchgang_runtime.events import Membership
from torchgang_runtime.progress import Progress

from .keeper import ANSWER_SECONDS
from .protocol import Assignment, Report
from .settings import Settings

REGROUP_SECONDS = 1.0  # for the pods to find a new leader
TOGETHER_SECONDS = 3.0  # pods that arrive within this cause one pause
FRESH_SECONDS = 5.0  # for so long after a checkpoint, a stop loses little
CACHES_SECONDS = 20.0  # for a new pod to get the others' compiled kernels
MOST_MISSING = 16


def for_ranks(settings: Settings, ranks: int) -> Settings:
    """Of a run whose state fits only that many: the pods beyond them are spares."""
    pods, rest = divmod(ranks, settings.processes or 1)
    fits = not rest and settings.min_nodes <= pods <= settings.full_size
    return settings._replace(min_nodes=pods, spares=settings.nodes - pods) if fits else settings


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


def assign(settings: Settings, chosen: list[Report], shared: Assignment) -> list[tuple[Report, Assignment]]:
    """In the order of their ranks."""
    reports = _in_order(chosen)
    # The leader's agent may reach it by loopback, which is of no use to the others.
    leader = next((each for each in reports if each.pod != settings.pod), reports[0]).leader_address
    endpoints = tuple(
        each.endpoint._replace(address=leader) if each.pod == settings.pod else each.endpoint for each in reports
    )
    shared = shared._replace(
        nodes=len(endpoints),
        world_size=sum(each.processes for each in endpoints),
        master_address=endpoints[0].address,
        master_port=endpoints[0].store_port,
        peers=endpoints if settings.framework != "pytorch" else (),
        forks=all(each.forks for each in endpoints),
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
    lack_caches: bool = False
    began_at: float = 0.0
    first_step: tuple[float, int] | None = None  # when the generation was first seen to have taken one, and which

    def noting(self, now: float, waiting: list[Report], lack_caches: Collection[int]) -> Growth:
        warm = tuple(each.pod for each in waiting if each.is_warm)
        cold, noted = len(waiting) - len(warm), self._replace(lack_caches=any(pod in lack_caches for pod in warm))
        return noted if (warm, cold) == (self.warm, self.cold) else noted._replace(warm=warm, cold=cold, changed_at=now)

    def timing(self, now: float, progress: Progress) -> Growth:
        if self.first_step and progress.step >= self.first_step[1]:
            return self
        return self._replace(first_step=(now, progress.step) if progress.step > progress.resumed else None)

    def is_due(self, settings: Settings, now: float, running: list[Report]) -> bool:
        size = min(len(running) + len(self.warm), settings.full_size)
        if size < settings.full_size and (not self.warm or self.cold or now - self.changed_at < TOGETHER_SECONDS):
            return False
        if self.lack_caches and now - self.changed_at < CACHES_SECONDS:
            return False
        if progress := next(filter(None, (each.progress for each in running)), None):
            # What follows the last step may not be saved on a signal.
            return progress.is_training and not progress.needs_ranks and self._pays(now, progress, len(running) / size)
        # Such a script goes back to its last checkpoint, or to its beginning.
        return bool(self.checkpoints) and now - self.saved_at < FRESH_SECONDS

    def _pays(self, now: float, progress: Progress, share: float) -> bool:
        """The pause is taken to be as long as this generation's start, and the speed to grow with the pods."""
        if not self.first_step or progress.step <= self.first_step[1]:
            return False
        stepped_at, step = self.first_step
        left = (progress.total - progress.step + progress.later) * (now - stepped_at) / (progress.step - step)
        return not progress.total or progress.later < 0 or left * (1 - share) > stepped_at - self.began_at
