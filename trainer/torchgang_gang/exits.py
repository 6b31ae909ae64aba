"""How the launcher ends."""

from __future__ import annotations

from typing import NamedTuple

from torchgang_runtime import contract
from torchgang_runtime.events import Cause, Reason


class Ending(NamedTuple):
    status: int = 0
    cause: Cause = Cause()


class Exit(Exception):
    """Ends the pod, with this as its termination message."""

    def __init__(self, message: str, status: int = contract.EXIT_WRONG_SETTINGS, reason: str = Reason.SETTINGS) -> None:
        super().__init__(message)
        self.ending = Ending(status, Cause(reason, message))


FINISHED = Ending(contract.EXIT_FINISHED, Cause(Reason.FINISHED, "the run has finished"))
ALREADY_FINISHED = Ending(contract.EXIT_FINISHED, Cause(Reason.FINISHED, "this experiment has already finished"))
# Its replacement opens the experiment again.
FINISHED_MEANWHILE = Ending(contract.EXIT_STOPPED, Cause(Reason.STOPPED, "an earlier revision has just finished"))
REPLACED = Ending(contract.EXIT_STOPPED, Cause(Reason.SUPERSEDED, "this pod has been replaced"))
# Of a leader alone. Its pod stays, and follows the next one.
DEPOSED = Ending(contract.EXIT_STOPPED, Cause(Reason.SUPERSEDED, "another pod leads now"))


def gave_up(reason: str, message: str) -> Ending:
    return Ending(contract.EXIT_GAVE_UP, Cause(reason, message))
