"""Runs first in every Python process of the pod's command, as its `sitecustomize`, so that no script needs changes.

It leaves notes in the status directory: PID.process (the rank), PID.error (an uncaught exception), PID.exited (it
was not cut short), and, when the launcher asks, PID.stacks and PID.collectives.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import faulthandler
import json
import os
import signal
import sys
import time
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import TracebackType

from torchgang_runtime import contract

# Ignored by default, so it cannot hurt a process that has no handler.
STACKS_SIGNAL = signal.SIGURG
SAMPLE_SECONDS = 1.0
COMMAND_PIPE = "command.out"


def pipe_of(local_rank: str) -> str:
    return f"{local_rank}.out"


def is_users_own(file: str) -> bool:
    is_ours = file.startswith("<") or "/torchgang_workers/warm_" in file or "/torchgang_trainers/" in file
    return "-packages/" not in file and "/lib/python3" not in file and not is_ours


def note(directory: Path, suffix: str, content: object) -> None:
    draft = directory / f"{os.getpid()}{suffix}-draft"
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)  # the script may have emptied /tmp
        draft.write_text(json.dumps(content))
        draft.replace(draft.with_suffix(suffix))


def watch(directory: Path) -> None:
    pid = os.getpid()
    rank = int(os.environ.get("RANK", "0")) if "LOCAL_RANK" in os.environ else None
    earlier_hook = sys.excepthook

    def on_error(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        ours = next((each.__name__ for each in kind.__mro__ if each.__module__ == contract.__name__), "")
        # torchrun's own two exceptions say only what the launcher says better.
        from_torchrun = kind.__name__ in ("ChildFailedError", "SignalException")
        text = "" if from_torchrun else str(error) if ours else f"{kind.__name__}: {error}{_where(trace)}"
        children = (
            {each.pid: each.exitcode for each in error.failures.values()}
            if from_torchrun and hasattr(error, "failures")
            else {}
        )
        if os.getpid() == pid:
            note(directory, ".error", {"time": time.time(), "text": text, "ours": ours, "children": children})
        if from_torchrun:
            # Its workers are gone, and unloading torch would take half a second of every recovery.
            os._exit(1)
        if not ours:
            earlier_hook(kind, error, trace)

    sys.excepthook = on_error
    if contract.setting(contract.ADAPTERS).lower() == "true":
        from torchgang_trainers.hooks import attach_to_trainers

        attach_to_trainers()
    if rank is not None:
        _use_own_pipe(directory)
    faulthandler.enable()
    faulthandler.register(STACKS_SIGNAL, os.open(directory / f"{pid}.stacks", os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    with contextlib.suppress(FileExistsError):  # left by an earlier process with this id
        os.mkfifo(directory / f"{pid}.ask")
    _thread.start_new_thread(_answer_questions, (directory, os.open(directory / f"{pid}.ask", os.O_RDWR)))
    note(directory, ".process", rank)
    atexit.register(lambda: note(directory, ".exited", None) if os.getpid() == pid else None)
    if rank is None:
        import logging

        logging.getLogger("torch.distributed.elastic.multiprocessing.api").disabled = True
    else:
        os.environ[contract.RANK_PID] = str(pid)
        os.register_at_fork(after_in_child=_leave_process_group)


def _use_own_pipe(directory: Path) -> None:
    """So that the launcher knows whose each line is. Output that the command has sent elsewhere stays there."""
    with contextlib.suppress(OSError):
        shared = (directory / COMMAND_PIPE).stat()
        own = os.open(directory / pipe_of(os.environ["LOCAL_RANK"]), os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(own, True)
        for stream in (1, 2):
            if os.path.samestat(os.fstat(stream), shared):
                os.dup2(own, stream)
        os.close(own)


def _answer_questions(directory: Path, questions: int) -> None:
    """A thread, since a rank that waits in a collective runs no signal handler."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with contextlib.suppress(OSError):
        while os.read(questions, 64):
            before = _collectives()
            time.sleep(SAMPLE_SECONDS)
            after = _collectives()
            note(directory, ".collectives", {**after, "is_moving": after != before})


def _collectives() -> dict[str, object]:
    """How many each process group has entered, by the numbers that PyTorch's flight recorder uses."""
    # PyTorch has no public call for this, and a backend may lack the private one.
    with contextlib.suppress(Exception):
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        counts = [(name, group._get_sequence_number_for_group()) for group, name in c10d._world.pg_names.items()]
        return {"rank": c10d.get_rank(), "collectives": counts}
    return {}


def _where(trace: TracebackType | None) -> str:
    """The innermost line of the user's own code."""
    place = ""
    while trace:
        file = trace.tb_frame.f_code.co_filename
        if is_users_own(file):
            place = f" (at {Path(file).name}:{trace.tb_lineno})"
        trace = trace.tb_next
    return place


def _leave_process_group() -> None:
    """torchrun signals a rank's whole group. A DataLoader worker that dies of that takes the rank down unsaved."""
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)


def _run_shadowed_sitecustomize() -> None:
    others = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
    if contract.RANK_PID in os.environ:
        if any("from multiprocessing" in argument for argument in getattr(sys, "orig_argv", ())):
            _leave_process_group()
    elif os.environ.get(contract.STATUS_DIR):
        watch(Path(os.environ[contract.STATUS_DIR]))
