"""Keeps the experiment's record on the volume: its status and cost, and each change of its definition.

The pods with node ranks 0 and 1 both do, so that one's sudden death does not hide how far the run had got.
"""

from __future__ import annotations

import contextlib
import threading
import time
from pathlib import Path

from torchgang_gang.agent_state import AgentState
from torchgang_gang.protocol import Action, Phase
from torchgang_gang.settings import Settings
from torchgang_runtime import contract
from torchgang_runtime.events import Cost, Event
from torchgang_runtime.log import Log
from torchgang_runtime.stored_status import STORE_SECONDS, StoredStatus, read_statuses, store_status

from .cost import Account, GenerationView
from .definition import Definition

RETRY_SECONDS = 1.0


class Recorder:
    """Only its own thread touches the volume. A record that cannot be written never holds up or fails the run."""

    def __init__(self, settings: Settings, experiment: Path, definition: Definition, log: Log) -> None:
        self._settings, self._experiment, self._definition, self._log = settings, experiment, definition, log
        self._view: GenerationView | None = None
        self._account: tuple[int, Account] | None = None  # with the generation that it was read for
        self._started_at = time.time()
        self._last: Event | None = None
        self._is_running = self._is_closing = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def follow(self, state: AgentState) -> None:
        report, view, command = state.report, self._view, state.command
        is_running = report.phase is Phase.RUNNING
        if is_running and not (view and view.number == report.generation) and state.assignment.node_rank < 2:
            view = GenerationView(report.generation, state.assignment.node_rank, self._settings.nodes)
        if view is None or view.number != report.generation or (command and command.action is Action.STAND_BY):
            self._view = None
            return
        if command and command.membership.nodes:
            view = view._replace(pods=command.membership.nodes + command.membership.standby)
        is_news = is_running != self._is_running or bool(report.progress) != bool(view.progress)
        self._view = view.noting(report.progress, time.time())._replace(metrics=state.observation.metrics)
        self._is_running = is_running
        if self._thread.ident is None:
            self._thread.start()
        if is_news:
            self._wake.set()

    def complete(self, event: Event) -> Event:
        """With the cost and the metrics, if this pod knows them."""
        known = self._status(event, self._view)
        return event._replace(cost=known.cost if known else Cost(), metrics=known.metrics if known else ())

    def close(self, last: Event, seconds: float) -> None:
        self._last, self._is_closing = last, True
        self._wake.set()
        if self._thread.ident:
            self._thread.join(seconds)

    def recall(self, event: Event) -> Event:
        """For an experiment that had finished before this pod began."""
        stored = read_statuses(self._experiment)
        own = [each.event.cost for each in stored if each.revision == self._settings.revision]
        last = stored[-1].event if stored else event
        return event._replace(progress=last.progress, metrics=last.metrics, cost=own[-1] if own else Cost())

    def _status(self, event: Event, view: GenerationView | None) -> Event | None:
        read = self._account
        return read[1].status(event, view, time.time()) if view and read and read[0] == view.number else None

    def _work(self) -> None:
        pause, is_last = 0.0, False
        while not is_last:
            self._wake.wait(pause)
            self._wake.clear()
            pause, is_last = RETRY_SECONDS, self._is_closing
            with contextlib.suppress(OSError, contract.SettingsError):
                if view := self._view:
                    self._store(view)
                pause = STORE_SECONDS

    def _store(self, view: GenerationView) -> None:
        settings = self._settings
        if not self._account or self._account[0] != view.number:
            earlier = tuple(each for each in read_statuses(self._experiment) if each.event.generation < view.number)
            self._account = view.number, Account(settings.revision, settings.job, self._started_at, earlier)
        event = self._account[1].status(self._last or self._log.status, view, time.time())
        store_status(self._experiment, view.node_rank, StoredStatus(settings.revision, settings.job, event))
        if view.node_rank == 0:
            step = view.progress.resumed if view.progress else event.progress.saved if event.progress else None
            self._definition.note(view.number, step, settings.revision, self._log)
