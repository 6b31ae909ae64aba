"""One pod's decisions: when its workers start and stop, what it reports, and when it exits.

`step` is pure, like the coordinator's. agent.py feeds it, and so does the tests' simulation.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Union

from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.latest_metrics import Metric
from torchgang_runtime.progress import Progress
from torchgang_runtime.snapshots import Share

from . import exits
from .election import Deposed, Dial, Election, NoAnswer, ReadTerm, Stand, Stood, TermRead
from .exits import Ending
from .keeper import SLOW_SECONDS
from .protocol import (
    ABORT_SECONDS,
    Action,
    Assignment,
    Command,
    Endpoint,
    Failure,
    Holdings,
    Orders,
    Phase,
    Report,
    Tick,
    Trace,
)
from .settings import LEADER, Settings
from .wording import did_not_arrive

# A signal to all of a pod's processes reaches them one by one, and the script may exit 0 before it reaches us.
SETTLE_SECONDS = 0.5
UNKILLABLE_SECONDS = 70.0
LEADERLESS_SECONDS = 10.0  # after which a pod flushes all it holds, though another may write the same


class Observation(NamedTuple):
    """What a runner sees of its workers."""

    active_at: float = 0.0  # their last step or, if they report none, their last output
    progress: Progress = Progress()
    metrics: tuple[Metric, ...] = ()
    failure: Failure = Failure()
    stacks_round: int = 0
    traces: tuple[Trace, ...] = ()
    are_gone: bool = False
    exited_0: bool = False
    were_killed: bool = False
    is_killing: bool = False
    is_preparing: bool = False  # their files, before they start. Then `active_at` is when that last advanced


class Connected(NamedTuple):
    now: float
    address: str
    leader_address: str


class Commanded(NamedTuple):
    now: float
    command: Command


class Disconnected(NamedTuple):
    now: float


class FoundFinished(NamedTuple):
    """The leader cannot be reached, and the volume says why."""

    now: float


class Prepared(NamedTuple):
    now: float
    endpoint: Endpoint


class Warmed(NamedTuple):
    now: float
    is_warm: bool


class CheckpointFound(NamedTuple):
    now: float
    generation: int


class Observed(NamedTuple):
    now: float
    observation: Observation


class Looked(NamedTuple):
    now: float
    holdings: Holdings


class ResultsAdvanced(NamedTuple):
    now: float
    generation: int


class ResultsKept(NamedTuple):
    now: float
    generation: int
    error: str


class Signalled(NamedTuple):
    now: float


class StacksAsked(NamedTuple):
    now: float


class HangUp(NamedTuple):
    pass


class Tell(NamedTuple):
    report: Report


class Start(NamedTuple):
    generation: int
    assignment: Assignment


class Stop(NamedTuple):
    deadline: float  # for SIGKILL


class TakeStacks(NamedTuple):
    round: int


class KeepResults(NamedTuple):
    generation: int
    has_succeeded: bool


class DropResults(NamedTuple):
    pass


Input = Union[
    Tick,
    Connected,
    Commanded,
    Disconnected,
    FoundFinished,
    TermRead,
    Stood,
    NoAnswer,
    Deposed,
    Prepared,
    Warmed,
    CheckpointFound,
    Observed,
    Looked,
    ResultsAdvanced,
    ResultsKept,
    Signalled,
    StacksAsked,
]
Effect = Union[Dial, ReadTerm, Stand, HangUp, Tell, Start, Stop, TakeStacks, KeepResults, DropResults]


@dataclass
class AgentState:
    settings: Settings
    report: Report
    now: float
    waiting_since: float  # for a leader or, in an elastic run, for training
    election: Election = field(default_factory=Election)
    heard_at: float | None = None  # None while not connected
    command: Command | None = None  # the last on this connection
    led_at: float = 0.0  # when the last command of this generation came
    told: Report | None = None
    assignment: Assignment = Assignment()
    observation: Observation = Observation()
    fence_at: float = math.inf  # the workers may not run past this, unless their leader answers again
    stop: Cause = Cause()  # why this generation's workers were stopped
    kill_at: float = math.inf
    drop_at: float = math.inf  # the volume is not this generation's to write to after this
    is_released: bool = False
    stacks_round: int = 0
    finishing_at: float = 0.0  # when the workers were seen to exit 0, or their results last advanced
    is_keeping: bool = False
    signalled_at: float | None = None
    ending: Ending | None = None
    orders: Orders = Orders()  # for the store
    ordered_at: float = 0.0
    leave_by: float = math.inf

    @property
    def is_busy(self) -> bool:
        return self.report.is_busy

    @property
    def is_handing_over(self) -> bool:
        """Steps would be lost if the pod went now."""
        holdings, orders = self.report.holdings, self.orders
        if self.command and self.command.orders.is_given:
            # One that holds nothing stays too, or its Job would end the others' flush.
            return bool(orders.latest or holdings.held) and not orders.may_leave
        owed = [each for each in holdings.held if each.snapshot.name in orders.latest and not each.is_committed]
        return not (holdings.problem or orders.may_leave) and any(each.flushed != each.shares for each in owed)

    @property
    def may_exit(self) -> bool:
        if self.ending is None or self.is_busy:
            return False
        return not self.ending.status or self.now >= self.leave_by or not self.is_handing_over


def begin(settings: Settings, endpoint: Endpoint, started_at: float, now: float) -> AgentState:
    return AgentState(settings, Report(settings.gang, settings.pod, started_at, endpoint=endpoint), now, now)


def step(before: AgentState, event: Input) -> tuple[AgentState, list[Effect]]:
    state, effects = copy.copy(before), list[Effect]()
    state.now, state.election = event.now, copy.copy(before.election)
    _hear(state, event, effects)
    _mind_connection(state, effects)
    if state.command:
        _obey(state, state.command, effects)
    if state.report.phase is Phase.RUNNING:
        _mind_workers(state)
    elif state.report.phase is Phase.FINISHING:
        _mind_results(state, effects)
    if state.report.phase is Phase.SAVING:
        _mind_saving(state, effects)
    _mind_wait(state)
    _mind_store(state)
    _tell(state, effects)
    return state, effects


def _hear(state: AgentState, event: Input, effects: list[Effect]) -> None:
    report = state.report
    if isinstance(event, Connected):
        state.heard_at = state.now
        _amend(state, endpoint=report.endpoint._replace(address=event.address), leader_address=event.leader_address)
    elif isinstance(event, Commanded):
        state.command, state.heard_at = event.command, event.command.acknowledged
        state.election.follow(event.command.term)
        state.led_at = state.now if event.command.generation else state.led_at
        _amend(state, echo=event.command.stamp)
        if event.command.orders.is_given or event.command.ending == exits.REPLACED:
            state.orders, state.ordered_at = event.command.orders, state.now
    elif isinstance(event, Looked):
        _amend(state, holdings=event.holdings)
    elif isinstance(event, Disconnected):
        if state.command and state.command.generation == report.generation:
            _amend(state, saw_leader_end=True)
        _hang_up(
            state, Cause(Reason.POD_LOST, f"pod {state.election.pod} has gone"), state.settings.orphan_seconds, effects
        )
    elif isinstance(event, (TermRead, Stood, NoAnswer, Deposed)):
        effects += state.election.hear(state.settings, event, report)
    elif isinstance(event, Warmed):
        _amend(state, is_warm=event.is_warm)
    elif isinstance(event, CheckpointFound) and event.generation == report.generation:
        _amend(state, checkpoints=report.checkpoints + 1)
    elif isinstance(event, FoundFinished):
        _end(state, exits.FINISHED)
    elif isinstance(event, Prepared):
        _amend(state, endpoint=event.endpoint._replace(address=report.endpoint.address))
    elif isinstance(event, Observed) and report.phase is Phase.RUNNING:
        _observe(state, event.observation, effects)
    elif (
        isinstance(event, (ResultsAdvanced, ResultsKept)) and state.is_keeping and event.generation == report.generation
    ):
        state.finishing_at = state.now
        if isinstance(event, ResultsKept):
            _conclude_results(state, event.error)
    elif isinstance(event, Signalled) and state.signalled_at is None:
        state.signalled_at = state.now
        # Before the leader's own deadline, which must still record the generation's end.
        state.leave_by = state.now + state.settings.grace_seconds - 1.5
        state.drop_at = min(state.drop_at, state.leave_by)
        before = f" (before that: {state.stop.message})" if state.stop and state.is_busy else ""
        _end(state, Ending(contract.EXIT_STOPPED, Cause(Reason.STOPPED, f"told to stop{before}")))
        _stop(state, Cause(Reason.STOPPED, "this pod was told to stop"), state.settings.save_seconds, effects)
    elif isinstance(event, StacksAsked):
        _amend(state, stacks_asked=report.stacks_asked + 1)


def _mind_connection(state: AgentState, effects: list[Effect]) -> None:
    silent = Cause(Reason.POD_LOST, f"pod {state.election.pod} has gone silent")
    command = state.command
    if state.heard_at is not None and state.now - state.heard_at > state.settings.silence_seconds:
        _hang_up(state, silent, 0.0, effects)
    elif command and command.generation == state.report.generation:
        state.fence_at = _permit(state, command)
        silent = (
            Cause(Reason.POD_LOST, "a pod has gone silent")
            if command.lag > state.now - command.acknowledged
            else silent
        )
    # At once: the leader, or the next one, counts on it before it starts anew.
    if state.now > state.fence_at and state.is_busy:
        _stop(state, silent, 0.0, effects)
        _amend(state, was_fenced=True)
    effects += state.election.search(state.settings, state.now)


def _permit(state: AgentState, command: Command) -> float:
    return command.acknowledged + state.settings.silence_seconds - command.lag


def _hang_up(state: AgentState, cause: Cause, grace: float, effects: list[Effect]) -> None:
    if not state.settings.orphan_seconds:
        # The leader may be alive. It takes this pod for dead once the connection ends, and goes on without it.
        state.drop_at = state.now
    _stop(state, cause, grace, effects)
    effects.append(HangUp())
    there = state.command.membership if state.command else None
    _amend(state, echo=0.0, parted_at=state.led_at, company=there.nodes + there.standby if there else 0)
    state.heard_at = state.command = state.told = None
    state.election.lose_leader(state.settings, state.now)


def _obey(state: AgentState, command: Command, effects: list[Effect]) -> None:
    if command.action is Action.EXIT:
        _end(state, command.ending)
        state.drop_at = state.now
        _stop(state, command.ending.cause, 0.0, effects)
    elif command.action in (Action.WAIT, Action.STAND_BY):
        return
    elif command.generation != state.report.generation:
        if not state.ending and not state.is_busy:
            _enter(state, command, effects)
    elif command.action is Action.STOP:
        _stop(state, command.cause, command.grace, effects)
        if command.cause.reason == Reason.SUPERSEDED:
            state.drop_at = min(state.drop_at, state.now + command.grace)
    elif state.report.phase is not Phase.RUNNING or state.stop:
        return
    elif command.action is Action.RELEASE and not state.is_released:
        state.is_released, state.kill_at = True, state.now
        effects.append(Stop(state.now))
    elif command.stacks_wanted > state.stacks_round:
        state.stacks_round = command.stacks_wanted
        effects.append(TakeStacks(command.stacks_wanted))


def _enter(state: AgentState, command: Command, effects: list[Effect]) -> None:
    """Keep who this pod is, and forget how the last generation went."""
    last, is_late = state.report, state.now > _permit(state, command)
    runs = command.action is Action.RUN and not is_late
    state.report = Report(
        *last[:3],
        endpoint=last.endpoint,
        leader_address=last.leader_address,
        is_warm=last.is_warm,
        echo=last.echo,
        stacks_asked=last.stacks_asked,
        holdings=last.holdings,
        generation=command.generation,
        node_rank=command.assignment.node_rank,
        phase=Phase.RUNNING if runs else Phase.IDLE,
        was_fenced=is_late,
    )
    state.assignment, state.observation = command.assignment, Observation(active_at=state.now, is_preparing=True)
    state.fence_at, state.kill_at, state.drop_at = _permit(state, command), math.inf, math.inf
    state.stop, state.is_released, state.stacks_round = Cause(), False, 0
    if runs:
        effects.append(Start(command.generation, command.assignment))


def _stop(state: AgentState, cause: Cause, grace: float, effects: list[Effect]) -> None:
    """Once stopping, but to grow, only a grace of 0 changes anything: a save is cut short for no less than a fence."""
    if not state.is_busy:
        return
    deadline = state.now + grace
    if deadline < state.kill_at and (state.stop.reason in ("", Reason.GROWING) or not grace):
        state.kill_at = deadline
        if state.report.phase is Phase.RUNNING:
            effects.append(Stop(deadline))
    state.stop = state.stop or cause


def _observe(state: AgentState, seen: Observation, effects: list[Effect]) -> None:
    # What dies of being released has not failed.
    state.observation = seen = seen._replace(failure=Failure()) if state.is_released else seen
    # Nor has what the kernel has killed at the fence.
    if state.now > state.fence_at:
        state.observation = seen = seen._replace(failure=state.report.failure)
    state.kill_at = min(state.kill_at, state.now) if seen.is_killing else state.kill_at
    _amend(state, progress=seen.progress, failure=seen.failure, stacks_round=seen.stacks_round, traces=seen.traces)
    if seen.failure.reason == Reason.NODE_FAULT:
        _end(state, Ending(contract.EXIT_NODE_FAULT, seen.failure.cause))
        _stop(state, seen.failure.cause, ABORT_SECONDS, effects)
    if seen.are_gone:
        has_succeeded = (seen.exited_0 or state.is_released) and not seen.failure
        state.finishing_at = state.now
        _amend(state, phase=Phase.FINISHING if has_succeeded and not state.stop else Phase.SAVING)


def _mind_workers(state: AgentState) -> None:
    idle, is_preparing = max(state.now - state.observation.active_at, 0.0), state.observation.is_preparing
    _amend(state, idle_seconds=idle, is_held_up=is_preparing and idle > SLOW_SECONDS)
    if is_preparing and idle > state.settings.meet_seconds:
        what = f"the output volume has not given the script its checkpoint for {state.settings.meet_seconds:g} s"
        _amend(state, phase=Phase.IDLE, failure=Failure(Reason.VOLUME, f"pod {state.settings.pod}", what))
    elif state.now - state.kill_at > UNKILLABLE_SECONDS:
        what = "a worker cannot be killed: its GPU or a volume hangs"
        failure = Failure(Reason.NODE_FAULT, f"pod {state.settings.pod}", what)
        _amend(state, phase=Phase.IDLE, failure=failure)
        _end(state, Ending(contract.EXIT_NODE_FAULT, failure.cause))


def _mind_results(state: AgentState, effects: list[Effect]) -> None:
    if not state.is_keeping:
        # Many scripts save and exit 0 on SIGTERM. That is no success.
        if state.stop:
            _amend(state, phase=Phase.SAVING)
        elif state.now - state.finishing_at >= SETTLE_SECONDS:
            state.is_keeping, state.kill_at = True, math.inf
            effects.append(KeepResults(state.report.generation, has_succeeded=True))
    elif state.now >= state.kill_at:
        effects.append(DropResults())
        state.is_keeping = False
        _amend(state, phase=Phase.IDLE)
    elif state.now - state.finishing_at > state.settings.meet_seconds:
        effects.append(DropResults())
        _conclude_results(state, f"the output volume has taken no data for {state.settings.meet_seconds:g} s")


def _mind_saving(state: AgentState, effects: list[Effect]) -> None:
    """The gang waits for this, so that every pod finds the same files at the next start."""
    give_up_at = min(state.drop_at, state.fence_at, state.finishing_at + state.settings.meet_seconds)
    if not state.settings.watches_files or state.now >= give_up_at:
        effects.append(DropResults())
        _conclude_results(state, "")
    elif not state.is_keeping:
        state.is_keeping = True
        effects.append(KeepResults(state.report.generation, has_succeeded=False))


def _mind_wait(state: AgentState) -> None:
    settings, command = state.settings, state.command
    if state.is_busy or (command and not (settings.elects_leader and command.action is Action.WAIT)):
        state.waiting_since = state.now
    elif not settings.elects_leader and state.now - state.waiting_since > settings.meet_seconds:
        _end(state, did_not_arrive([LEADER], settings))
    elif not command and state.now - state.waiting_since > settings.meet_seconds + settings.silence_seconds:
        # The others may be training, so this pod alone gives up.
        message = f"this pod has found no leader for {settings.meet_seconds:g} s: its network or its volume is cut off"
        _end(state, Ending(contract.EXIT_NODE_FAULT, Cause(Reason.NODE_FAULT, message)))


def _mind_store(state: AgentState) -> None:
    orders, progress = state.orders, state.observation.progress
    if not state.command and (state.ending or state.now - state.ordered_at > LEADERLESS_SECONDS):
        held = (each for each in state.report.holdings.held if each.snapshot.name in orders.latest)
        keys = [Share(each.snapshot, number).key for each in held for number in each.shares]
        state.orders = orders._replace(copies=(), flushes=tuple(dict.fromkeys([*orders.flushes, *keys])))
    if progress:
        # A script may go through an earlier loop first, whose steps are others.
        saved, in_memory = (min(step, progress.step) for step in (orders.saved, orders.in_memory))
        _amend(state, progress=progress._replace(saved=max(progress.saved, saved), in_memory=in_memory))


def _conclude_results(state: AgentState, error: str) -> None:
    state.is_keeping = False
    if state.report.phase is Phase.SAVING:
        _amend(state, phase=Phase.IDLE)
    elif error:
        what = f"the training has ended, but its results are not whole: {error}"
        _amend(state, phase=Phase.IDLE, failure=Failure(Reason.VOLUME, f"pod {state.settings.pod}", what))
    else:
        _amend(state, phase=Phase.SUCCEEDED)


def _end(state: AgentState, ending: Ending) -> None:
    state.ending = state.ending or ending
    _amend(state, is_leaving=True)


def _tell(state: AgentState, effects: list[Effect]) -> None:
    """News at once, and what changes all the time with the heartbeat."""
    if state.heard_at is None:
        return
    report, told = state.report, state.told
    if told and state.now - told.sent_at < state.settings.heartbeat_seconds and not _is_news(report, told):
        return
    state.told = report._replace(sent_at=state.now)
    # First, so that the leader knows why the other ranks are about to see this pod's go.
    effects.insert(0, Tell(state.told))


def _is_news(report: Report, told: Report) -> bool:
    steady = report._replace(sent_at=told.sent_at, echo=told.echo, idle_seconds=told.idle_seconds)
    return steady._replace(progress=told.progress) != told


def _amend(state: AgentState, **fields: object) -> None:
    state.report = state.report._replace(**fields)  # type: ignore[arg-type]
