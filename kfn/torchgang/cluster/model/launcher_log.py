"""What a pod's log tells of its run."""

import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl

from .pods import LivePod

_PREFIX = "torchgang: "
_PROGRESS = re.compile(r"progress: step (\d+)/(\w+), saved (\w+)(?:, ([\d.e+-]+) steps/s)?")


@dataclass(frozen=True)
class Progress:
    step: int
    total: int | None
    saved: int | None
    rate: float | None

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.step) / self.rate if self.total and self.rate else None

    def __str__(self) -> str:
        return f"step {self.step}" + (f"/{self.total}" if self.total else "")


def parse_progress(line: str) -> Progress | None:
    if not (found := _PROGRESS.search(line)):
        return None
    total, saved = (int(word) if word.isdecimal() else None for word in (found[2], found[3]))
    return Progress(int(found[1]), total, saved, float(found[4]) if found[4] else None)


@dataclass
class Log:
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=400))
    progress_line: str = ""
    generations: int = 0
    restart: str = ""  # the last crash since the last progress, in the launcher's words
    trouble: str = ""  # the launcher's last word, unless the workers have started or progressed since

    @property
    def progress(self) -> Progress | None:
        return parse_progress(self.progress_line)

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Log":
        log = cls()
        for line in lines:
            log.tail.append(line.rstrip()[:2000])
            # A worker's unfinished line may come before it.
            said = line.rstrip().partition(_PREFIX)[2]
            if said.startswith("progress: "):
                # A generation's first line has no rate, and comes before any step that it could crash in again.
                log.progress_line, log.trouble, log.restart = said, "", "" if "steps/s" in said else log.restart
            elif re.match(r"generation \d+: all ", said):
                log.generations, log.trouble = log.generations + 1, ""
            elif said.startswith("restart "):
                log.restart = said
            elif said.startswith(("waiting for ", "warning: no worker", "stopping the workers", "installing ")):
                log.trouble = said
        return log


def read_log(kubectl: Kubectl, pod: LivePod, container: str | None = None) -> Log:
    """The kubelet keeps about 10 MiB, which is read as a stream."""
    lines = kubectl.lines("logs", pod.name, f"--container={container or text(pod.container, 'name')}")
    return Log.of(line.decode(errors="replace") for line in lines)
