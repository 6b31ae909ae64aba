"""Runs one generation's workers after another. Only the runner's own thread calls it, so it may block."""

from __future__ import annotations

import errno
import math
import os
import signal
import socket
import subprocess
import threading
import time
from enum import Enum
from pathlib import Path
from typing import NamedTuple, Protocol

from torchgang_gang.agent_state import Observation
from torchgang_gang.protocol import ABORT_SECONDS, Assignment, Certainty, Endpoint, Failure
from torchgang_gang.settings import Settings
from torchgang_runtime.events import Reason
from torchgang_runtime.latest_metrics import read_metrics
from torchgang_runtime.log import Log
from torchgang_runtime.progress import open_progress, read_beat, read_progress

from . import gpus, processes
from .environment import Environment
from .failures import Notes
from .fence import Fence
from .output import Relay
from .stacks import Stacks

SEARCH_SECONDS = 2.0  # between two searches for processes that have left their group
REPORT_SECONDS = 10.0  # for torchrun to say how its ranks ended


class WorkerLaunch(NamedTuple):
    generation: int
    assignment: Assignment
    checkpoint: str  # to resume from
    stopped: threading.Event
    may_signal: threading.Event  # after a stop, once the script is not in the middle of a save


class CannotFork(Exception):
    """The other pods count on that, so all must meet again."""


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...


class Runner(Protocol):
    fence: Fence

    @property
    def is_warm(self) -> bool:
        """Whether its workers would start at once."""

    def prepare(self) -> Endpoint:
        """Before each rendezvous."""

    def start(self, launch: WorkerLaunch) -> bool:
        """False if it was stopped before any worker had started."""

    def stop(self, deadline: float) -> None:
        """SIGTERM now and SIGKILL at the deadline, which a later call may bring forward."""

    def poll(self) -> Observation:
        """Until it says that the workers are gone."""

    def take_stacks(self, number: int) -> None:
        """A later poll has the traces."""


class CommandRunner:
    """Runs torchrun or any other command, once in each pod. The runners of TensorFlow and MPI build on it."""

    def __init__(self, settings: Settings, environment: Environment, log: Log) -> None:
        self.settings, self.environment, self.log = settings, environment, log
        self.helper: int | None = None  # a process of the runner's own, which outlives the workers
        self._reserved: list[socket.socket] = []
        processes.adopt_orphans()
        self.fence = Fence()

    @property
    def is_warm(self) -> bool:
        return True

    def prepare(self) -> Endpoint:
        # Held until the workers start, which may be long from now.
        self._reserved = [socket.socket(), socket.socket()]
        for each in self._reserved:
            each.bind(("", 0))
        return Endpoint("", self.settings.processes, *(each.getsockname()[1] for each in self._reserved))

    def adapt(self, command: list[str], env: dict[str, str], assignment: Assignment, directory: Path) -> list[str]:
        """Add to `env`, and return what this pod runs. `directory` is this generation's own."""
        return command

    def spawn(self, command: list[str], env: dict[str, str], output: int) -> Process:
        return subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )

    def start(self, launch: WorkerLaunch) -> bool:
        assignment = launch.assignment
        command, env, directory = self.environment.of_generation(launch.generation, assignment, launch.checkpoint)
        command = self.adapt(command, env, assignment, directory)
        for each in self._reserved:
            each.close()
        # mpirun gathers the output of all pods' ranks, so there they get no pipes.
        count = 0 if self.settings.framework == "mpi" else self.settings.processes
        ranks = range(assignment.first_rank, assignment.first_rank + count)
        self._workers = _Workers(self, directory, ranks, launch.may_signal)
        self._workers.start(command, env)
        return True

    def stop(self, deadline: float) -> None:
        self._workers.stop(deadline)

    def poll(self) -> Observation:
        return self._workers.poll()

    def take_stacks(self, number: int) -> None:
        self._workers.stacks.ask(number)


