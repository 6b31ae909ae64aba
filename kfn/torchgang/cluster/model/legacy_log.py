"""Makes events of the English of a launcher of 0.1, whose pods may run for weeks after the CLI has been upgraded."""

import re

from torchgang_runtime import contract, events
from torchgang_runtime.events import Cause, Event, Reason
from torchgang_runtime.progress import Progress

KIND = "legacy"
_PROGRESS = re.compile(r"progress: step (\d{1,18})/(\d{1,18}), saved (\d{1,18})(?:, (\d+\.\d+) steps/s)?")
_STACKS = re.compile(r"$|  |stacks of |(Current t|T)hread 0x|it did not answer")
# That launcher never says that a script has got over a crash. So much output is taken to say it.
_LINES_TO_RECOVER = 100


class LegacyReader:
    def __init__(self) -> None:
        self._event = Event(events.VERSION, KIND, "")
        self._restart = Cause()
        self._lines = 0  # of the script's, in this generation

    def read(self, line: str) -> None:
        event = self._event
        # A worker's unfinished line may come before it.
        said = line.partition("torchgang: ")[2]
        if said.startswith("progress: ") or line.startswith("progress: "):  # `stop` noted it with no prefix
            if found := _PROGRESS.search(line):
                progress = Progress(0, int(found[1]), int(found[3]), int(found[2]), pulse=1)
                event = event._replace(progress=progress, steps_per_second=float(found[4] or 0), cause=Cause())
                # A generation's first line has no rate, and comes before any step that it could crash in again.
                self._restart = Cause() if found[4] else self._restart
        elif found := re.match(r"generation (\d{1,9}): all ", said):
            restarts = event.restarts + 1 if event.generation else 0
            event = event._replace(state="training", generation=int(found[1]), restarts=restarts, cause=Cause())
            self._lines = 0
        elif said.startswith("restart "):
            self._restart, self._lines = cause_of(said), 0
        elif said.startswith("warning: no worker"):
            event = event._replace(cause=Cause(Reason.STALLED, said.removeprefix("warning: ")))
        elif said.startswith("waiting for pod"):
            event = event._replace(state="waiting", cause=Cause(Reason.PEERS_MISSING, said))
        elif said.startswith(("waiting for ", "stopping the workers", "installing ")):
            event = event._replace(state="waiting", cause=Cause(Reason.HANDOVER, said))
        elif not said and event.state == "training" and not _STACKS.match(line):
            self._lines += 1
            self._restart = Cause() if self._lines > _LINES_TO_RECOVER else self._restart
            event = event._replace(cause=Cause()) if event.cause else event
        self._event = event

    def complete(self, newer: Event | None) -> Event | None:
        """A later launcher's event wins, but a script may still report its steps by printing that launcher's line."""
        own = self._event
        if newer:
            shown = newer if newer.progress else own
            return newer._replace(progress=shown.progress, steps_per_second=shown.steps_per_second)
        if self._restart and own.cause.reason not in (Reason.PEERS_MISSING, Reason.STALLED):
            return own._replace(state="training", cause=self._restart)
        return own._replace(state=own.state or "training") if own.state or own.progress else None


def cause_of(message: str) -> Cause:
    """Also for the error of anyone's script."""
    patterns = {
        Reason.PEERS_MISSING: "did not arrive",
        Reason.SUPERSEDED: "taken over",
        Reason.GPU_OUT_OF_MEMORY: contract.GPU_OUT_OF_MEMORY,
        Reason.OUT_OF_MEMORY: "ran out of memory",
    }
    return Cause(
        next((each for each, pattern in patterns.items() if re.search(pattern, message)), Reason.CRASHED), message
    )
