"""Connects a pod's decisions to the leader, its runner and the volume. Nothing here blocks the heartbeat."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from torchgang_gang import agent_state as decisions
from torchgang_gang.event_loop import Background, EventLoop
from torchgang_gang.exits import Ending
from torchgang_gang.link import Link
from torchgang_gang.protocol import ABORT_SECONDS, FENCE_MARGIN_SECONDS, Action, Failure, Phase, Tick
from torchgang_gang.settings import Settings
from torchgang_runtime import contract
from torchgang_runtime.events import Reason
from torchgang_workers.results import PodGeneration, Results
from torchgang_workers.runner import CannotFork, Runner, WorkerLaunch

from .narrator import Narrator
from .store import Store

POLL_SECONDS = 0.05
# While all is well. On CPUs, each look takes a core from a rank that all the others wait for.
STEADY_POLL_SECONDS = 0.5


def _kernel_fence(state: decisions.AgentState) -> float:
    """After the agent's own, which ends the workers in better order, and before the leader counts on it."""
    return state.fence_at + FENCE_MARGIN_SECONDS / 2 if state.report.phase is Phase.RUNNING else math.inf


class Agent:
    def __init__(
        self,
        settings: Settings,
        experiment: Path,
        runner: Runner,
        results: Results,
        store: Store | None,
        narrator: Narrator,
        loop: EventLoop,
        on_joining: Callable[[], None],
    ) -> None:
        self._on_joining: Callable[[], None] | None = on_joining
        self._settings, self._loop, self._runner, self._results = settings, loop, runner, results
        self.state = decisions.begin(settings, runner.prepare(), time.time(), time.monotonic())
        self.narrator = narrator
        self._link = Link(settings, experiment, loop, self._handle, results.conclude)
        self._current = PodGeneration()
        self._is_polling, self._is_warm = False, runner.is_warm  # only the runner's thread uses these
        self.state.report = self.state.report._replace(is_warm=self._is_warm)
        self._store = store
        if store:
            store.open(loop, lambda holdings: self.post(decisions.Looked, holdings))
            self.state.report = self.state.report._replace(holdings=store.holdings)
        self._runner_thread = Background(loop, self._poll_runner)
        self._volume_thread = Background(loop, self._tend_results)

    def post(self, kind: Callable[..., decisions.Input], *fields: object) -> None:
        """From any thread, or from a signal handler."""
        self._loop.post(lambda: self._handle(kind(time.monotonic(), *fields)))

    def poll_soon(self) -> None:
        self._runner_thread.submit(lambda: None)

    def run(self) -> Ending:
        while True:
            self._handle(Tick(time.monotonic()))
            if self.state.may_exit:
                break
            self._link.tick()
            self._loop.run_once(self._seconds_to_wait())
        deadline = (self.state.signalled_at or time.monotonic()) + self._settings.grace_seconds - 1
        self._link.leave(deadline, POLL_SECONDS)
        assert self.state.ending
        return self.state.ending

    @property
    def _are_workers_steady(self) -> bool:
        state = self.state
        return state.report.phase is Phase.RUNNING and not state.stop and not state.report.failure

    def _seconds_to_wait(self) -> float:
        state = self.state
        is_steady = self._link.is_steady and (self._are_workers_steady or not state.is_busy)
        wait = min(STEADY_POLL_SECONDS if is_steady else POLL_SECONDS, self._settings.heartbeat_seconds)
        silent_at = state.heard_at and state.heard_at + self._settings.silence_seconds
        deadlines = (at - state.now for at in (state.fence_at, silent_at, state.election.search_at) if at)
        return min([wait, *(seconds + 0.001 for seconds in deadlines if seconds >= 0)])

    def _handle(self, event: decisions.Input) -> None:
        if self.state.may_exit:
            return
        before = self.state
        self.state, effects = decisions.step(before, event)
        if self._on_joining and self.state.command and self.state.command.action is not Action.WAIT:
            self._volume_thread.submit(self._on_joining)
            self._on_joining = None
        if self.state.report.generation == self._current.generation:
            self._current.fence_at = self.state.fence_at
        if _kernel_fence(self.state) != _kernel_fence(before):
            self._runner.fence.put_off(_kernel_fence(self.state))
        if self._store:
            progress = self.state.report.progress
            self._store.is_training = self._are_workers_steady and progress.step > progress.resumed
            self._store.obey(self.state.orders)
        self.narrator.follow(before, self.state, self._link.problem)
        for effect in effects:
            self._carry_out(effect)

    def _carry_out(self, effect: decisions.Effect) -> None:
        current = self._current
        if isinstance(effect, decisions.Start):
            self._current = started = PodGeneration(effect.generation, effect.assignment, fence_at=self.state.fence_at)
            self._runner_thread.submit(lambda: self._start(effect, started))
        elif isinstance(effect, decisions.Stop):
            self._let_a_save_finish(current, effect.deadline - time.monotonic())
            current.stopped.set()
            self._runner_thread.submit(lambda: self._runner.stop(effect.deadline) if self._is_polling else None)
        elif isinstance(effect, decisions.TakeStacks):
            self._runner_thread.submit(lambda: self._runner.take_stacks(effect.round) if self._is_polling else None)
        elif isinstance(effect, decisions.KeepResults):
            current.stopped.set()
            self._volume_thread.submit(lambda: self._keep_results(current, has_succeeded=effect.has_succeeded))
        elif isinstance(effect, decisions.DropResults):
            current.stopped.set()
            current.dropped.set()
        else:
            self._link.carry_out(effect, self.state.waiting_since)

    def _let_a_save_finish(self, current: PodGeneration, grace: float) -> None:
        """For half of the grace period at the most. A script that reports its steps knows when it may stop."""

        def wait(until: float) -> None:
            self._results.await_save(current, until)
            self.poll_soon()

        if current.stopped.is_set() or self.state.report.progress or grace <= ABORT_SECONDS:
            current.may_signal.set()
        else:
            threading.Thread(target=wait, args=[time.monotonic() + grace / 2], daemon=True).start()

    # In the other threads.

    def _start(self, start: decisions.Start, current: PodGeneration) -> None:
        def note_activity(*, is_preparing: bool = True) -> None:
            self.post(decisions.Observed, decisions.Observation(time.monotonic(), is_preparing=is_preparing))

        failure = Failure()
        try:
            checkpoint = self._results.prepare(current, note_activity)
            note_activity(is_preparing=False)
            launch = WorkerLaunch(start.generation, start.assignment, checkpoint, current.stopped, current.may_signal)
            if self._runner.fence.renew():
                self._runner.fence.put_off(_kernel_fence(self.state))
            self._is_polling = not current.stopped.is_set() and self._runner.start(launch)
        except CannotFork as error:
            failure = Failure(Reason.HANDOVER, f"pod {self._settings.pod}", str(error))
            self.post(decisions.Prepared, self._runner.prepare())
        except contract.SettingsError as error:
            failure = Failure(Reason.VOLUME, f"pod {self._settings.pod}", str(error))
        if self._is_polling:
            self._volume_thread.submit(lambda: None)
        else:
            self.post(decisions.Observed, decisions.Observation(failure=failure, are_gone=True))

    def _poll_runner(self) -> float | None:
        if self._is_warm != self._runner.is_warm:
            self._is_warm = not self._is_warm
            self.post(decisions.Warmed, self._is_warm)
        if not self._is_polling:
            return None if self._is_warm else POLL_SECONDS
        seen = self._runner.poll()
        if seen.are_gone:
            self._is_polling = False
            if self._store:
                self._store.tidy()
            self.post(decisions.Prepared, self._runner.prepare())
        self.post(decisions.Observed, seen)
        is_steady = self._are_workers_steady and self.state.stacks_round == seen.stacks_round
        return min(STEADY_POLL_SECONDS, self._settings.progress_seconds) if is_steady else POLL_SECONDS

    def _tend_results(self) -> float | None:
        current = self._current
        return self._results.tend(current, lambda: self.post(decisions.CheckpointFound, current.generation))

    def _keep_results(self, current: PodGeneration, *, has_succeeded: bool) -> None:
        error = self._results.keep(
            current,
            lambda: self.post(decisions.ResultsAdvanced, current.generation),
            lambda: self.post(decisions.CheckpointFound, current.generation),
            has_succeeded=has_succeeded,
        )
        self.post(decisions.ResultsKept, current.generation, error)
