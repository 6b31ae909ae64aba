"""The leader's decisions: when the gang starts, stops, starts again or ends.

`step` is pure: it has no clock, socket or file. leader.py feeds it, and so does the tests' simulation.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Union

from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Membership, Reason
from torchgang_runtime.lease import Kind, Tally
from torchgang_runtime.progress import Progress

from . import budgets, exits, members, replicas
from .exits import Ending
from .keeper import ANSWER_SECONDS, Keeper, LeaseRead, ReadLease, RecordWritten, VolumeFailed, WriteRecord
from .protocol import (
    ABORT_SECONDS,
    FENCE_MARGIN_SECONDS,
    Action,
    Assignment,
    Certainty,
    Command,
    Failure,
    Orders,
    Phase,
    Report,
    Tick,
)
from .settings import Settings
from .stalls import Watchdog
from .wording import did_not_arrive, name_pods, waiting_for

# Of two causes of one stop, the later in this list explains the other. A worker's own error comes before all.
_DISRUPTIONS = (Reason.GROWING, Reason.HANDOVER, Reason.POD_LOST, Reason.NODE_FAULT, Reason.STOPPED, Reason.SUPERSEDED)


class Heard(NamedTuple):
    now: float
    connection: int
    report: Report


class Closed(NamedTuple):
    now: float
    connection: int


class Retire(NamedTuple):
    """The leader's own pod is about to exit."""

    now: float
    deadline: float


class Send(NamedTuple):
    connection: int
    command: Command


class Close(NamedTuple):
    connection: int


Input = Union[Tick, Heard, Closed, Retire, LeaseRead, RecordWritten, VolumeFailed]
Effect = Union[Send, Close, ReadLease, WriteRecord]


class Stage(Enum):
    RENDEZVOUS = "rendezvous"
    RUNNING = "running"
    STOPPING = "stopping"
    FINISHING = "finishing"
    ENDED = "ended"


class Peer(NamedTuple):
    """A pod that is connected."""

    connection: int
    report: Report
    heard_at: float


class Participant(NamedTuple):
    """A pod that the generation has given a rank."""

    report: Report
    assignment: Assignment
    echo: float  # it has heard from us since then
    was_lost: bool = False
    was_killed: bool = False
    over_at: float | None = None  # while it is lost: by when its workers are surely gone


@dataclass
class Coordinator:
    """The state. Its dictionaries are replaced and never changed, so a shallow copy is a whole one."""

    settings: Settings
    keeper: Keeper
    now: float
    since: float  # the stage began
    leads_since: float
    plan: replicas.Replication
    stage: Stage = Stage.RENDEZVOUS
    peers: dict[int, Peer] = field(default_factory=dict)  # by pod
    participants: dict[int, Participant] = field(default_factory=dict)  # by pod, in the order of their ranks
    watchdog: Watchdog = field(default_factory=Watchdog)
    growth: members.Growth = field(default_factory=members.Growth)
    membership: Membership = Membership()
    oldest_echo: float = 0.0
    lost: dict[int, float] = field(default_factory=dict)  # by pod: when the one that we lost had started
    tally: Tally = Tally()
    progress: Progress = Progress()
    cause: Cause = Cause()  # of the wait or the stop
    grace: float = 0.0
    lasted: float = 0.0  # how long the last generation ran
    restart: Cause = Cause()  # the last crash, until the run has got over it
    gathered_at: float | None = None  # since when the minimum is there
    settled_at: float | None = None  # since when no other pod is waited for
    ending: Ending | None = None
    retire_by: float | None = None
    announced: Command | None = None
    ordered: Mapping[int, Orders] = field(default_factory=dict)

    @property
    def is_deposed(self) -> bool:
        return self.stage is Stage.ENDED and self.ending == exits.DEPOSED and self.keeper.is_done

    @property
    def may_exit(self) -> bool:
        """Once its pod is ending: nothing is left to record or to tell, or there is no time for it."""
        if self.retire_by is None:
            return False
        if self.stage is Stage.ENDED:
            # Before the first generation, some pods may be about to connect.
            all_have_come = bool(self.participants) or self.settings.nodes == 1
            told = all_have_come and not self.peers and self.keeper.is_done
            return told or self.now >= min(self.retire_by, self.since + ABORT_SECONDS)
        return self.now >= self.retire_by or (self.stage is Stage.RENDEZVOUS and self.keeper.is_done)


