"""Works out which rank of this pod failed first, and why, from the notes that hook.py leaves."""

from __future__ import annotations

import contextlib
import json
import re
import signal
import time
from pathlib import Path
from typing import Any

from torchgang_gang.protocol import Certainty, Failure
from torchgang_runtime import contract
from torchgang_runtime.events import Reason

from . import gpus, processes
from .output import Relay

# 2 is how argparse and Python itself refuse a command line; 126 and 127 are a shell's "cannot run that".
_WRONG_SETTINGS = (2, 126, 127, contract.EXIT_WRONG_SETTINGS)
_TOLD_TO_STOP = (-signal.SIGTERM, contract.EXIT_STOPPED)
_OUR_ERRORS = {"SettingsError": Reason.SETTINGS, "NodeFault": Reason.NODE_FAULT}
_TORCHRUN_LOG = re.compile(r"\[?[IWE]\d{3,4} ")
_LONGEST_TEXT = 1000  # characters; JSON spends at most 12 bytes on one


class Notes:
    def __init__(self, status_dir: Path, pod: int, output: Relay) -> None:
        self._directory, self._pod, self._output = status_dir, pod, output
        self._ranks: dict[int, int | None] = {}  # by pid; None for torchrun and other parents
        self._errors: dict[int, dict[str, Any]] = {}
        self._ended_at: dict[int, float] = {}
        self._stopped_at = float("inf")
        self._memory_kills = processes.memory_kills()

    def gather(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # the script has emptied /tmp
            for file in self._directory.iterdir():
                if file.suffix == ".process" and int(file.stem) not in self._ranks:
                    self._ranks[int(file.stem)] = json.loads(file.read_bytes())
                elif file.suffix == ".error" and not self._errors.get(int(file.stem), {}).get("text"):
                    # The ranks' parent writes no text, and may add to its note.
                    self._errors[int(file.stem)] = json.loads(file.read_bytes())
        self.living()

    def living(self, *, ranks_only: bool = False) -> list[int]:
        for pid in self._ranks.keys() - self._ended_at.keys():
            if processes.state(pid) is None:
                self._ended_at[pid] = time.time()
        return [
            pid for pid, rank in self._ranks.items() if pid not in self._ended_at and not (ranks_only and rank is None)
        ]

    @property
    def a_rank_has_ended(self) -> bool:
        """Or is about to: unloading PyTorch takes a while, and the other ranks see its sockets close before that."""
        ranks = (pid for pid, rank in self._ranks.items() if rank is not None)
        return any(pid in self._ended_at or self.has_exited(pid) for pid in ranks)

    @property
    def _statuses(self) -> dict[int, int]:
        """Of the ranks that have failed, as their parent has told us."""
        return {int(pid): code for note in self._errors.values() for pid, code in note["children"].items()}

    def has_exited(self, pid: int) -> bool:
        """In good order, even if by an exception."""
        return (self._directory / f"{pid}.exited").exists()

    def note_stop(self) -> None:
        """What ends from now on was ended by us."""
        self._stopped_at = min(self._stopped_at, time.time())

    def rank(self, pid: int) -> int | None:
        return self._ranks.get(pid)

    def name(self, pid: int) -> str:
        rank = self.rank(pid)
        return f"the command of pod {self._pod}" if rank is None else f"rank {rank} (pod {self._pod})"

    def error_of_a_rank(self) -> Failure:
        """Known the moment it is raised, long before torchrun gives up on the other ranks."""
        raised = (self._raised(pid) for pid in self._errors if self.rank(pid) is not None)
        return min(raised, key=Failure.precedence, default=Failure())

    def death_of_a_rank(self) -> Failure:
        """The others may hang for the whole grace period. It gives way to what first_failure finds."""
        dead = [pid for pid, status in self._statuses.items() if status not in _TOLD_TO_STOP]
        return self._died(dead[0], "it ended", time.time(), Certainty.SECONDARY) if dead else Failure()

    def first_failure(self, command_status: int | None) -> Failure:
        """`command_status` is None if the command was told to stop."""
        statuses = self._statuses
        found = [self._raised(pid) for pid, note in self._errors.items() if note["text"]]
        for pid in {*statuses, *(pid for pid in self._ended_at if self._ranks[pid] is not None)} - set(self._errors):
            ended_at = self._ended_at.get(pid, time.time())
            if pid in statuses:
                failure = self._exited(pid, statuses[pid], ended_at)
                # Once one rank has died, those that hang are killed.
                is_late = any(self._ended_at.get(other, ended_at) < ended_at - 1 for other in statuses)
                was_killed = is_late and statuses[pid] == -signal.SIGKILL
                found.append(failure._replace(certainty=Certainty.SECONDARY) if was_killed else failure)
            elif ended_at < self._stopped_at and not statuses:
                found.append(self._died(pid, "it ended", ended_at, Certainty.UNEXPLAINED))
        if command_status and not any(each.certainty is Certainty.PRIMARY for each in found) and not statuses:
            found.append(self._exited(0, command_status, time.time()))
        return min(found, key=Failure.precedence, default=Failure())

    def _raised(self, pid: int) -> Failure:
        note = self._errors[pid]
        reason = _OUR_ERRORS.get(note["ours"]) or _reason_for(note["text"])
        is_secondary = reason == Reason.CRASHED and re.search(contract.PEER_LOST, note["text"])
        certainty = Certainty.SECONDARY if is_secondary else Certainty.PRIMARY
        text, printed = note["text"], gpus.fault_in(self._output.telling(self.rank(pid)))
        # What PyTorch raises after a fault of the hardware may not name it.
        if printed and reason == Reason.CRASHED and re.search("CUDA|HIP|NCCL|cuda|nccl", text):
            reason, certainty, text = Reason.NODE_FAULT, Certainty.PRIMARY, f"{text}, after: {printed}"
        if len(text) > _LONGEST_TEXT:
            text = f"{text[: _LONGEST_TEXT - 200]} ... {text[-195:]}"  # it ends with the place, or with the fix
        return Failure(reason, self.name(pid), text, note["time"], certainty)

    def _exited(self, pid: int, status: int, ended_at: float) -> Failure:
        # NCCL's watchdog aborts the ranks that wait for a dead one.
        certainty = Certainty.UNEXPLAINED if status == -signal.SIGABRT else Certainty.PRIMARY
        if status in _TOLD_TO_STOP:
            certainty = Certainty.SECONDARY
        output = self._output.tail(self.rank(pid))
        if status not in _TOLD_TO_STOP and (telling := self._output.telling(self.rank(pid))):
            if gpus.fault_in(telling):
                return Failure(Reason.NODE_FAULT, self.name(pid), f"it ended after: {telling}", ended_at)
            if status == -signal.SIGABRT:
                return Failure(
                    _reason_for(telling), self.name(pid), f"it aborted after: {telling}", ended_at, certainty
                )
        if status < 0:
            return self._died(pid, f"it was killed by {_signal_name(-status)}", ended_at, certainty)
        lines = [line.strip() for line in output.splitlines() if line.strip() and not _TORCHRUN_LOG.match(line)]
        what = f"it exited with status {status}" + (f", after printing: {lines[-1][-500:]}" if lines else "")
        reason = Reason.SETTINGS if status in _WRONG_SETTINGS else _reason_for(what)
        return Failure(reason, self.name(pid), what, ended_at, certainty)

    def _died(self, pid: int, what: str, ended_at: float, certainty: Certainty) -> Failure:
        if processes.memory_kills() > self._memory_kills:
            what += ": the container ran out of memory, so raise its limit"
            return Failure(Reason.OUT_OF_MEMORY, self.name(pid), what, ended_at, certainty)
        return Failure(Reason.CRASHED, self.name(pid), what, ended_at, certainty)


def _reason_for(text: str) -> str:
    if re.search(contract.GPU_OUT_OF_MEMORY, text):
        return Reason.GPU_OUT_OF_MEMORY
    return Reason.NODE_FAULT if gpus.fault_in(text) else Reason.CRASHED


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
