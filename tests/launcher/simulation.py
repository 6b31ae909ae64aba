"""The real coordinator and agents, in a made-up cluster: its clock, network, volume, workers and Job controller."""

import collections
import itertools
import math
import random
from typing import NamedTuple

from launcher.settings import read_settings
from tests.launcher.simulated_store import SimulatedStore
from torchgang_gang import agent_state as agent
from torchgang_gang import coordinator
from torchgang_gang.budgets import MOST_KILLS
from torchgang_gang.election import Deposed, Dial, NoAnswer, ReadTerm, Stand, Stood, TermRead
from torchgang_gang.keeper import Keeper, LeaseRead, ReadLease, RecordWritten, VolumeFailed, leader_record
from torchgang_gang.protocol import Certainty, Endpoint, Failure, Tick
from torchgang_runtime.events import Reason
from torchgang_runtime.lease import FINISHED, Kind, read_lease
from torchgang_runtime.progress import Progress
from torchgang_runtime.snapshots import Share, Snapshot

TICK = 0.25
TRAINING_SECONDS = 6
MAX_RESTARTS = 2
SETTINGS = read_settings(
    {
        "PET_NNODES": "1",
        "PET_NODE_RANK": "0",
        "PET_NPROC_PER_NODE": "1",
        "PET_MASTER_ADDR": "leader",
        "TORCHGANG_RUN": "run",
        "TORCHGANG_REVISION": "run",
        "TORCHGANG_OUTPUT_ROOT": "/output",
        "TORCHGANG_GRACE_SECONDS": "8",
        "TORCHGANG_SILENCE_SECONDS": "4",
        "TORCHGANG_GATHER_SECONDS": "3",
        "TORCHGANG_MEET_SECONDS": "120",
        "TORCHGANG_STALL_SECONDS": "8",
        "TORCHGANG_STALL_ACTION": "restart",
        "TORCHGANG_MAX_RESTARTS": str(MAX_RESTARTS),
    },
    ["train"],
)
LOST = None  # in place of a message: the connection is closed


class Shape(NamedTuple):
    nodes: int
    least: int
    spares: int = 0
    has_own_code: bool = False


SHAPES = [
    *(Shape(1, 1), Shape(2, 2, has_own_code=True), Shape(3, 3)),
    *(Shape(2, 1), Shape(3, 1, has_own_code=True), Shape(3, 2), Shape(1, 1, 1), Shape(2, 2, 1), Shape(3, 2, 1, True)),
]


class Fault(NamedTuple):
    after: float  # seconds since the one before
    kind: str
    pod: int
    seconds: float


class Workers:
    """A script that exits 0 on SIGTERM, as many do."""

    def __init__(self, world, generation, assignment):
        self.generation, self.assignment = generation, assignment
        self.ends_at = world.now + TRAINING_SECONDS
        self.kill_at = self.peer_lost_at = math.inf
        self.gone_at = None  # set once they write no more
        self.is_signalled = self.hangs = self.has_results = False
        saved = max([world.saved, *(world.snapshots[name].step for name in world.committed)])
        resumed = max([saved, *(world.snapshots[name].step for name in assignment.snapshots)])
        self.seen = agent.Observation(world.now, Progress(resumed, resumed + 1, saved, 1000, 1))
        self.told = None

    @property
    def has_succeeded(self):
        return self.seen.exited_0 and not self.is_signalled and self.has_results


