"""One pod, as a tree of processes."""

import contextlib
import ctypes
import io
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from torchgang.errors import InputError
from torchgang_runtime import contract, events

from .machine import Invocation
from .scratch import Scratch, in_memory

PR_SET_PDEATHSIG = 1
_LONGEST_LINE = 1 << 16


class LocalPod:
    def __init__(
        self, number: int, launch: Invocation, scratch: Scratch, grace: float, log: Callable[[int, str], None]
    ) -> None:
        self.number, self._grace, self._log = number, grace, log
        self._marker = launch.env[contract.TERMINATION_LOG]
        self._memory = in_memory(scratch.path / "root")
        self._kill_at: float | None = None
        self.evicted = False
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        try:
            self._process = subprocess.Popen(
                launch.command,
                env=launch.env,
                cwd=launch.directory,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[scratch.holder],
                # Ctrl-C must reach only us, and our own death, however sudden, must stop the pod.
                start_new_session=True,
                preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM)) if prctl else None,
            )
        except OSError as error:
            raise InputError(f"cannot start {launch.command[0]} on this machine: {error.strerror}.") from None
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    @property
    def termination_message(self) -> str:
        """The part that is for people."""
        return Path(self._marker).read_text(errors="replace").partition(f"\n{events.PREFIX}")[0]

    def terminate(self) -> None:
        """As the kubelet does: SIGTERM to the first process only, and SIGKILL to all after the grace period."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._grace
            self._process.terminate()

    def kill(self) -> None:
        # The launcher adopts all orphans, so while it lives they are its descendants.
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                (launcher := psutil.Process(self._process.pid)).suspend()
                while doomed := [each for each in launcher.children(recursive=True) if _is_alive(each)]:
                    _kill_all(doomed)
        self._process.kill()
        # If it was killed first, only their environment tells.
        while doomed := [each for each in psutil.process_iter() if self._owns(each)]:
            _kill_all(doomed)
        self._process.wait()

    def poll(self) -> int | None:
        """The exit status, as Kubernetes would report it, once the pod has ended."""
        if self._process.poll() is None and (self._kill_at is None or time.monotonic() < self._kill_at):
            return None
        self.kill()
        shutil.rmtree(self._memory, ignore_errors=True)
        self._reader.join(2)
        status = self._process.wait()
        return 128 - status if status < 0 else status

    def _owns(self, process: psutil.Process) -> bool:
        try:
            return process.environ().get(contract.TERMINATION_LOG) == self._marker
        except (psutil.Error, OSError):
            return False

    def _read_output(self) -> None:
        assert self._process.stdout
        # Text mode ends a line at a carriage return too, so a script's own progress bar comes through.
        with io.TextIOWrapper(self._process.stdout, "utf-8", errors="replace") as output:
            while line := output.readline(_LONGEST_LINE):
                # The launcher's last words are shown once, for all pods, when the run ends.
                words = line.removeprefix("torchgang: ")
                if words == line or words.strip() != self.termination_message.partition("\n")[0].strip():
                    self._log(self.number, line.rstrip("\n"))


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    time.sleep(0.01)
