"""What lets someone enter a pod: a note of the workers' environment, and time once the run has failed."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from torchgang_runtime import contract

from .exits import Ending
from .log import Log

# What is started in the shell, with torchrun or without, trains on this pod alone and does not join the gang.
_RENDEZVOUS = {"NNODES": "1", "NODE_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
_ALONE = {
    **{prefix + name: value for name, value in _RENDEZVOUS.items() for prefix in ("", "PET_")},
    **{"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"},
}


def note_environment(scratch: Path, env: dict[str, str]) -> None:
    """For `torchgang shell`. Only what the container lacks, so that no Secret's value is written down."""
    added = {name: value for name, value in env.items() if os.environ.get(name) != value}
    # With it, an error in the shell would count as a worker's.
    added.pop(contract.STATUS_DIR, None)
    with contextlib.suppress(OSError):
        draft = scratch / f"{contract.SHELL_NOTE}-draft"
        draft.write_text(json.dumps({"directory": str(Path.cwd()), "env": added | _ALONE}))
        draft.replace(scratch / contract.SHELL_NOTE)


def hold(ending: Ending, log: Log, stop_signals: Iterable[int]) -> None:
    """Keep the pod of a run that has failed, until the time is up or it is told to stop."""
    written = contract.setting(contract.HOLD_SECONDS)
    seconds = int(written) if written.isdecimal() else 0
    if not seconds or ending.status not in (contract.EXIT_GAVE_UP, contract.EXIT_WRONG_SETTINGS):
        return
    signals: list[int] = []
    for number in stop_signals:
        signal.signal(number, lambda number, _: signals.append(number))
    run = os.environ.get(contract.REVISION, "")
    log.emit(
        log.status._replace(kind="holding", state="holding", cause=ending.cause),
        f"{ending.cause.message}\ntorchgang: this pod is held for {seconds} s. `torchgang shell {run}` enters the run, "
        f"and `torchgang stop {run}` ends it.",
    )
    deadline = time.monotonic() + seconds
    while not signals and time.monotonic() < deadline:
        time.sleep(0.2)
