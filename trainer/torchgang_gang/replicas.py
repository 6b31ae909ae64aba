"""The leader's decisions about snapshots: which pod copies, flushes or drops which, and which one new ranks start from.

They follow from what the pods say they hold, so a new leader comes to the same ones.
"""

from __future__ import annotations

import bisect
import collections
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torchgang_runtime.snapshots import Share, Snapshot

from .protocol import Copy, Orders, Report
from .settings import Settings

HOLDERS = 2  # of each share
# Between two flushes the volume rests for three times what one takes, within these bounds: others need it too.
LEAST_REST_SECONDS, MOST_REST_SECONDS = 30.0, 300.0


class Situation(NamedTuple):
    now: float
    reports: Mapping[int, Report]  # by pod
    ranked: Collection[int]  # the pods that have ranks, or will
    generation: int  # while its ranks may run
    started_from: tuple[str, ...]
    token: int  # 0 once another Job has the lease
    is_ending: bool  # so no pod stays


class Replication(NamedTuple):
    flushed_at: float
    flush_began_at: float | None = None
    flush_seconds: float | None = None  # what the last one took
    orders: Mapping[int, Orders] = {}  # by pod
    start_from: tuple[str, ...] = ()
    newest: Snapshot = Snapshot()  # seen in this generation. Its directory's steps are the ones to show
    saved: Mapping[str, int] = {}  # by directory
    owed: Mapping[str, Snapshot] = {}  # by directory: the generation's newest, until it is on the volume
    lost: tuple[Snapshot, ...] = ()  # those of them that are not whole
    is_at_hand: bool = True  # the pods that will have ranks can have the newest state
    is_handing_over: bool = False  # that would be lost with the pods that are leaving
    lack_caches: tuple[int, ...] = ()


@dataclass
class _Whereabouts:
    snapshot: Snapshot
    holders: dict[int, list[int]] = field(default_factory=dict)  # by share
    flushers: dict[int, int] = field(default_factory=dict)
    is_committed: bool = False

    def is_among(self, pods: Collection[int], times: int = 1) -> bool:
        counts = (sum(pod in pods for pod in self.holders.get(number, ())) for number in range(self.snapshot.shares))
        return all(count >= times for count in counts)


def plan(before: Replication, settings: Settings, situation: Situation) -> Replication:
    return _Planner(before, settings, situation).run()


