"""Connects a pod's decisions to the leader, its runner and the volume. Nothing here blocks the heartbeat."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from torchgang_runtime import lease

from . import agent_state as decisions
from .agent_status import Narrator
from .connection import Connection
from .event_loop import Background, EventLoop
from .log import Log
from .protocol import Command, Phase, Tick
from .results import Results
from .runner import Runner
from .settings import LEADER, Settings

POLL_SECONDS = 0.05
# While all is well. On CPUs, each look takes a core from a rank that all the others wait for.
STEADY_POLL_SECONDS = 0.5


class Agent:
    def __init__(
        self, settings: Settings, experiment: Path, runner: Runner, results: Results, log: Log, loop: EventLoop
    ) -> None:
        self._settings, self._experiment, self._loop = settings, experiment, loop
        self._runner, self._results = runner, results
        self.state = decisions.begin(settings, runner.prepare(), time.time(), time.monotonic())
        self.narrator = Narrator(log)
        self._connection: Connection[Command] | None = None
        self._dial_problem = "it does not answer"
        self._is_dialling = threading.Event()
        self._dropped = threading.Event()
        self._is_polling = False  # only the runner's thread uses this
        self._runner_thread = Background(loop, self._poll_runner)
        self._dial_thread, self._volume_thread = Background(loop), Background(loop)

    @property
    def is_steady(self) -> bool:
        return self.state.report.phase is not Phase.FINISHING and not self.state.stop and not self.state.report.failure

    def post(self, kind: Callable[..., decisions.Input], *fields: object) -> None:
        """From any thread, or from a signal handler."""
        self._loop.post(lambda: self._handle(kind(time.monotonic(), *fields)))

    def poll_soon(self) -> None:
        self._runner_thread.submit(lambda: None)

    def tick(self) -> None:
        self._handle(Tick(time.monotonic()))

    def hang_up(self) -> None:
        if self._connection:
            self._loop.close(self._connection.socket)
            self._connection = None

    def _handle(self, event: decisions.Input) -> None:
        if self.state.may_exit:
            return
        before = self.state
        self.state, effects = decisions.step(before, event)
        self.narrator.follow(before, self.state, self._dial_problem)
        for effect in effects:
            self._carry_out(effect)

    def _carry_out(self, effect: decisions.Effect) -> None:
        if isinstance(effect, decisions.Tell) and self._connection:
            self._connection.send(effect.report)
        elif isinstance(effect, decisions.Dial):
            self._is_dialling.set()
            self._dial_thread.submit(self._dial)
            self._volume_thread.submit(self._look_for_marker)
        elif isinstance(effect, decisions.HangUp):
            self.hang_up()
        elif isinstance(effect, decisions.Start):
            self._runner_thread.submit(lambda: self._start(effect))
        elif isinstance(effect, decisions.Stop):
            self._runner_thread.submit(lambda: self._runner.stop(effect.deadline) if self._is_polling else None)
        elif isinstance(effect, decisions.TakeStacks):
            self._runner_thread.submit(lambda: self._runner.take_stacks(effect.round) if self._is_polling else None)
        elif isinstance(effect, decisions.KeepResults):
            self._dropped = dropped = threading.Event()
            self._volume_thread.submit(lambda: self._keep_results(effect, dropped))
        elif isinstance(effect, decisions.DropResults):
            self._dropped.set()

    def _adopt(self, peer: socket.socket, address: str, leader_address: str) -> None:
        if self.state.may_exit:
            peer.close()
            return
        self._connection = Connection(peer, Command, self._settings.gang)
        self._loop.watch(peer, self._read)
        self._handle(decisions.Connected(time.monotonic(), address, leader_address))

    def _read(self) -> None:
        connection = self._connection
        assert connection
        for command in connection.receive()[-1:]:
            self._handle(decisions.Commanded(time.monotonic(), command))
        if connection.is_closed and self._connection:
            self._handle(decisions.Disconnected(time.monotonic()))

    # In the other threads.

    def _dial(self) -> None:
        settings = self._settings
        host = "127.0.0.1" if settings.pod == LEADER else settings.leader_host
        while True:
            try:
                peer = socket.create_connection((host, settings.port), timeout=1)
                addresses = peer.getsockname()[0], peer.getpeername()[0]
                break
            except (socket.gaierror, UnicodeError):
                self._dial_problem = f"{host} is not in DNS"
            except OSError as error:
                self._dial_problem = f"{host}:{settings.port} does not answer ({error.strerror or error})"
            # Each try is several DNS queries, from every pod.
            time.sleep(0.2 if settings.nodes <= 64 else 1.0)
        self._dial_problem = "it does not answer"
        self._is_dialling.clear()
        self._loop.post(lambda: self._adopt(peer, *addresses))

    def _look_for_marker(self) -> None:
        """A leader that has finished the run is gone for good."""
        time.sleep(0.5)
        if self._is_dialling.is_set():
            with contextlib.suppress(OSError):
                if lease.is_finished(self._experiment):
                    self.post(decisions.FoundFinished)
            self._volume_thread.submit(self._look_for_marker)

    def _start(self, start: decisions.Start) -> None:
        self._runner.start(start.generation, start.assignment)
        self._is_polling = True

    def _poll_runner(self) -> float | None:
        if not self._is_polling:
            return None
        seen = self._runner.poll()
        if seen.are_gone:
            self._is_polling = False
            self.post(decisions.Prepared, self._runner.prepare())
        self.post(decisions.Observed, seen)
        is_steady = self.is_steady and self.state.stacks_round == seen.stacks_round
        return min(STEADY_POLL_SECONDS, self._settings.progress_seconds) if is_steady else POLL_SECONDS

    def _keep_results(self, order: decisions.KeepResults, dropped: threading.Event) -> None:
        error = self._results.keep(
            order.node_rank, dropped, lambda: self.post(decisions.ResultsAdvanced, order.generation)
        )
        self.post(decisions.ResultsKept, order.generation, error)