class Pod:
    def __init__(self, world, job, index):
        self.world, self.job, self.index = world, job, index
        self.settings = settings = job.settings._replace(pod=index, address=f"pod{index}")
        self.agent = agent.begin(settings, Endpoint(), next(world.numbers), world.now)
        self.leader = self.link = self.workers = self.signal_at = self.operation = self.copy = self.search = None
        self.links, self.store = {}, SimulatedStore(self)
        self.has_retired = self.is_gone = False
        self.warm_at = world.now + world.chance.choice([0, 0, 2])
        if index == 0 and not settings.elects_leader:
            self.lead(0, 0)
        self.kill_at = math.inf
        self.deaf_until = self.mute_until = self.slow_to_die_for = 0

    def lead(self, port, term):
        keeper = Keeper(self.settings, str(next(self.world.numbers)), port, term)
        self.leader = coordinator.begin(keeper, self.world.now, self.agent.waiting_since)

    def stop_leading(self):
        for link in self.links.values():
            link.answer(LOST)
        self.leader, self.operation, self.links = None, None, {}

    def feed_agent(self, event):
        if self.agent.may_exit:
            return
        self.agent, effects = agent.step(self.agent, event)
        for effect in effects:
            if isinstance(effect, agent.Tell):
                self.link.send(self, effect.report)
            elif isinstance(effect, (Dial, ReadTerm, Stand)):
                assert self.search is None
                self.search = effect
            elif isinstance(effect, agent.HangUp):
                self.hang_up()
            elif isinstance(effect, agent.Start):
                self.workers = Workers(self.world, effect.generation, effect.assignment)
                self.world.generations[effect.generation].append(self.workers)
                self.world.check_start(effect.assignment)
            elif isinstance(effect, agent.Stop):
                self.signal_workers(self.world.chance.choice([0.5, 2, 100]), effect.deadline)
            elif isinstance(effect, agent.KeepResults):
                self.copy = effect
            elif isinstance(effect, agent.DropResults):
                self.copy = None

    def feed_leader(self, event):
        self.leader, effects = coordinator.step(self.leader, event)
        for effect in effects:
            if isinstance(effect, coordinator.Send):
                self.links[effect.connection].answer(effect.command)
            elif isinstance(effect, coordinator.Close):
                self.links.pop(effect.connection).answer(LOST)
            else:
                assert self.operation is None
                self.operation = effect

    def hang_up(self):
        if self.link:
            self.link.send(self, LOST)
        self.link = None

    def signal_workers(self, seconds_to_save, deadline):
        workers = self.workers
        if workers and workers.gone_at is None:
            if not workers.is_signalled:
                workers.is_signalled, workers.hangs, workers.ends_at = True, False, self.world.now + seconds_to_save
            workers.kill_at = min(workers.kill_at, deadline)  # a signal from outside puts off no SIGKILL
            self.run_workers()

    def end_workers(self, **seen):
        workers = self.workers
        if workers and workers.gone_at is None:
            workers.gone_at, workers.seen = self.world.now, workers.seen._replace(**seen)
            if workers.is_signalled or not workers.seen.exited_0:
                workers.gone_at += self.slow_to_die_for
                for other in self.world.generations[workers.generation]:
                    other.peer_lost_at = min(other.peer_lost_at, self.world.now + self.world.chance.choice([0, 1, 100]))

    def fail_workers(self, reason, what, certainty=Certainty.PRIMARY):
        self.end_workers(failure=Failure(reason, f"pod {self.index}", what, self.world.now, certainty))

    def run_workers(self):
        workers, now = self.workers, self.world.now
        if workers.gone_at is not None:
            return
        if now >= workers.kill_at:
            self.end_workers(were_killed=True)
        elif now >= workers.peer_lost_at and not workers.is_signalled:
            self.fail_workers(Reason.CRASHED, "Connection closed by peer", Certainty.SECONDARY)
        elif self.world.always_crashes and workers.assignment.node_rank == workers.assignment.nodes - 1:
            self.world.crash(self)
        elif now >= workers.ends_at and not workers.hangs and (workers.is_signalled or not self.is_cut_off):
            self.take_snapshot("last", urgency=1)
            self.end_workers(exited_0=True)
        elif not workers.hangs and now - workers.seen.active_at >= 3:
            workers.seen = workers.seen._replace(active_at=now)

        elif not workers.hangs and not workers.is_signalled and now % 2 == 0:
            self.take_snapshot(now, urgency=0)

    def take_snapshot(self, occasion, urgency):
        world, workers = self.world, self.workers
        if world.takes_snapshots:
            name, size = f"g{workers.generation}-{occasion}", workers.assignment.nodes
            taken_at = 10**6 if urgency else int(occasion)
            progress = workers.seen.progress
            step = max(progress.step, world.saved) + 1
            workers.seen = workers.seen._replace(progress=progress._replace(step=step))
            snapshot = Snapshot(workers.generation, taken_at, name, step, size, "", urgency)
            share = Share(world.snapshots.setdefault(name, snapshot), workers.assignment.node_rank)
            self.store.put(share)
            world.written.add(share.key)

    def look(self):
        if (holdings := self.store.tick(self.agent.orders)) != self.agent.report.holdings:
            self.feed_agent(agent.Looked(self.world.now, holdings))

    def tick(self):
        world, now = self.world, self.world.now
        if now >= self.kill_at:
            self.die(137)
            return
        if self.signal_at is not None and now >= self.signal_at:
            self.signal_at, self.kill_at = None, now + self.job.settings.grace_seconds
            self.feed_agent(agent.Signalled(now))
        if workers := self.workers:
            self.run_workers()
        if world.takes_snapshots:
            self.look()
        if workers:
            seen = workers.seen._replace(are_gone=workers.gone_at is not None and now >= workers.gone_at)
            if seen != workers.told:
                workers.told = seen
                self.feed_agent(agent.Observed(now, seen))
        if self.copy and world.has_volume and world.chance.random() < 0.5:
            (generation, self.workers.has_results), self.copy = self.copy, None
            self.feed_agent(agent.ResultsKept(now, generation, ""))
        if self.agent.report.is_warm != (now >= self.warm_at):
            self.feed_agent(agent.Warmed(now, now >= self.warm_at))
        while self.search is not None and not self.agent.may_exit and (answer := self.answer_search(self.search)):
            self.search = None
            self.feed_agent(answer)
        self.feed_agent(Tick(now))
        if self.agent.may_exit and not self.has_retired:
            self.has_retired = True
            self.hang_up()
            if self.leader:
                self.feed_leader(coordinator.Retire(now, min(self.kill_at, now + self.job.settings.grace_seconds) - 1))
        if self.leader:
            self.feed_leader(Tick(now))
            # Now and then the volume takes a tick over an operation.
            while self.operation is not None and now >= world.volume_stalls_until and world.chance.random() < 0.9:
                operation, self.operation = self.operation, None
                self.feed_leader(world.use_volume(self, operation))
            if self.leader.is_deposed:
                self.stop_leading()
                self.feed_agent(Deposed(now))
        if self.has_retired and (self.leader is None or self.leader.may_exit):
            self.die(self.agent.ending.status)

    def answer_search(self, search):
        """None while the volume stalls."""
        world, now, job = self.world, self.world.now, self.settings.job
        if isinstance(search, Dial):
            return self.dial(search.port)
        if not world.has_volume:
            return None if now < world.volume_stalls_until else NoAnswer(now)
        if isinstance(search, ReadTerm):
            term = Kind.LEADER.newest(world.files, job)
            found = TermRead(now, term, world.files.get(Kind.LEADER.file(term, job)))
            return agent.FoundFinished(now) if FINISHED in world.files else found
        if Kind.LEADER.file(search.term, job) in world.files:
            return Stood(now, search.term, 0)
        port = next(world.numbers)
        world.files[Kind.LEADER.file(search.term, job)] = leader_record(self.settings, port)
        self.lead(port, search.term)
        return Stood(now, search.term, port)

    def dial(self, port):
        if self.settings.elects_leader:
            leader = next((pod for pod in self.world.pods if pod.leader and pod.leader.keeper.port == port), None)
        else:
            # DNS has the newest pod 0, and that one reaches itself by loopback.
            leader = self if self.leader else self.job.pods.get(0)
        if leader and not leader.is_gone and (leader is self or not (self.is_cut_off or leader.is_cut_off)):
            self.link = Link(self, leader)
            return agent.Connected(self.world.now, f"pod{self.index}", "pod0")
        has_finished = self.world.has_volume and FINISHED in self.world.files
        return (agent.FoundFinished if has_finished else NoAnswer)(self.world.now)

    @property
    def is_cut_off(self):
        return self.world.now < max(self.deaf_until, self.mute_until)

    def die(self, status, *, with_its_node=False):
        self.is_gone = True
        self.end_workers(were_killed=True)
        if not with_its_node:
            self.hang_up()
            self.stop_leading()
        self.world.pods.remove(self)
        assert status != 0 or FINISHED in self.world.files, "a pod has exited 0 before the run has finished"
        self.job.note_exit(self, status)