def begin(keeper: Keeper, now: float, waiting_since: float) -> Coordinator:
    """An elected leader goes on with the wait that its pod was in, so that a change of leader puts off no time-out."""
    return Coordinator(keeper.settings, keeper, now, waiting_since, now, replicas.Replication(now))


def step(before: Coordinator, event: Input) -> tuple[Coordinator, list[Effect]]:
    state = copy.copy(before)
    state.keeper, state.watchdog, state.now = copy.copy(before.keeper), copy.copy(before.watchdog), event.now
    # Deciding looks at every pod, so it waits for the next tick and is not done for each of their reports.
    if isinstance(event, Heard):
        return state, _hear(state, event.connection, event.report)
    if isinstance(event, Closed):
        for pod in [pod for pod, peer in state.peers.items() if peer.connection == event.connection]:
            _lose(state, pod, is_silent=False)
        return state, []
    if isinstance(event, Retire):
        state.retire_by = event.deadline
    elif not isinstance(event, Tick):
        _hear_volume(state, event)
    effects: list[Effect] = []
    for pod, peer in state.peers.items():
        if state.now - peer.heard_at > state.settings.silence_seconds:
            effects.append(Close(peer.connection))
            _lose(state, pod, is_silent=True)
    _decide(state)
    return state, [*effects, *_announce(state), *state.keeper.next_operation(state.now)]


# What the pods and the volume say.


def _hear(state: Coordinator, connection: int, report: Report) -> list[Effect]:
    pod, effects = report.pod, list[Effect]()
    if not 0 <= pod < state.settings.nodes:
        return [Close(connection)]
    known = state.peers.get(pod)
    if known and known.connection != connection:
        # After a forced delete, the old pod can still be alive beside its replacement.
        older = min(known, Peer(connection, report, 0), key=lambda peer: (peer.report.started_at, peer.report.sent_at))
        if known.report.started_at != report.started_at:
            farewell = Command(state.settings.gang, Action.EXIT, older.report.sent_at, ending=exits.REPLACED)
            effects.append(Send(older.connection, farewell))
        effects.append(Close(older.connection))
        if older is not known:
            return effects
        _lose(state, pod, is_silent=True)
    elif known and report.stacks_asked > known.report.stacks_asked and state.stage is Stage.RUNNING:
        state.watchdog.ask_for_stacks(state.now)
    state.peers = {**state.peers, pod: Peer(connection, report, state.now)}
    if participant := _participant(state, report):
        echo = participant.echo if participant.was_lost else max(participant.echo, report.echo)
        state.participants = {
            **state.participants,
            pod: participant._replace(report=report, echo=echo, over_at=None, was_killed=False),
        }
    return [*effects, _send(state, _command(state), pod)]


def _lose(state: Coordinator, pod: int, *, is_silent: bool) -> None:
    peer = state.peers[pod]
    state.peers = {other: each for other, each in state.peers.items() if other != pod}
    # Its orders are not those of the pod that replaces it.
    state.plan = state.plan._replace(orders={other: each for other, each in state.plan.orders.items() if other != pod})
    participant, report = _participant(state, peer.report), peer.report
    if participant is None or state.stage not in (Stage.RUNNING, Stage.STOPPING):
        return
    if _phase(state, participant) is Phase.SUCCEEDED:
        return
    # A pod that is cut off kills its workers once its reports have gone unanswered for as long as we allow.
    over_at = peer.heard_at + state.settings.silence_seconds + FENCE_MARGIN_SECONDS if is_silent else state.now
    lost = participant._replace(was_lost=True, was_killed=not is_silent and not report.is_leaving, over_at=over_at)
    state.participants = {**state.participants, pod: lost}
    state.lost = {**state.lost, pod: report.started_at}
    failure = _failure(state, participant)
    if report.is_leaving:
        _stop_for_leaving(state, [participant])
    elif not is_silent:
        message = f"pod {pod} died without a word: it was killed, perhaps for lack of memory"
        # The next leader counts on it, should only the connection have ended.
        _stop(state, Cause(Reason.POD_LOST, message), state.settings.orphan_seconds)
    elif failure and failure.certainty is Certainty.PRIMARY:
        _stop(state, failure.cause, 0.0)  # its own crash came first, and stays one
    else:
        _stop(state, Cause(Reason.POD_LOST, f"pod {pod} has gone silent"), 0.0)


