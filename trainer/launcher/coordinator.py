"""The leader's decisions: when the gang starts, stops, starts again or ends.

`step` is pure: it has no clock, socket or file. leader.py feeds it, and so does the tests' simulation.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Union

from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.lease import FINISHED, Tally
from torchgang_runtime.progress import Progress

from . import coordinator_budgets as budgets
from . import exits
from .coordinator_lease import Keeper, LeaseRead, ReadLease, RecordWritten, VolumeFailed, WriteRecord
from .coordinator_stalls import Watchdog
from .exits import Ending
from .protocol import ABORT_SECONDS, Action, Assignment, Certainty, Command, Failure, Phase, Report, Tick
from .settings import Settings
from .wording import did_not_arrive, name_pods

# For a pod that is cut off to notice, and for its workers to die.
FENCE_MARGIN_SECONDS = 2.0
# Of two causes of one stop, the later in this list explains the other. A worker's own error comes before all.
_DISRUPTIONS = (Reason.POD_LOST, Reason.NODE_FAULT, Reason.STOPPED, Reason.SUPERSEDED)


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
    was_lost: bool = False
    over_at: float | None = None  # while it is lost: by when its workers are surely gone


@dataclass
class Coordinator:
    """The state. Its dictionaries are replaced and never changed, so a shallow copy is a whole one."""

    settings: Settings
    keeper: Keeper
    now: float
    since: float  # the stage began
    stage: Stage = Stage.RENDEZVOUS
    peers: dict[int, Peer] = field(default_factory=dict)  # by pod
    participants: dict[int, Participant] = field(default_factory=dict)  # by pod, in the order of their ranks
    watchdog: Watchdog = field(default_factory=Watchdog)
    tally: Tally = Tally()
    progress: Progress = Progress()
    cause: Cause = Cause()  # of the wait or the stop
    grace: float = 0.0
    lasted: float = 0.0  # how long the last generation ran
    restart: Cause = Cause()  # the last crash, until the run has got over it
    gathered_at: float | None = None
    ending: Ending | None = None
    retire_by: float | None = None
    announced: Command | None = None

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


def begin(settings: Settings, writer: str, now: float) -> Coordinator:
    """`writer` tells this leader's records from those of any other."""
    return Coordinator(settings, Keeper(settings, writer), now, now)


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
        state.participants = {**state.participants, pod: participant._replace(report=report, over_at=None)}
    return [*effects, _send(state, _command(state), pod)]


def _lose(state: Coordinator, pod: int, *, is_silent: bool) -> None:
    peer = state.peers[pod]
    state.peers = {other: each for other, each in state.peers.items() if other != pod}
    participant, report = _participant(state, peer.report), peer.report
    if participant is None or state.stage not in (Stage.RUNNING, Stage.STOPPING):
        return
    if _phase(state, participant) is Phase.SUCCEEDED:
        return
    # A pod that is cut off kills its workers once its reports have gone unanswered for as long as we allow.
    over_at = peer.heard_at + state.settings.silence_seconds + FENCE_MARGIN_SECONDS if is_silent else state.now
    state.participants = {**state.participants, pod: participant._replace(was_lost=True, over_at=over_at)}
    failure = _failure(state, participant)
    if report.is_leaving:
        _stop_for_leaving(state, [participant])
    elif not is_silent:
        message = f"pod {pod} died without a word: it was killed, perhaps for lack of memory"
        _stop(state, Cause(Reason.POD_LOST, message), ABORT_SECONDS)
    elif failure and failure.certainty is Certainty.PRIMARY:
        _stop(state, failure.cause, 0.0)  # its own crash came first, and stays one
    else:
        _stop(state, Cause(Reason.POD_LOST, f"pod {pod} has gone silent"), 0.0)


def _hear_volume(state: Coordinator, event: LeaseRead | RecordWritten | VolumeFailed) -> None:
    keeper = state.keeper
    ending = keeper.hear(event)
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
        if all(_is_over(state, each) for each in state.participants.values()):
            _conclude(state)
    if state.stage is Stage.FINISHING:
        _finish(state)
    elif state.stage is Stage.RENDEZVOUS:
        _rendezvous(state)