class Link:
    """Messages keep their order, as in TCP. Unlike there, any may be lost or come twice."""

    def __init__(self, pod, leader):
        self.world, self.pod, self.leader, self.number = pod.world, pod, leader, next(pod.world.numbers)
        self.reports, self.commands = collections.deque(), collections.deque()
        leader.links[self.number] = self
        self.world.links.append(self)

    def send(self, pod, report):
        self._put(self.reports, report, pod, self.leader)

    def answer(self, command):
        self._put(self.commands, command, self.leader, self.pod)

    def _put(self, queue, message, sender, receiver):
        world, due, copies = self.world, self.world.now, 1
        if sender is not receiver:
            if (healed_at := max(sender.mute_until, receiver.deaf_until)) > world.now:
                due, copies = healed_at, world.chance.choice([0, 1])
            elif world.now < world.lossy_until:
                due, copies = due + world.chance.choice([0, 0, 1, 3]), world.chance.choice([0, 1, 1, 2])
        queue.extend([(due, message)] * copies)

    def deliver(self):
        now = self.world.now
        while self.reports and self.reports[0][0] <= now:
            report = self.reports.popleft()[1]
            if not self.leader.is_gone and self.number in self.leader.links:
                if report is LOST:
                    del self.leader.links[self.number]
                    self.leader.feed_leader(coordinator.Closed(now, self.number))
                else:
                    self.leader.feed_leader(coordinator.Heard(now, self.number, report))
        while self.commands and self.commands[0][0] <= now:
            command = self.commands.popleft()[1]
            if not self.pod.is_gone and self.pod.link is self:
                self.pod.feed_agent(agent.Disconnected(now) if command is LOST else agent.Commanded(now, command))