def _hear_volume(state: Coordinator, event: LeaseRead | RecordWritten | VolumeFailed) -> None:
    keeper = state.keeper
    has_quorum = len(state.peers) >= max(state.settings.min_nodes, keeper.last_size / 2)
    ending = keeper.hear(event, has_following=has_quorum or state.stage in (Stage.RUNNING, Stage.FINISHING))
    if not keeper.generation:
        state.tally = keeper.inherited_tally()
        state.progress = state.tally.progress
    if ending is None or state.stage is Stage.ENDED:
        return
    if state.stage in (Stage.RUNNING, Stage.STOPPING):
        state.ending = ending
        cause = Cause(Reason.SUPERSEDED, "the experiment is wanted by a newer generation")
        _stop(state, cause, state.settings.save_seconds if keeper.is_yielding else 0.0)
        if not keeper.is_yielding:
            state.grace = 0.0
    elif not (state.stage is Stage.FINISHING and keeper.is_yielding):
        _end(state, ending)


# The stages, in their order.


def _decide(state: Coordinator) -> None:
    if state.stage in (Stage.RUNNING, Stage.STOPPING):
        _note_progress(state)
        _supervise(state)
    _plan_snapshots(state)
    # The lease is kept for as long as pods that are leaving flush.
    if state.stage in (Stage.RUNNING, Stage.STOPPING) and not _ranks_may_run(state) and not state.plan.is_handing_over:
        _conclude(state)
        _plan_snapshots(state)
    if state.stage is Stage.FINISHING:
        _finish(state)
    elif state.stage is Stage.RENDEZVOUS:
        _rendezvous(state)
    elif state.stage is Stage.ENDED and state.plan.is_handing_over and state.ending != exits.DEPOSED:
        state.since = state.now
    elif state.stage is Stage.ENDED:
        state.keeper.release(state.tally._replace(progress=state.progress))
    if state.settings.elects_leader:
        _note_membership(state)


def _plan_snapshots(state: Coordinator) -> None:
    if not state.keeper.generation and not state.keeper.lease.generation:
        return  # until a new leader has read the lease, its predecessor's orders stand
    reports = {pod: peer.report for pod, peer in state.peers.items()}
    ranked: Collection[int] = state.participants
    if state.stage is Stage.RENDEZVOUS:
        ready = list(filter(_is_available, reports.values()))
        ranked = [each.pod for each in members.choose(_sized(state), ready)] if ready else []
    first = next(iter(state.participants.values()), None)
    situation = replicas.Situation(
        state.now,
        reports,
        ranked,
        generation=state.keeper.generation if _ranks_may_run(state) else 0,
        started_from=first.assignment.snapshots if first else (),
        token=state.keeper.token,
        is_ending=state.ending not in (None, exits.DEPOSED),
    )
    state.plan = replicas.plan(state.plan, state.settings, situation)
    if given_up := next((each.holdings.problem for each in reports.values() if each.holdings.has_given_up), ""):
        ending = Ending(contract.EXIT_WRONG_SETTINGS, Cause(Reason.VOLUME, given_up))
        if state.stage in (Stage.RUNNING, Stage.STOPPING):
            state.ending = state.ending or ending
            _stop(state, Cause(Reason.VOLUME, "a checkpoint cannot be written"), ABORT_SECONDS)
        elif state.stage is not Stage.ENDED:
            _end(state, ending)


def _sized(state: Coordinator) -> Settings:
    return members.for_ranks(state.settings, state.tally.progress.needs_ranks)