class _Winding(Enum):
    """How far a generation's processes are on their way out. It only moves down this list."""

    RUNNING = "running"
    LEFT_TO_TORCHRUN = "a rank has died, and torchrun stops the others"
    AWAITING_REPORT = "those ranks are killed, and torchrun says how the first has died"
    HELD = "SIGTERM is held back while the script saves"
    SIGNALLED = "the command has had SIGTERM"
    DAEMONS_SIGNALLED = "it has ended, and what it left behind has had SIGTERM"
    KILLING = "killing"


class _Workers:
    """One generation's command, with every process that it starts."""

    def __init__(self, runner: CommandRunner, directory: Path, ranks: range, may_signal: threading.Event) -> None:
        settings, log = runner.settings, runner.log
        self._runner, self._settings, self._log, self._may_signal = runner, settings, log, may_signal
        self._relay = Relay(directory, ranks, log)
        self._notes = Notes(directory, settings.pod, self._relay)
        self.stacks = Stacks(directory, self._notes, log)
        self._directory, self._progress_file = directory, open_progress(directory)
        self._stepped_at, self._beat = time.monotonic(), b""
        self._seen = Observation()
        self._frozen_since: dict[int, float] = {}
        self._kill_at: float | None = None
        self._winding, self._held_until, self._covered_at = _Winding.RUNNING, 0.0, -math.inf
        self._was_stopped = False  # before the command had ended by itself
        self._command: Process | None = None

    def start(self, command: list[str], env: dict[str, str]) -> None:
        try:
            self._command = self._runner.spawn(command, env, self._relay.command_pipe)
        except OSError as error:
            is_nodes = error.errno in (errno.ENOMEM, errno.EAGAIN)
            what = f"cannot start {command[0]}: {error.strerror}." + (
                "" if is_nodes else " Check the command and the image."
            )
            self._note(Failure(Reason.NODE_FAULT if is_nodes else Reason.SETTINGS, f"pod {self._settings.pod}", what))

    def stop(self, deadline: float) -> None:
        is_first, self._kill_at = self._kill_at is None, deadline
        grace = deadline - time.monotonic()
        self._notes.gather()
        if self._command is None or self._command.poll() is not None:
            return
        self._was_stopped = True
        # Once a rank has died, torchrun stops the others itself, and only undisturbed does it say how that one died.
        if is_first and 0 < grace <= ABORT_SECONDS and self._notes.a_rank_has_ended:
            self._winding = _Winding.LEFT_TO_TORCHRUN
        elif is_first and grace > 0:
            self._winding, self._held_until = _Winding.HELD, deadline - grace / 2
        elif self._winding is _Winding.LEFT_TO_TORCHRUN:
            self._winding = _Winding.AWAITING_REPORT

    def poll(self) -> Observation:
        now = time.monotonic()
        if self._command is None:
            return self._finish(None)
        has_ended = self._command.poll() is not None
        processes.reap_orphans(self._command.pid)
        self._notes.gather()
        self._read_progress(now)
        self._cover(now, self._command.pid)
        if self._winding is _Winding.HELD and (self._may_signal.is_set() or now > self._held_until):
            self._winding = _Winding.SIGNALLED
            self._notes.note_stop()
            processes.signal_group(self._command.pid, signal.SIGTERM)
        if not self._seen.failure:
            self._note(self._notes.error_of_a_rank() or self._find_frozen(now, self._command.pid))
        if not self._seen.failure and not has_ended:
            self._note(self._notes.death_of_a_rank())
        is_due = self._kill_at is not None and now >= self._kill_at
        if has_ended and not (self._was_stopped and self._is_anyone_saving(self._command.pid)):
            self._winding = _Winding.KILLING
        elif is_due and self._winding is _Winding.LEFT_TO_TORCHRUN:
            self._notes.note_stop()
            for pid in self._notes.living(ranks_only=True):
                processes.send(pid, signal.SIGKILL)
            self._kill_at, self._winding = now + REPORT_SECONDS, _Winding.AWAITING_REPORT
        elif is_due and self._winding is not _Winding.KILLING:
            self._log.say("killing the workers that are left")
            self._winding, self._seen = _Winding.KILLING, self._seen._replace(were_killed=True)
        # Until they are really gone, they hold the GPUs' memory and may be writing.
        if self._winding is _Winding.KILLING and self._kill(self._command):
            return self._finish(self._command.poll())
        return self._observation()

    def _cover(self, now: float, command: int) -> None:
        searches = now - self._covered_at > SEARCH_SECONDS
        self._covered_at = now if searches else self._covered_at
        known = self._living() if searches else self._notes.living()
        groups = {command, *filter(None, map(processes.group_of, known))}
        self._runner.fence.cover(groups - {self._runner.helper})

    def _living(self) -> list[int]:
        ours = (
            pid
            for pid in processes.descendants()
            if pid not in (self._runner.helper, self._runner.fence.pid) and not processes.is_a_visitor(pid)
        )
        return list({*self._notes.living(), *ours})

    def _read_progress(self, now: float) -> None:
        self._seen = self._seen._replace(metrics=read_metrics(self._directory) or self._seen.metrics)
        if (progress := read_progress(self._progress_file)) != self._seen.progress:
            self._seen, self._stepped_at = self._seen._replace(progress=progress), now
        if (beat := read_beat(self._progress_file)) != self._beat:
            self._beat, self._stepped_at = beat, now

    def _observation(self) -> Observation:
        is_training = self._seen.progress.is_training
        active_at = self._stepped_at if is_training else max(self._stepped_at, self._relay.printed_at)
        stacks_round, traces = self.stacks.poll()
        return self._seen._replace(
            is_killing=self._winding is _Winding.KILLING, active_at=active_at, stacks_round=stacks_round, traces=traces
        )

    def _kill(self, command: Process) -> bool:
        """Whether none is left."""
        self._notes.note_stop()
        if command.poll() is None:
            processes.signal_group(command.pid, signal.SIGKILL)
        left = self._living()
        for pid in left:
            processes.send(pid, signal.SIGKILL)
        return not left and command.poll() is not None

    def _finish(self, status: int | None) -> Observation:
        self._relay.close()
        self._notes.gather()
        self._read_progress(time.monotonic())
        os.close(self._progress_file)
        if status or self._seen.failure:
            self._note(self._notes.first_failure(None if self._was_stopped else status))
        failure = self._seen.failure
        # A script says little that is of use when its GPU has gone, but the driver knows.
        is_crash = failure.reason == Reason.CRASHED and failure.certainty is not Certainty.SECONDARY
        if is_crash and (lost := gpus.lost_since(self._settings.gpus)):
            self._note(Failure(Reason.NODE_FAULT, f"pod {self._settings.pod}", f"{lost}, after {failure.what}"))
        return self._observation()._replace(are_gone=True, exited_0=status == 0 and not self._was_stopped)

    def _note(self, failure: Failure) -> None:
        found = min(filter(None, (failure, self._seen.failure)), key=Failure.precedence, default=Failure())
        self._seen = self._seen._replace(failure=found)

    def _is_anyone_saving(self, group: int) -> bool:
        """A shell dies of SIGTERM at once, while the workers that it started are still saving."""
        left = self._living()
        if self._notes.living(ranks_only=True) or any(processes.group_of(pid) == group for pid in left):
            return True
        # Those in sessions of their own have had no signal yet. Earlier, it could have cost a rank its DataLoader.
        if self._winding not in (_Winding.DAEMONS_SIGNALLED, _Winding.KILLING):
            self._winding = _Winding.DAEMONS_SIGNALLED
            for pid in left:
                processes.send(pid, signal.SIGTERM)
        return bool(self._notes.living())

    def _find_frozen(self, now: float, command: int) -> Failure:
        frozen = [pid for pid in (command, *self._notes.living()) if processes.state(pid) == "T"]
        self._frozen_since = {pid: self._frozen_since.get(pid, now) for pid in frozen}
        for pid, since in self._frozen_since.items():
            if now - since > self._settings.silence_seconds:
                what = f"it has been frozen for {now - since:.0f} s"
                return Failure(Reason.CRASHED, self._notes.name(pid), what, time.time())
        return Failure()
