"""Starts ranks from a process that has already imported PyTorch, in place of a plain `torchrun SCRIPT`."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from torchgang_gang.protocol import Endpoint
from torchgang_gang.settings import Settings
from torchgang_runtime import contract
from torchgang_runtime.log import Log

from .environment import Environment
from .runner import CannotFork, CommandRunner, Process, WorkerLaunch
from .warm_imports import NOT_AHEAD, PLAN

IMPORT_SECONDS = 300.0
_DIED = "the process that imports PyTorch ahead keeps dying"
# torchrun takes each of its options from PET_<OPTION>. These are the launcher's to set.
_OURS = {f"PET_{name}" for name in ("NNODES", "NODE_RANK", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT")}
_BOOT = "import sys; sys.path[0] = sys.argv[1]; from torchgang_workers.warm_server import main; main(int(sys.argv[2]))"


class WarmRunner(CommandRunner):
    def __init__(self, settings: Settings, environment: Environment, log: Log) -> None:
        super().__init__(settings, environment, log)
        self._python = _python_of_torchrun(settings.command, environment.of_pod())
        self._server: _Server | None = None
        self._may_fork, self._deaths, self._refused = False, 0, list[str]()
        self._words = settings.command[1:3]

    @property
    def is_warm(self) -> bool:
        """Also once it is clear that waiting will not make it so."""
        if self._server and self._server.is_ready and self._server.has_died:
            self._server = None
        if self._server and not self._server.is_ready and (problem := self._server.check()):
            self._server, self.helper = None, None
            self._deaths += problem == _DIED
            if NOT_AHEAD in problem:
                self.log.say(f"warning: {problem}")
                self._refused.append(problem.partition(NOT_AHEAD)[0])
            elif problem != _DIED or self._deaths > 1:
                self.log.say(f"warning: all pods' workers start under torchrun, and more slowly, because {problem}")
                self._python = []
        if self._python and self._server is None:
            plan = json.dumps([self._words, self._refused])
            self._server = _Server(self._python, {**self.environment.of_pod(), PLAN: plan})
            self.helper = self._server.pid
        return self._server.is_ready if self._server else not self._python

    def prepare(self) -> Endpoint:
        return super().prepare()._replace(forks=bool(self._python))

    def start(self, launch: WorkerLaunch) -> bool:
        self._may_fork = launch.assignment.forks
        while self._may_fork and not self.is_warm:
            if launch.stopped.wait(0.01):
                return False
        if self._may_fork and not self._server:
            raise CannotFork("its workers cannot start from a warm process")
        self._first_rank = launch.assignment.first_rank
        return super().start(launch)

    def spawn(self, command: list[str], env: dict[str, str], output: int) -> Process:
        if not self._may_fork:
            return super().spawn(command, env, output)
        if self._server and (ranks := self._server.fork(command[1:], env, self._first_rank)):
            return ranks
        raise CannotFork("its warm process has died")


def _python_of_torchrun(command: list[str], env: dict[str, str]) -> list[str]:
    """Nothing if torchrun is asked for more than to run a script or a module, or is someone's wrapper."""
    program, *words = command
    target = words[1:] if words[:1] in (["-m"], ["--module"]) else words
    options = {name for name in env if name.startswith(("PET_", "TORCHELASTIC_", "PYTHON_EXEC"))} - _OURS
    if sys.platform != "linux" or Path(program).name != "torchrun" or options or not target or target[0][:1] == "-":
        return []
    with contextlib.suppress(OSError):
        script = Path(shutil.which(program, path=env.get("PATH")) or program).read_text(errors="replace")
        python = script.partition("\n")[0].removeprefix("#!").split()
        if "from torch.distributed.run import main" in script and python and "python" in Path(python[-1]).name:
            return python
    return []


class _Server:
    """warm_server.py. Its first line is its problem or empty, and each request then gets a pid and an exit status."""

    def __init__(self, python: list[str], env: dict[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._answers = self._socket.makefile("rb", buffering=0)
        self._give_up_at = time.monotonic() + IMPORT_SECONDS
        self.is_ready = False
        with theirs:
            self._process = subprocess.Popen(
                [*python, "-u", "-c", _BOOT, str(Path(__file__).absolute().parents[1]), str(theirs.fileno())],
                # It marks the ranks as ours, since /proc shows a fork the environment of its parent.
                env={**env, contract.STATUS_DIR: ""},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def has_died(self) -> bool:
        return self._process.poll() is not None

    def check(self) -> str:
        """Why it will never be ready."""
        line = self.answer(0)
        if line is None and time.monotonic() < self._give_up_at:
            return ""
        self.is_ready = line == "\n"
        if self.is_ready:
            return ""
        self._process.kill()
        return (line or (_DIED if line == "" else "importing PyTorch ahead takes too long")).strip()

    def answer(self, seconds: float | None) -> str | None:
        """None if there is none yet, and empty once it has died."""
        watch = select.poll()
        watch.register(self._socket, select.POLLIN)
        try:
            return self._answers.readline().decode() if watch.poll(seconds) else None
        except OSError:
            return ""

    def fork(self, words: list[str], env: dict[str, str], first_rank: int) -> _Ranks | None:
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps([words, env, first_rank]).encode() + b"\n")
        return _Ranks(self, int(pid)) if (pid := self.answer(None)) else None


class _Ranks:
    """The process that stands in for torchrun."""

    def __init__(self, server: _Server, pid: int) -> None:
        self._server, self.pid = server, pid
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None and (line := self._server.answer(0)) is not None:
            self._status = int(line) if line else self._poll_orphan()
        return self._status

    def _poll_orphan(self) -> int | None:
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
        except ChildProcessError:
            return None if Path(f"/proc/{self.pid}").exists() else -signal.SIGKILL
        return os.waitstatus_to_exitcode(status) if pid else None