def _rendezvous(state: Coordinator) -> None:
    settings, keeper = _sized(state), state.keeper
    if state.retire_by is not None:
        keeper.release(state.tally)
        return
    reports = {pod: peer.report for pod, peer in sorted(state.peers.items())}
    ready = {pod: each for pod, each in reports.items() if _is_available(each)}
    keeper.ask_predecessor()
    missing = [pod for pod in range(settings.nodes) if pod not in ready]
    if len(ready) < settings.min_nodes or settings.pod in missing:
        state.gathered_at = state.settled_at = None
        state.cause = Cause(Reason.PEERS_MISSING, waiting_for(missing, settings))
        # A leader that is alone may be about to learn that the others train without it.
        has_led = not keeper.term or state.now - state.leads_since > ANSWER_SECONDS
        if state.now - state.since > settings.meet_seconds and has_led:
            _end(state, did_not_arrive(missing, settings))
        return
    state.gathered_at = state.now if state.gathered_at is None else state.gathered_at
    chosen = members.choose(settings, list(ready.values()))
    patience = members.patience(settings, list(reports.values()), keeper.last_size, has_led=bool(keeper.generation))
    lack_caches = state.now - state.gathered_at < members.CACHES_SECONDS and state.plan.lack_caches
    if not state.plan.is_at_hand or (lack_caches and any(each.pod in lack_caches for each in chosen)):
        state.cause = _flush_problem(state) or Cause(Reason.HANDOVER, "the pods are handing over what they hold")
        return
    if keeper.holds:
        _start(state, chosen[: keeper.nodes])
        return
    # The time since the election counts, as the pods have had it to find this leader.
    if state.now - (state.gathered_at if keeper.generation or not keeper.last_size else state.leads_since) < patience:
        keeper.has_read_since(state.gathered_at)
        state.cause = Cause(Reason.PEERS_MISSING, f"giving {name_pods(missing)} a moment to arrive")
        return
    state.settled_at = state.now if state.settled_at is None else state.settled_at
    if keeper.has_read_since(state.settled_at):
        if ending := _count_returns(state, list(ready.values())):
            _end(state, ending)
            return
        keeper.acquire(list(ready.values()), len(chosen), _parted_for(state), state.tally)
    state.cause = keeper.obstacle(state.now)
    _give_up_on_volume(state)


def _parted_for(state: Coordinator) -> float:
    """The longest that a pod of the newest generation has not heard from that one's leader."""
    return max(
        (
            state.now - heard_at + report.sent_at - report.parted_at
            for _, report, heard_at in state.peers.values()
            if report.parted_at and report.generation == state.keeper.lease.generation
            if report.phase is Phase.IDLE and not report.is_leaving
        ),
        default=0.0,
    )


def _count_returns(state: Coordinator, ready: list[Report]) -> Ending | None:
    """A pod that was lost and is back was not killed. The lease must say so, as the next leader counts from it."""
    back = [each.pod for each in ready if state.lost.get(each.pod) == each.started_at]
    if not back:
        return None
    state.lost = {pod: started_at for pod, started_at in state.lost.items() if pod not in back}
    refunded = state.tally._replace(kills=max(state.tally.kills - 1, 0))
    state.tally, ending = budgets.count_silence(state.settings, refunded)
    return ending


def _start(state: Coordinator, chosen: list[Report]) -> None:
    state.tally = state.keeper.tally
    # One may have come back while the lease was being written.
    if ending := _count_returns(state, chosen) or budgets.ending_after_kills(state.settings, state.tally):
        _end(state, ending)
        return
    shared = Assignment(has_failed_at_start=state.tally.has_failed_at_start, snapshots=state.plan.start_from)
    assigned = members.assign(state.settings, chosen, shared)
    state.plan = replicas.Replication(*state.plan[:3])
    state.participants = {report.pod: Participant(report, assignment, state.now) for report, assignment in assigned}
    state.lost = {pod: started_at for pod, started_at in state.lost.items() if pod not in state.participants}
    state.watchdog, state.growth = Watchdog(warned_at=state.now), members.Growth(began_at=state.now)
    _enter(state, Stage.RUNNING)


def _note_progress(state: Coordinator) -> None:
    # Only rank 0 knows what is saved, and it is on the first pod that has workers.
    state.progress = _own_progress(state) or state.progress
    state.growth = state.growth.timing(state.now, _own_progress(state))
    checkpoints = sum(each.checkpoints for each in _reports(state))
    has_saved = checkpoints > state.growth.checkpoints
    if has_saved:
        state.growth = state.growth._replace(checkpoints=checkpoints, saved_at=state.now)
    if has_saved or (budgets.has_progressed(state.tally, state.progress) and any(e.progress for e in _reports(state))):
        _refill(state, Tally(generations=state.tally.generations, progress=state.progress))
    elif not state.progress and state.stage is Stage.RUNNING and state.now - state.since > budgets.STEADY_SECONDS:
        _refill(state, state.tally._replace(silences=0, kills=0))


