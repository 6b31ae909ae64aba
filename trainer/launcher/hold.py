"""Gives someone the time to enter a pod once the run has failed."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterable

from torchgang_gang.exits import Ending
from torchgang_runtime import contract
from torchgang_runtime.log import Log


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