def _rendezvous(state: Coordinator) -> None:
    settings, keeper = state.settings, state.keeper
    if state.retire_by is not None:
        keeper.release(state.tally)
        return
    reports = {pod: peer.report for pod, peer in sorted(state.peers.items())}
    ready = {pod: each for pod, each in reports.items() if _is_available(each)}
    keeper.ask_predecessor()
    if missing := [pod for pod in range(settings.nodes) if pod not in ready]:
        state.gathered_at = None
        state.cause = Cause(Reason.PEERS_MISSING, f"waiting for {name_pods(missing)} of {settings.revision}")
        if state.now - state.since > settings.meet_seconds:
            _end(state, did_not_arrive(missing, settings))
    elif keeper.holds:
        _start(state, ready)
    else:
        state.gathered_at = state.now if state.gathered_at is None else state.gathered_at
        others = [report for pod, report in ready.items() if pod != settings.pod]
        if keeper.has_read_since(state.gathered_at):
            keeper.acquire(others, state.tally._replace(generations=state.tally.generations + 1))
        state.cause = keeper.obstacle(state.now)
        _give_up_on_volume(state)


def _start(state: Coordinator, ready: dict[int, Report]) -> None:
    # A pod that was lost and is back was not killed, so no budget of the Job's has counted that.
    came_back = any(each.was_lost and _participant(state, ready[pod]) for pod, each in state.participants.items())
    state.tally = state.tally._replace(generations=state.tally.generations + 1)
    if came_back:
        state.tally, ending = budgets.count_silence(state.settings, state.tally)
        if ending:
            _end(state, ending)
            return
    assignments = _assign(state.settings, list(ready.values()))
    state.participants = {pod: Participant(ready[pod], each) for pod, each in zip(ready, assignments)}
    state.watchdog = Watchdog(warned_at=state.now)
    _enter(state, Stage.RUNNING)


def _assign(settings: Settings, reports: list[Report]) -> list[Assignment]:
    # The leader's agent reaches it by loopback, which is of no use to the others.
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
    )
    assignments, first_rank = [], 0
    for node_rank, endpoint in enumerate(endpoints):
        assignments.append(shared._replace(node_rank=node_rank, first_rank=first_rank))
        first_rank += endpoint.processes
    return assignments


def _note_progress(state: Coordinator) -> None:
    # Only rank 0 knows what is saved, and it is on the first pod that has workers.
    state.progress = next(filter(None, (each.progress for each in _reports(state))), state.progress)
    if budgets.has_progressed(state.tally, state.progress) and any(each.progress for each in _reports(state)):
        had_spent = state.tally.crashes or state.tally.silences
        state.tally = Tally(generations=state.tally.generations, progress=state.progress)
        if had_spent:
            state.keeper.note_progress(state.tally)


def _supervise(state: Coordinator) -> None:
    everyone = state.participants.values()
    # One that is told to stop after its workers have succeeded is no reason to stop the others.
    done = (Phase.FINISHING, Phase.SUCCEEDED)
    if leaving := [each for each in everyone if each.report.is_leaving and _phase(state, each) not in done]:
        _stop_for_leaving(state, leaving)
    elif state.stage is Stage.STOPPING:
        return
    elif failure := _first_failure(state):
        # A fatal error is said once, as the run's last words.
        cause = Cause(failure.reason, f"{failure.who} has met an error") if failure.is_fatal else failure.cause
        _stop(state, cause, ABORT_SECONDS)
    elif any(_phase(state, each) is Phase.IDLE for each in everyone):
        _stop(state, Cause(Reason.CRASHED, "a pod's workers have ended"), ABORT_SECONDS)
    else:
        if state.now - state.since > budgets.seconds_to_recover(state.lasted):
            state.restart = Cause()
        running = [each for each in _reports(state) if each.phase is Phase.RUNNING]
        if stall := state.watchdog.watch(state.settings, state.now, running):
            _stop(state, stall, ABORT_SECONDS)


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
        state.cause = cause