def _refill(state: Coordinator, tally: Tally) -> None:
    before, state.tally = state.tally, tally
    if (before.crashes, before.silences, before.kills) != (tally.crashes, tally.silences, tally.kills):
        state.keeper.note_progress(tally)


def _supervise(state: Coordinator) -> None:
    everyone = state.participants.values()
    # One that is told to stop after its workers have succeeded is no reason to stop the others.
    done = (Phase.FINISHING, Phase.SUCCEEDED)
    if leaving := [each for each in everyone if each.report.is_leaving and _phase(state, each) not in done]:
        _stop_for_leaving(state, leaving)
    elif any(each.was_fenced for each in _reports(state)) and not _has_crashed(state):
        pod = min(everyone, key=lambda each: each.echo).report.pod
        state.lost = {**state.lost, pod: state.participants[pod].report.started_at}
        _stop(state, Cause(Reason.POD_LOST, f"pod {pod} has gone silent"), 0.0)
    elif needs := _other_size(state):
        _stop(state, Cause(Reason.HANDOVER, f"what is saved fits only {needs} ranks"), ABORT_SECONDS)
    elif state.stage is Stage.STOPPING:
        # A stop to grow waits for a step and a save of any length, but not for one that has failed or hangs.
        idle = min((each.idle_seconds for each in _reports(state) if each.phase is Phase.RUNNING), default=0.0)
        has_ended = any(each.phase is not Phase.RUNNING for each in _reports(state))
        if has_ended or _first_failure(state) or idle > state.settings.stall_seconds:
            state.grace = min(state.grace, state.settings.save_seconds)
    elif failure := _first_failure(state):
        # A fatal error is said once, as the run's last words.
        cause = Cause(failure.reason, f"{failure.who} has met an error") if failure.is_fatal else failure.cause
        _stop(state, cause, ABORT_SECONDS)
    elif any(_phase(state, each) in (Phase.IDLE, Phase.SAVING) for each in everyone):
        _stop(state, Cause(Reason.CRASHED, "a pod's workers have ended"), ABORT_SECONDS)
    else:
        if budgets.has_recovered(state.tally, _own_progress(state), state.lasted, state.now - state.since):
            state.restart = Cause()
        running = [each for each in _reports(state) if each.phase is Phase.RUNNING]
        if stall := state.watchdog.watch(state.settings, state.now, running):
            _stop(state, stall, ABORT_SECONDS)
        elif len(running) == len(everyone) < state.settings.full_size:
            _grow(state, running)


def _grow(state: Coordinator, running: list[Report]) -> None:
    waiting = [peer.report for peer in state.peers.values() if not _participant(state, peer.report)]
    state.growth = state.growth.noting(state.now, list(filter(_is_available, waiting)), state.plan.lack_caches)
    if state.growth.is_due(state.settings, state.now, running):
        message = f"taking in {name_pods(state.growth.warm)}"
        settings = state.settings
        grace = settings.save_seconds + (settings.meet_seconds if _own_progress(state) else 0)
        _stop(state, Cause(Reason.GROWING, message), grace)


def _stop_for_leaving(state: Coordinator, leaving: list[Participant]) -> None:
    if told := [each.report.pod for each in leaving if _failure(state, each).reason != Reason.NODE_FAULT]:
        _stop(state, Cause(Reason.STOPPED, f"{name_pods(told)} was told to stop"), state.settings.save_seconds)
    else:
        _stop(state, leaving[0].report.failure.cause, ABORT_SECONDS)


def _stop(state: Coordinator, cause: Cause, grace: float) -> None:
    def weight(cause: Cause) -> int:
        return _DISRUPTIONS.index(cause.reason) if cause.reason in _DISRUPTIONS else -1

    if state.stage is Stage.RUNNING:
        state.lasted = state.now - state.since
        _enter(state, Stage.STOPPING)
        state.cause, state.grace = cause, grace
    elif weight(cause) > weight(state.cause):
        state.cause, state.grace = cause, min(state.grace, state.settings.save_seconds)