class Job:
    def __init__(self, world, name, shape):
        self.world, nodes = world, shape.nodes + shape.spares
        sizes = {"nodes": nodes, "min_nodes": shape.least, "spares": shape.spares}
        self.settings = SETTINGS._replace(**sizes, job=name, revision=name, gang=name, has_own_code=shape.has_own_code)
        self.pods, self.failure = {}, None
        self.due = {index: world.now + world.chance.choice([0, 0, 2]) for index in range(nodes)}

    def tick(self):
        for index, due in list(self.due.items()):
            if due <= self.world.now:
                del self.due[index]
                self.pods[index] = Pod(self.world, self, index)
                self.world.pods.append(self.pods[index])

    def replace(self, pod, seconds):
        if self.pods.get(pod.index) is pod and self.failure is None:
            del self.pods[pod.index]
            # The capacity may be gone for good, and the others must then finish alone.
            if len(self.pods) + len(self.due) < self.settings.min_nodes or self.world.chance.random() < 0.7:
                self.due[pod.index] = self.world.now + seconds

    def note_exit(self, pod, status):
        if status in (70, 78) and self.pods.get(pod.index) is pod and self.failure is None:
            self.failure, self.due = pod.agent.ending.cause, {}
            for other in self.pods.values():
                other.signal_at = self.world.now
        elif status == 0 and self.settings.elects_leader:
            self.due = {}  # one success completes such a Job
            for other in self.pods.values():
                other.signal_at = self.world.now
        elif status:
            self.replace(pod, self.world.chance.choice([0, 1, 3]))