class _Planner:
    def __init__(self, before: Replication, settings: Settings, situation: Situation) -> None:
        self._settings, self._situation = settings, situation
        self._plan = Replication(*before[:3], newest=before.newest, saved=before.saved, owed=before.owed)
        self._pods = {pod: each for pod, each in sorted(situation.reports.items()) if each.holdings.port}
        self._staying = {pod for pod, each in self._pods.items() if not (each.is_leaving or situation.is_ending)}
        self._ranked = self._staying & set(situation.ranked)
        self._copies: dict[int, list[Copy]] = collections.defaultdict(list)
        self._flushes: dict[int, list[str]] = collections.defaultdict(list)
        self._drops: set[str] = set()
        self._latest: list[str] = []
        self._in_memory: dict[str, int] = {}
        self._rings: dict[bool, tuple[list[tuple[str, int]], int]] = {}

    def run(self) -> Replication:
        directories = self._find()
        for found in directories.values():
            self._plan_directory(found)
        whole = {each.snapshot for found in directories.values() for each in found if each.is_among(self._pods)}
        self._note(lost=tuple(each for each in self._plan.owed.values() if each not in whole))
        if not any(self._flushes.values()):
            self._note(flush_began_at=None)
        if not self._situation.token or any(each.holdings.has_given_up for each in self._pods.values()):
            self._note(is_handing_over=False, is_at_hand=True)
        self._share_caches()
        return self._plan._replace(orders={pod: self._orders_for(each) for pod, each in self._pods.items()})

    def _find(self) -> dict[str, list[_Whereabouts]]:
        """By directory, and the oldest first."""
        found: dict[Snapshot, _Whereabouts] = {}
        for pod, report in sorted(self._pods.items(), key=lambda each: each[0] in self._staying):
            for held in report.holdings.held:
                each = found.setdefault(held.snapshot, _Whereabouts(held.snapshot))
                each.is_committed |= held.is_committed
                each.flushers |= dict.fromkeys(held.flushing, pod)
                for number in held.shares:
                    each.holders.setdefault(number, []).append(pod)
        directories: dict[str, list[_Whereabouts]] = {}
        for snapshot in sorted(found):
            directories.setdefault(snapshot.directory, []).append(found[snapshot])
        return directories

    def _plan_directory(self, found: list[_Whereabouts]) -> None:
        if not (found := self._without_abandoned(found)):
            return
        generation, token = self._situation.generation, self._situation.token
        whole = [each for each in found if each.is_among(self._pods)]
        times = min(HOLDERS, len(self._staying))
        safe = [each for each in whole if each.is_committed or each.is_among(self._staying, times)]
        stored = max((each.snapshot for each in found if each.is_committed), default=Snapshot())
        self._note_stored(found[-1].snapshot, stored)
        if not whole:
            # Perhaps only because the other pods have yet to reach this leader.
            self._flush([each for each in found if each.flushers and each.snapshot > stored][-1:])
            return
        newest, floor = whole[-1], safe[-1].snapshot if safe else Snapshot()
        # The oldest that is not safe, or ranks that are faster than the network would leave none time to get so.
        copied = next((each for each in whole if each.snapshot > floor), newest) if generation else newest
        is_stopping = any(self._pods[pod].is_leaving for pods in found[-1].holders.values() for pod in pods)
        self._copy(found[-1] if is_stopping and generation else copied)
        flushed = self._choose_flush([each for each in whole if each.snapshot > stored], newest)
        self._flush(flushed)
        asked = [each for each in whole if each.snapshot > stored and each.snapshot.urgency > 0][-1:]
        kept = {floor, *(each.snapshot for each in (copied, *flushed, *asked))}
        self._drops |= {e.snapshot.name for e in found if e.snapshot < newest.snapshot and e.snapshot not in kept}

        latest = floor if generation and safe else newest.snapshot
        self._latest += [latest.name] if latest > stored and token else []
        self._in_memory[newest.snapshot.directory] = floor.step if self._staying else newest.snapshot.step
        self._note(
            start_from=(*self._plan.start_from, *[e.snapshot.name for e in whole if e.is_among(self._ranked)][-1:])
        )
        if newest.snapshot > stored and not newest.is_among(self._ranked):
            self._note(is_at_hand=False)
        if newest.snapshot > stored and not newest.is_among(self._staying):
            self._note(is_handing_over=True)

    def _without_abandoned(self, found: list[_Whereabouts]) -> list[_Whereabouts]:
        """What is newer than the snapshot that the ranks have started from, and not theirs, will never be built on."""
        situation = self._situation
        start = max((e.snapshot for e in found if e.snapshot.name in situation.started_from), default=Snapshot())
        # Once the ranks' own have taken its place, those that are left are being flushed.
        abandoned = {
            each.snapshot.name
            for each in found
            if each.snapshot > start and each.snapshot.generation < situation.generation
            if not (each.flushers and situation.started_from and not start.name)
        }
        self._drops |= abandoned
        return [each for each in found if each.snapshot.name not in abandoned]

    def _note_stored(self, newest: Snapshot, stored: Snapshot) -> None:
        plan, now = self._plan, self._situation.now
        owed = dict(plan.owed)
        if newest.generation == self._situation.generation or (
            self._situation.generation and newest.name in self._situation.started_from
        ):
            owed[newest.directory] = max(newest, owed.get(newest.directory, newest))
        if stored >= owed.get(newest.directory, stored):
            owed.pop(newest.directory, None)
        before = plan.saved.get(newest.directory, 0)
        self._note(
            owed=owed, saved={**plan.saved, newest.directory: stored.step or before}, newest=max(newest, plan.newest)
        )
        if stored.step > before and plan.flush_began_at is not None:
            self._note(flushed_at=now, flush_began_at=None, flush_seconds=now - plan.flush_began_at)

    def _choose_flush(self, unsaved: list[_Whereabouts], newest: _Whereabouts) -> list[_Whereabouts]:
        plan, situation = self._plan, self._situation
        if not unsaved or (newest.snapshot.urgency < 0 and situation.generation):
            return []
        # One that is under way gives way only to one that will end in time.
        is_quick = plan.flush_seconds is not None and plan.flush_seconds < 0.8 * self._settings.save_seconds
        begun = [each for each in unsaved if each.flushers]
        if begun and not (is_quick and not self._staying and not situation.generation):
            return begun[-1:]
        rest = self._settings.flush_seconds
        if rest is None:
            rest = min(max(LEAST_REST_SECONDS, 3 * (plan.flush_seconds or 0)), MOST_REST_SECONDS)
        if newest.snapshot.generation != situation.generation:
            return [newest]
        is_due = situation.now - plan.flushed_at >= rest
        return [each for each in unsaved if each.snapshot.urgency > 0][-1:] or [newest] * is_due

    def _flush(self, chosen: list[_Whereabouts]) -> None:
        for each in chosen if self._situation.token else ():
            for number, holders in sorted(each.holders.items()):
                least_busy = min(holders, key=lambda pod: (pod not in self._staying, len(self._flushes[pod])))
                self._flushes[each.flushers.get(number, least_busy)].append(Share(each.snapshot, number).key)
            if self._plan.flush_began_at is None:
                self._note(flush_began_at=self._situation.now)

    def _copy(self, found: _Whereabouts) -> None:
        """First what the next ranks lack, since they wait for that, and then what only one pod has."""
        lacking = [number for number, holders in found.holders.items() if self._ranked.isdisjoint(holders)]
        pool = self._ranked if (lacking and self._ranked) or len(self._ranked) >= HOLDERS else self._staying
        for number in lacking or found.holders:
            holders = found.holders[number]
            if len(self._staying.intersection(holders)) < HOLDERS or lacking:
                self._order(Share(found.snapshot, number).key, holders[-1], self._partner(holders, pool))

    def _partner(self, holders: list[int], pool: set[int]) -> int | None:
        """So far on in a ring of the pods that it is on another machine, and no other pod's partner."""
        if (key := pool is self._ranked) not in self._rings:
            ring = sorted((self._pods[pod].holdings.node, pod) for pod in pool)
            most = max(collections.Counter(node for node, _ in ring).values(), default=0)
            self._rings[key] = ring, min(most, len(ring) // 2)
        ring, stride = self._rings[key]
        first = bisect.bisect_left(ring, (self._pods[holders[-1]].holdings.node, holders[-1])) + stride
        pods = (ring[(first + further) % len(ring)][1] for further in range(len(ring)))
        return next((pod for pod in pods if pod not in holders), None)

    def _share_caches(self) -> None:
        donors = [each for each in self._pods.values() if each.generation and each.pod in self._staying]
        if donor := max(donors, key=lambda each: each.holdings.caches, default=None):
            cold = (each for each in self._pods.values() if not each.generation and each.pod in self._staying)
            self._note(lack_caches=tuple(each.pod for each in cold if each.holdings.caches < donor.holdings.caches))
            for pod in self._plan.lack_caches:
                self._order("", donor.pod, pod)

    def _order(self, key: str, source: int, target: int | None) -> None:
        if target is not None:
            # The leader's agent may reach it by loopback, which is of no use to the others.
            is_leader, report = target == self._settings.pod, self._pods[target]
            address = self._pods[source].leader_address if is_leader else report.endpoint.address
            self._copies[source].append(Copy(key, address, report.holdings.port))

    def _orders_for(self, report: Report) -> Orders:
        plan, own = self._plan, [each.snapshot.name for each in report.holdings.held]
        # While any rank runs, what this pod holds may yet become part of a whole snapshot.
        is_needed = plan.is_handing_over or bool(own and self._situation.generation)
        return Orders(
            is_given=True,
            copies=tuple(self._copies[report.pod]),
            flushes=tuple(self._flushes[report.pod]),
            token=self._situation.token,
            drops=tuple(name for name in own if name in self._drops),
            latest=tuple(self._latest),
            may_leave=report.is_leaving and not report.is_busy and not is_needed,
            saved=plan.saved.get(plan.newest.directory, 0),
            in_memory=self._in_memory.get(plan.newest.directory, 0),
        )

    def _note(self, **fields: object) -> None:
        self._plan = self._plan._replace(**fields)  # type: ignore[arg-type]