def _conclude(state: Coordinator) -> None:
    """All workers have ended. Only now is it certain whether an error was a crash, or followed from a lost pod."""
    if all(_phase(state, each) is Phase.SUCCEEDED for each in state.participants.values()):
        _enter(state, Stage.FINISHING)
        return
    failure, progress = _first_failure(state), [each.progress for each in _reports(state) if each.progress]
    if needs := _other_size(state):
        progress = [state.tally.progress._replace(needs_ranks=needs)]
        state.progress = progress[0]
    state.tally, state.restart = budgets.after_generation(state.tally, progress), Cause()
    if failure.is_fatal:
        state.ending = state.ending or Ending(contract.EXIT_WRONG_SETTINGS, failure.cause)
    elif state.cause.reason in _DISRUPTIONS:
        was_killed = any(each.was_killed for each in state.participants.values())
        state.tally = state.tally._replace(early_error="", kills=state.tally.kills + was_killed)
    else:
        stalled = state.cause.reason == Reason.STALLED
        cause = failure.cause if failure and not stalled else state.cause
        early_error = "" if stalled else budgets.early_error(failure, progress, state.lasted)
        state.tally, state.restart, state.ending = budgets.count_crash(state.settings, state.tally, cause, early_error)
        at_start = not stalled and budgets.has_failed_at_start(
            failure, progress, state.growth.checkpoints, state.lasted
        )
        state.tally = state.tally._replace(has_failed_at_start=at_start)
    _end_generation(state)


def _end_generation(state: Coordinator) -> None:
    if state.ending:
        _end(state, state.ending)
    else:
        state.keeper.release(state.tally)
        _enter(state, Stage.RENDEZVOUS)


def _finish(state: Coordinator) -> None:
    """Every pod has put its results on the volume. The marker follows the last flush, unless the lease was lost."""
    # Ranks that have run out of room drop their snapshots, and save to the volume.
    saved = {state.plan.newest.directory: state.progress.saved}
    if any(each.step > saved.get(each.directory, -1) for each in state.plan.lost):
        state.restart = Cause(Reason.POD_LOST, "the last snapshot was lost before it was on the volume")
        state.tally = state.tally._replace(kills=state.tally.kills + 1)
        _end_generation(state)
        return
    if len(state.plan.owed) > len(state.plan.lost):
        state.since = state.now
        state.cause = _flush_problem(state) or Cause(Reason.HANDOVER, "writing the last checkpoint to the volume")
        return
    if state.keeper.has_read_since(state.since):
        state.keeper.write(Kind.FINISHED)
    state.cause = state.keeper.obstacle(state.now)
    _give_up_on_volume(state)


def _give_up_on_volume(state: Coordinator) -> None:
    """A network volume has bad moments. It is waited for as long as a missing pod is."""
    if min(state.keeper.stuck_seconds(state.now), state.now - state.since) > state.settings.meet_seconds:
        message = f"giving up after {state.settings.meet_seconds:g} s: {state.keeper.problem}"
        _end(state, exits.gave_up(Reason.VOLUME, message))


def _end(state: Coordinator, ending: Ending) -> None:
    state.keeper.note_ending(ending)
    state.ending = ending
    _enter(state, Stage.ENDED)
    _plan_snapshots(state)
    if not state.plan.is_handing_over:
        state.keeper.release(state.tally._replace(progress=state.progress))


def _enter(state: Coordinator, stage: Stage) -> None:
    state.stage, state.since, state.cause = stage, state.now, Cause()
    state.gathered_at = state.settled_at = None


# What the pods are told.


def _note_membership(state: Coordinator) -> None:
    ranked = state.participants if state.stage in (Stage.RUNNING, Stage.STOPPING, Stage.FINISHING) else {}
    state.membership = members.describe(state.settings, state.peers.keys(), list(ranked))
    # One that has succeeded or is leaving may fall silent, and never vouches for the generation's end.
    echoes = (e.echo for e in ranked.values() if not e.report.is_leaving and _phase(state, e) is not Phase.SUCCEEDED)
    state.oldest_echo = min(echoes, default=0.0)


def _wait(state: Coordinator, cause: Cause) -> Command:
    restarts = max(state.tally.generations - 1, 0)
    return Command(
        state.settings.gang, cause=cause, restarts=restarts, term=state.keeper.term, membership=state.membership
    )