class World:
    def __init__(self, shape, seed):
        self.now, self.chance, self.numbers = 0.0, random.Random(seed), itertools.count(1)
        self.pods, self.links, self.files = [], [], {}
        self.generations = collections.defaultdict(list)
        self.lossy_until = self.volume_stalls_until = self.volume_fails_until = 0
        self.saved, self.losses, self.always_crashes = 0, 0, False
        self.crashed = set()  # the generations that have really crashed or hung since the last checkpoint
        self.takes_snapshots, self.flush_chance = seed % 2, self.chance.choice([0.05, 0.5])
        self.snapshots, self.written, self.listings, self.committed = {}, set(), set(), set()
        self.jobs = [Job(self, "first", shape)]

    def check_start(self, assignment):
        """Ranks that lack a share would have to take another snapshot's."""
        for snapshot in map(self.snapshots.get, assignment.snapshots):
            keys = {Share(snapshot, number).key for number in range(snapshot.shares)}
            assert keys <= self.written, "a generation starts from a mix of two snapshots"

    @property
    def has_volume(self):
        return self.now >= max(self.volume_stalls_until, self.volume_fails_until)

    def use_volume(self, pod, operation):
        if not self.has_volume:
            return VolumeFailed(self.now, "Stale file handle", False)
        if isinstance(operation, ReadLease):
            return LeaseRead(self.now, read_lease(self.files, self.files.get, pod.job.settings.job))
        is_new = operation.name not in self.files
        if operation.name == FINISHED and is_new:
            everyone = self.generations[max(self.generations)]
            ranks = sorted(each.assignment.node_rank for each in everyone if each.has_succeeded)
            size = everyone[0].assignment.nodes
            assert ranks == list(range(size)), "a false success"
            is_stored = f"g{max(self.generations)}-last" in self.committed
            assert is_stored or not self.takes_snapshots, "a success before the last snapshot is on the volume"
            assert pod.settings.min_nodes <= size <= pod.settings.full_size
        self.files.setdefault(operation.name, operation.record)
        return RecordWritten(self.now, is_new)

    def crash(self, pod):
        if pod.workers and pod.workers.gone_at is None:
            self.crashed.add(pod.workers.generation)
            pod.fail_workers(Reason.CRASHED, f"ValueError: {next(self.numbers)}")

    def inject(self, fault):
        if not self.pods:
            return
        pod, until = self.pods[fault.pod % len(self.pods)], self.now + fault.seconds
        trains = pod.workers and pod.workers.gone_at is None
        self.losses += fault.kind in KINDS[:12]
        match fault.kind:
            case "evict":
                pod.signal_at = self.now
            case "signal all processes":
                pod.signal_workers(0, math.inf)
                pod.signal_at = self.now + 0.5
                pod.tick()
            case "kill":
                pod.die(137)
            case "lose node":
                pod.die(137, with_its_node=True)
            case "force delete":
                pod.job.replace(pod, 0)
                pod.signal_at = pod.signal_at or until
            case "partition":
                pod.deaf_until = pod.mute_until = until
            case "cut off and replaced":
                pod.deaf_until = pod.mute_until = pod.signal_at = pod.signal_at or until + 5
                pod.job.replace(pod, 0)
            case "deaf":
                pod.deaf_until = until
            case "mute":
                pod.mute_until = until
            case "lossy network":
                self.lossy_until = until
            case "volume stalls":
                self.volume_stalls_until = until
            case "volume fails":
                self.volume_fails_until = until
            case "slow to die":
                pod.slow_to_die_for = fault.seconds
            case "crash":
                self.crash(pod)
            case "crash for ever":
                self.always_crashes = True
            case "node fault":
                pod.fail_workers(Reason.NODE_FAULT, "uncorrectable ECC error")
            case "hang" if trains:
                self.crashed.add(pod.workers.generation)
                pod.workers.hangs = True
            case "checkpoint" if trains and pod.workers.assignment.node_rank == 0 and not pod.workers.hangs:
                self.saved = max([self.saved, *(each.step for each in self.snapshots.values())]) + 10
                self.crashed &= {pod.workers.generation}
                progress = pod.workers.seen.progress._replace(step=self.saved, saved=self.saved)
                pod.workers.seen = pod.workers.seen._replace(progress=progress)
            case "new revision" if len(self.jobs) == 1:
                self.jobs.append(Job(self, "second", SHAPES[(fault.pod + fault.seconds) % len(SHAPES)]))

    def tick(self):
        self.now += TICK
        for job in self.jobs:
            job.tick()
        for pod in list(self.pods):
            pod.tick()
        for link in self.links * 2:
            link.deliver()
        self.links = [link for link in self.links if link.pod.link is link or link.reports]
        writing = {pod.workers.generation for pod in self.pods if pod.workers and pod.workers.gone_at is None}
        writing |= {pod.copy.generation for pod in self.pods if pod.copy}
        assert len(writing) <= 1, f"two writers: the generations {writing}"
        for pod in self.pods:
            if (pod.leader and pod.leader.restart) or (pod.leader and self._has_given_up(pod.leader.ending)):
                assert pod.leader.tally.crashes <= len(self.crashed) or pod.leader.tally.progress.saved < self.saved, (
                    "a restart was spent on what was no crash"
                )

    def _has_given_up(self, ending):
        return ending and ending.cause.reason in (Reason.CRASHED, Reason.STALLED)

    def run(self, faults):
        for fault in faults:
            until = self.now + fault.after
            while self.now < until:
                self.tick()
            self.inject(fault)
        deadline = self.now + 400
        while self.pods or any(job.due for job in self.jobs):
            self.tick()
            assert self.now < deadline, "something waits for ever"
        for job in self.jobs:
            self._check_ending(job)

    def _check_ending(self, job):
        reason = job.failure.reason if job.failure else None
        if reason is None:
            assert FINISHED in self.files
        elif reason in (Reason.CRASHED, Reason.STALLED):
            assert len(self.crashed) > MAX_RESTARTS or len(self.jobs) > 1, "the run has given up with restarts left"
        elif reason == Reason.POD_LOST:
            assert self.losses > MOST_KILLS, "the run has given up on fewer kills than it allows"
        else:
            assert reason == Reason.SUPERSEDED and len(self.jobs) > 1, f"the run has failed: {job.failure}"
            assert not all(each.failure and each.failure.reason == reason for each in self.jobs), "both gave way"


KINDS = [
    *("evict", "signal all processes", "kill", "lose node", "force delete", "new revision"),
    *("partition", "cut off and replaced", "deaf", "mute", "lossy network", "volume stalls", "volume fails"),
    *("crash", "crash", "crash for ever", "hang", "node fault", "slow to die", "checkpoint"),
]