def _conclude(state: Coordinator) -> None:
    """All workers have ended. Only now is it certain whether an error was a crash, or followed from a lost pod."""
    if all(_phase(state, each) is Phase.SUCCEEDED for each in state.participants.values()):
        _enter(state, Stage.FINISHING)
        return
    failure, progress = _first_failure(state), [each.progress for each in _reports(state) if each.progress]
    state.tally, state.restart = budgets.after_generation(state.tally, progress, state.lasted), Cause()
    if failure.is_fatal:
        state.ending = state.ending or Ending(contract.EXIT_WRONG_SETTINGS, failure.cause)
    elif state.cause.reason in _DISRUPTIONS:
        state.tally = state.tally._replace(early_error="")
    else:
        stalled = state.cause.reason == Reason.STALLED
        cause = failure.cause if failure and not stalled else state.cause
        early_error = "" if stalled else budgets.early_error(failure, progress, state.lasted)
        state.tally, state.restart, state.ending = budgets.count_crash(state.settings, state.tally, cause, early_error)
    state.keeper.release(state.tally)
    if state.ending:
        _end(state, state.ending)
    else:
        _enter(state, Stage.RENDEZVOUS)


def _finish(state: Coordinator) -> None:
    """Every pod has put its results on the volume. The marker may follow, unless the lease was lost meanwhile."""
    if state.keeper.has_read_since(state.since):
        state.keeper.write(FINISHED)
    state.cause = state.keeper.obstacle(state.now)
    _give_up_on_volume(state)


def _give_up_on_volume(state: Coordinator) -> None:
    """A network volume has bad moments. It is waited for as long as a missing pod is."""
    if min(state.keeper.stuck_seconds(state.now), state.now - state.since) > state.settings.meet_seconds:
        message = f"giving up after {state.settings.meet_seconds:g} s: {state.keeper.problem}"
        _end(state, exits.gave_up(Reason.VOLUME, message))


def _end(state: Coordinator, ending: Ending) -> None:
    state.keeper.release(state.tally._replace(progress=state.progress))
    state.ending = ending
    _enter(state, Stage.ENDED)


def _enter(state: Coordinator, stage: Stage) -> None:
    state.stage, state.since, state.cause, state.gathered_at = stage, state.now, Cause(), None


# What the pods are told.


def _command(state: Coordinator) -> Command:
    """The part that is the same for all."""
    command = Command(state.settings.gang, cause=state.cause, restarts=max(state.tally.generations - 1, 0))
    if state.stage is Stage.ENDED and state.ending:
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
        cause=state.keeper.obstacle(state.now) or watchdog.stall or state.restart,
        stacks_wanted=watchdog.wanted,
        stacks_round=watchdog.answered,
        stragglers=watchdog.stragglers,
    )


def _send(state: Coordinator, command: Command, pod: int) -> Send:
    peer = state.peers[pod]
    if command.generation and (participant := _participant(state, peer.report)):
        command = command._replace(assignment=participant.assignment)
    elif command.generation:
        cause = Cause(Reason.HANDOVER, "waiting for the other pods' workers to end")
        command = Command(command.gang, cause=cause, restarts=command.restarts)
    return Send(peer.connection, command._replace(acknowledged=peer.report.sent_at, progress=state.progress))


def _announce(state: Coordinator) -> list[Send]:
    """Each report is answered anyway, but a new action must not wait for that."""
    command, last = _command(state), state.announced
    state.announced = command
    if command == last or (last and command.action is last.action is Action.WAIT):
        return []
    return [_send(state, command, pod) for pod in state.peers]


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


def _first_failure(state: Coordinator) -> Failure:
    return min(filter(None, (each.failure for each in _reports(state))), key=Failure.precedence, default=Failure())


def _is_over(state: Coordinator, participant: Participant) -> bool:
    is_fenced = participant.over_at is not None and state.now >= participant.over_at
    return is_fenced or _phase(state, participant) in (Phase.IDLE, Phase.SUCCEEDED)