def _command(state: Coordinator) -> Command:
    """The part that is the same for all."""
    command = _wait(state, state.cause)
    if state.stage is Stage.ENDED and state.ending and state.ending != exits.DEPOSED:
        return command._replace(action=Action.EXIT, ending=state.ending)
    if state.stage is Stage.STOPPING:
        return command._replace(action=Action.STOP, generation=state.keeper.generation, grace=state.grace)
    if state.stage is not Stage.RUNNING:
        return command
    watchdog, first = state.watchdog, next(iter(state.participants.values()))
    has_launched = state.settings.framework == "mpi" and _phase(state, first) is Phase.SUCCEEDED
    return command._replace(
        action=Action.RELEASE if has_launched else Action.RUN,
        generation=state.keeper.generation,
        cause=state.keeper.obstacle(state.now) or _held_up(state) or watchdog.stall or state.restart,
        stacks_wanted=watchdog.wanted,
        stacks_round=watchdog.answered,
        stragglers=watchdog.stragglers,
    )


def _held_up(state: Coordinator) -> Cause:
    pods = [each.pod for each in _reports(state) if each.is_held_up]
    return (
        Cause(Reason.VOLUME, f"the output volume does not give {name_pods(pods)} its checkpoint")
        if pods
        else _flush_problem(state)
    )


def _flush_problem(state: Coordinator) -> Cause:
    problem = next(filter(None, (peer.report.holdings.problem for peer in state.peers.values())), "")
    return Cause(Reason.VOLUME, problem) if problem else Cause()


def _send(state: Coordinator, command: Command, pod: int) -> Send:
    peer = state.peers[pod]
    if command.generation and (participant := _participant(state, peer.report)):
        lag = state.now - state.oldest_echo if state.oldest_echo else 0.0
        command = command._replace(assignment=participant.assignment, lag=lag)
    elif command.generation and state.membership:
        command = _wait(state, Cause())._replace(action=Action.STAND_BY)
    elif command.generation:
        command = _wait(state, Cause(Reason.HANDOVER, "waiting for the other pods' workers to end"))
    command = command._replace(acknowledged=peer.report.sent_at, stamp=state.now, progress=state.progress)
    return Send(peer.connection, command._replace(orders=state.plan.orders.get(pod, Orders())))


def _announce(state: Coordinator) -> list[Send]:
    """Each report is answered anyway, but a new action must not wait for that."""
    command, last, orders, ordered = _command(state), state.announced, state.plan.orders, state.ordered
    state.announced, state.ordered = command, orders
    is_same = command == last or (last and command.action is last.action is Action.WAIT)
    return [_send(state, command, pod) for pod in state.peers if not is_same or orders.get(pod) != ordered.get(pod)]


# Questions about the participants.


def _is_available(report: Report) -> bool:
    return report.phase in (Phase.IDLE, Phase.SUCCEEDED) and not report.is_leaving


def _participant(state: Coordinator, report: Report) -> Participant | None:
    """Not the pod that has replaced one."""
    found = state.participants.get(report.pod)
    return found if found and found.report.started_at == report.started_at else None


def _phase(state: Coordinator, participant: Participant) -> Phase | None:
    """None until it has heard of this generation."""
    return participant.report.phase if participant.report.generation == state.keeper.generation else None


def _failure(state: Coordinator, participant: Participant) -> Failure:
    return participant.report.failure if _phase(state, participant) else Failure()


def _reports(state: Coordinator) -> list[Report]:
    return [each.report for each in state.participants.values() if _phase(state, each)]


def _own_progress(state: Coordinator) -> Progress:
    return next(filter(None, (each.progress for each in _reports(state))), Progress())


def _first_failure(state: Coordinator) -> Failure:
    return min(filter(None, (each.failure for each in _reports(state))), key=Failure.precedence, default=Failure())


def _has_crashed(state: Coordinator) -> bool:
    return bool(failure := _first_failure(state)) and failure.certainty is Certainty.PRIMARY


def _other_size(state: Coordinator) -> int:
    """The number of ranks that this generation's have found they must be."""
    size = next(iter(state.participants.values())).assignment.world_size
    return next(
        (each.progress.needs_ranks for each in _reports(state) if each.progress.needs_ranks not in (0, size)), 0
    )


def _ranks_may_run(state: Coordinator) -> bool:
    is_in_generation = state.stage in (Stage.RUNNING, Stage.STOPPING)
    return is_in_generation and not all(_is_over(state, each) for each in state.participants.values())


def _is_over(state: Coordinator, participant: Participant) -> bool:
    is_fenced = participant.over_at is not None and state.now >= participant.over_at
    return is_fenced or _phase(state, participant) in (Phase.IDLE, Phase.SUCCEEDED)
