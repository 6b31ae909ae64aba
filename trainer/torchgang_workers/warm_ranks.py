"""Does for one pod's ranks what torchrun does: their variables, the TCPStore, signals and exit statuses."""

from __future__ import annotations

import contextlib
import datetime
import os
import signal
import socket
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

from torchgang_runtime import contract

from . import hook

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
EXIT_BARRIER_SECONDS = 300.0
_EXITED = "torchgang/exited"


def fork() -> int:
    # Python warns of the idle threads that the import has left.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def start_ranks(first_rank: int) -> None:
    """Returns in each rank. The process that calls it watches over them, and exits when they have."""
    directory = Path(os.environ[contract.STATUS_DIR])
    output = os.open(directory / hook.COMMAND_PIPE, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.close(output)
    held, release = os.pipe()
    pids = []
    for local_rank in range(int(os.environ["NPROC_PER_NODE"])):
        if (pid := fork()) == 0:
            os.setsid()
            os.close(release)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.environ.update(_variables(first_rank, local_rank, directory))
            # PyTorch waits half a second or more before it tries a store again, so no rank tries too early.
            if not os.read(held, 1):
                os._exit(1)
            os.close(held)
            return
        pids.append(pid)
    status = 1
    try:
        status = _Parent(pids, directory).supervise(release)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _variables(first_rank: int, local_rank: int, directory: Path) -> dict[str, str]:
    env = os.environ
    rank = str(first_rank + local_rank)
    return {
        "RANK": rank,
        "LOCAL_RANK": str(local_rank),
        "GROUP_RANK": env["NODE_RANK"],
        "ROLE_RANK": rank,
        "ROLE_NAME": "default",
        "LOCAL_WORLD_SIZE": env["NPROC_PER_NODE"],
        "GROUP_WORLD_SIZE": env["NNODES"],
        "ROLE_WORLD_SIZE": env["WORLD_SIZE"],
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": ",".join(number.name for number in STOP_SIGNALS),
        "TORCHELASTIC_ERROR_FILE": str(directory / f"error-{local_rank}.json"),
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": env.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),
    }


class _Parent:
    def __init__(self, pids: list[int], directory: Path) -> None:
        self._living, self._directory = set(pids), directory
        self._address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self._is_first, self._nodes = os.environ["NODE_RANK"] == "0", int(os.environ["NNODES"])
        self._failures: dict[int, int] = {}
        self._is_signalled = False
        self._kill_at: float | None = None

    def supervise(self, release: int) -> int:
        store = self._open_store() if self._is_first else None
        while not self._is_first and self._kill_at is None and not self._store_answers():
            self._wait(0.01)
        if self._kill_at is None:
            os.write(release, b"." * len(self._living))
        os.close(release)
        while self._living:
            self._wait(1.0)
        if self._kill_at is None:
            self._wait_for_other_pods(store)
        return int(self._kill_at is not None)

    def _open_store(self) -> Any:
        timeout = datetime.timedelta(seconds=EXIT_BARRIER_SECONDS if self._is_first else 5)
        store = sys.modules["torch.distributed"].TCPStore
        return store(*self._address, is_master=self._is_first, timeout=timeout, wait_for_workers=False)

    def _store_answers(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(self._address, timeout=1):
            return True
        return False

    def _wait_for_other_pods(self, store: Any) -> None:
        """Their ranks may still need the store."""
        if not self._is_first:
            with contextlib.suppress(RuntimeError):
                if self._store_answers():
                    self._open_store().add(_EXITED, 1)
            return
        give_up_at = time.monotonic() + EXIT_BARRIER_SECONDS
        while self._kill_at is None and store.add(_EXITED, 0) < self._nodes - 1 and time.monotonic() < give_up_at:
            self._wait(0.02)

    def _wait(self, seconds: float) -> None:
        received = signal.sigtimedwait([*STOP_SIGNALS, signal.SIGCHLD], seconds)
        if received and received.si_signo in STOP_SIGNALS and self._kill_at is None:
            self._is_signalled = True
            self._stop(received.si_signo)
        for pid in list(self._living):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self._living.remove(pid)
            if ended and status:
                self._note_failure(pid, os.waitstatus_to_exitcode(status))
        if self._failures and self._kill_at is None:
            self._stop(signal.SIGTERM)
        if self._kill_at is not None and time.monotonic() > self._kill_at:
            self._signal(signal.SIGKILL)

    def _note_failure(self, pid: int, status: int) -> None:
        self._failures[pid] = status
        if not self._is_signalled:
            error = {"time": time.time(), "text": "", "ours": "", "children": self._failures}
            hook.note(self._directory, ".error", error)

    def _stop(self, number: int) -> None:
        self._kill_at = time.monotonic() + float(os.environ["PET_SHUTDOWN_TIMEOUT"])
        self._signal(number)

    def _signal(self, number: int) -> None:
        for pid in self._living:
            try:
                os.killpg(pid, number)
            except ProcessLookupError:  # it has no group of its own yet
                os.kill(pid, number)
