"""Says what has changed in an agent's state: in English for people, and as events for programs."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchgang_gang.agent_state import AgentState
from torchgang_gang.protocol import Action, Phase
from torchgang_gang.wording import waits_for
from torchgang_runtime.events import Cause, Event, Membership, Reason, Straggler
from torchgang_runtime.log import Log
from torchgang_runtime.progress import Progress

from .record import Recorder

REMINDER_SECONDS = 30.0
QUIET_SECONDS = 2.0  # a shorter wait is not worth a line


def _describe(progress: Progress) -> str:
    in_memory = f", {progress.in_memory} in memory" if progress.in_memory > progress.saved else ""
    return f"progress: step {progress.step}/{progress.total or '?'}, saved {progress.saved}{in_memory}"


class Narrator:
    def __init__(self, log: Log, recorder: Recorder, on_stall: Callable[[Cause], None] = lambda _: None) -> None:
        self._log, self._recorder, self._on_stall = log, recorder, on_stall
        self._why_started = self.stall = Cause()
        self._progress = Progress()
        self._restarts = 0
        self._membership = Membership()
        self._is_standing_by = False
        self._stragglers: tuple[Straggler, ...] = ()
        self._idle_since = self._reminded_at = math.nan
        self._reminder = self._trouble = Cause()
        self._stacks_round = 0
        self._rate = 0.0
        self._said_at: tuple[float, int] | None = None  # progress, in English
        self._emitted_at = -math.inf
        self._stepped_at = math.inf
        self._has_warned = False
        self._stopped_at: int | None = None  # the step, until it has been said to be saved
        self.checkpointed_at: float | None = None  # unknown for a script that shows neither steps nor checkpoints

    def follow(self, before: AgentState, state: AgentState, dial_problem: str) -> None:
        self._say_what_is_lost(before, state)
        saved = self._progress.saved
        self._learn(state)
        is_known = self._progress or (state.settings.resume and state.report.generation)
        is_new = self._progress.saved > saved or state.report.checkpoints > before.report.checkpoints
        if is_new or (is_known and self.checkpointed_at is None):
            self.checkpointed_at = state.now
        self._recorder.follow(state)
        if state.report.phase is Phase.RUNNING and state.report.generation != before.report.generation:
            self._started(state)
        elif state.is_busy and state.stop and not before.stop:
            self._emit(state, "stopping", state.stop, f"stopping the workers: {state.stop.message}")
        if before.report.phase is Phase.RUNNING and state.report.phase is not Phase.RUNNING:
            self._ended(state)
        elif state.report.phase in (Phase.RUNNING, Phase.FINISHING, Phase.SUCCEEDED) and not state.stop:
            self._training(before, state)
        elif self._stopped_at == self._progress.kept == self._progress.step:
            self._stopped_at = None
            self._emit(state, "progress", state.stop, _describe(self._progress))
        if not state.is_busy and not state.ending:
            self._waiting(state, dial_problem)
        else:
            self._idle_since = math.nan
        self._note_stall(state)

    def status(self, state: AgentState) -> Event:
        """The part of an event that does not depend on what has happened."""
        report, first = state.report, state.assignment.first_rank
        if report.phase in (Phase.RUNNING, Phase.SAVING):
            doing = "stopping" if state.stop or report.phase is Phase.SAVING else "training"
        elif self._is_standing_by:
            doing = "standby"
        else:
            doing = "waiting" if report.phase is Phase.IDLE else "finishing"
        # mpirun prints for the ranks of all pods.
        has_ranks = report.generation and state.settings.framework != "mpi" and not self._is_standing_by
        status = self._log.status._replace(
            state=doing,
            generation=report.generation,
            restarts=self._restarts,
            ranks=tuple(range(first, first + report.endpoint.processes)) if has_ranks else (),
            progress=self._progress,
            steps_per_second=round(self._rate, 4),
            stragglers=(),
            membership=self._membership,
        )
        return self._recorder.complete(status)

    def _note_stall(self, state: AgentState) -> None:
        """A generation that began because of one has that as its cause too, until it has passed the step."""
        causes = (state.stop, self._trouble) if state.report.phase is Phase.RUNNING else ()
        stall = next((each for each in causes if each.reason == Reason.STALLED and each != self._why_started), Cause())
        if stall and not self.stall and state.assignment.node_rank == 0:
            self._on_stall(stall)
        self.stall = stall

    def _say_what_is_lost(self, before: AgentState, state: AgentState) -> None:
        own, last = state.report.progress, self._progress
        if state.may_exit and state.is_handing_over and state.ending and state.ending.status:
            self._log.say(
                f"warning: the grace period is over before this pod's snapshot is safe, so the steps after "
                f"{last.saved} may be lost. Raise terminationGracePeriodSeconds, or use a faster volume."
            )
        is_first = own and not before.report.progress and state.assignment.node_rank == 0
        has_no_snapshot = state.report.holdings.port and not state.assignment.snapshots
        if is_first and has_no_snapshot and own.resumed < last.step and not own.has_left:
            self._log.say(
                f"warning: the pods that are left have no whole snapshot, so the run goes back from step {last.step} "
                f"to step {own.resumed}, which is the volume's newest"
            )

    def _learn(self, state: AgentState) -> None:
        command, own = state.command, state.report.progress
        if command:
            self._restarts, self._membership = max(self._restarts, command.restarts), command.membership
        self._is_standing_by = command is not None and command.action is Action.STAND_BY and not state.is_busy
        # A new leader may know less than this pod, which was there.
        if command and command.progress and (command.action is not Action.WAIT or not self._progress):
            self._progress = command.progress
        if own and (state.is_busy or own.step >= self._progress.step or state.assignment.node_rank == 0):
            saved = own.saved if state.assignment.node_rank == 0 else max(own.saved, self._progress.saved)
            self._progress = own._replace(saved=saved)

    def _started(self, state: AgentState) -> None:
        assert state.command
        self._trouble, self._stacks_round, self._stragglers = state.command.cause, 0, ()
        self._why_started, self._stopped_at = state.command.cause, None
        self._rate, self._said_at, self._emitted_at = 0.0, None, -math.inf
        self._stepped_at = math.inf  # the wait between two generations is no step
        if self._trouble:
            self._log.say(self._trouble.message)
        nodes, ranks = state.assignment.nodes, state.assignment.world_size
        wanted = state.settings.full_size
        pods = f"all {nodes}" if nodes == wanted else f"{nodes} of {wanted}"
        message = f"generation {state.report.generation}: {pods} pods are here, {ranks} ranks start"
        self._emit(state, "generation", self._trouble, message)

    def _training(self, before: AgentState, state: AgentState) -> None:
        command = state.command if state.command and state.command.generation else None
        if command and command.cause != self._trouble:
            self._trouble, self._stragglers = command.cause, ()
            is_warning = command.cause.reason in (Reason.STALLED, Reason.VOLUME)
            self._emit(state, "status", self._trouble, f"warning: {command.cause.message}" if is_warning else "")
        if command and command.stacks_round > self._stacks_round:
            self._stacks_round, self._stragglers = command.stacks_round, command.stragglers
            self._emit(state, "stacks", self._trouble, waits_for(command.stragglers))
            if self._trouble.reason != Reason.STALLED:
                self._stragglers = ()
        if state.assignment.node_rank > 0 or state.report.phase is not Phase.RUNNING:
            return
        if self._membership != self._log.status.membership:
            self._emit(state, "status", self._trouble, "")
        if state.report.progress != before.report.progress:
            self._warn_of_slow_step(state, before.report.progress)
        if self._progress != self._log.status.progress or (state.report.progress and not self._said_at):
            message = self._describe_progress(state.now)
            if message or state.now - self._emitted_at >= state.settings.progress_seconds:
                self._emitted_at = state.now
                self._emit(state, "progress", self._trouble, message)
        if self._has_first_figures(state):
            self._emit(state, "status", self._trouble, "")

    def _has_first_figures(self, state: AgentState) -> bool:
        """A script that reports no steps brings no event of progress to carry them."""
        said = self._log.status
        if said.cost and (said.metrics or not state.observation.metrics):
            return False
        now = self._recorder.complete(said)
        return (bool(now.cost), bool(now.metrics)) != (bool(said.cost), bool(said.metrics))

    def _describe_progress(self, now: float) -> str:
        progress, rate = self._progress, ""
        if self._said_at and now - self._said_at[0] < REMINDER_SECONDS:
            return ""
        if self._said_at:
            self._rate = max(progress.step - self._said_at[1], 0) / (now - self._said_at[0])
            rate = f", {self._rate:.3f} steps/s"
        self._said_at = now, progress.step
        return _describe(progress) + rate

    def _warn_of_slow_step(self, state: AgentState, last: Progress) -> None:
        seconds, self._stepped_at = state.now - self._stepped_at, state.now
        # A process's first step chooses kernels, and says little about the rest.
        if (
            last.resumed < last.step
            and last.is_training
            and seconds > state.settings.save_seconds
            and not self._has_warned
        ):
            self._has_warned = True
            self._log.say(
                f"warning: a step took {seconds:.0f} s, and a pod that is told to stop has "
                f"{state.settings.save_seconds:g} s. An eviction will lose the steps since the last checkpoint: raise "
                "terminationGracePeriodSeconds, or shorten the checkpoint interval."
            )

    def _ended(self, state: AgentState) -> None:
        progress, message = state.report.progress, ""
        if progress and state.stop and state.assignment.node_rank == 0:
            if progress.kept == progress.step > progress.resumed:
                message = _describe(progress)
            elif state.observation.were_killed and state.stop.reason in (Reason.STOPPED, Reason.SUPERSEDED):
                message = (
                    f"warning: the workers did not stop within {state.settings.save_seconds:g} s, so the steps after "
                    f"{progress.kept} are lost. A step and a save must fit in terminationGracePeriodSeconds."
                )
            elif progress.step > progress.resumed:  # the workers can end before the leader has counted their snapshot
                self._stopped_at = progress.step
        self._emit(state, "progress" if progress else "status", state.stop, message)

    def _waiting(self, state: AgentState, dial_problem: str) -> None:
        if math.isnan(self._idle_since):
            self._idle_since = self._reminded_at = state.now
            self._reminder = Cause()
        if self._is_standing_by:
            self._idle_since = math.nan
            if self._log.status.state != "standby":
                self._emit(state, "status", Cause(), f"standing by: the other pods train{self._until(state)}")
            return
        if state.command is None:
            leader = f"pod {state.election.pod} of {state.settings.revision}"
            cause = Cause(Reason.PEERS_MISSING, f"waiting for {leader}: {dial_problem}")
        else:
            cause = state.command.cause if state.command.action is Action.WAIT else Cause()
        if cause and state.now - self._reminded_at > (REMINDER_SECONDS if cause == self._reminder else QUIET_SECONDS):
            self._reminder, self._reminded_at = cause, state.now
            self._emit(state, "waiting", cause, f"{cause.message} ({state.now - self._idle_since:.0f} s so far)")

    def _until(self, state: AgentState) -> str:
        if self._membership.nodes >= self._membership.wanted or self._progress:
            return ""
        fix = "" if state.settings.resume else " If the script saves on the volume, name its checkpoints in `resume`."
        return f". This one joins after their next checkpoint, or they would lose their work.{fix}"

    def _emit(self, state: AgentState, kind: str, cause: Cause, message: str) -> None:
        stragglers = self._stragglers if state.report.phase is not Phase.IDLE else ()
        self._log.emit(self.status(state)._replace(kind=kind, cause=cause, stragglers=stragglers), message)
