"""What a pod's log tells of its run."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl
from torchgang_runtime import events
from torchgang_runtime.events import Event

from .pods import LivePod

# The states in which some pod may have workers: one that has finished, or has no rank, waits for the others.
WORKING = ("training", "standby", "finishing")


@dataclass
class PodLog:
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=400))
    event: Event | None = None  # the last, which holds the whole status
    stacks: Event | None = None  # the last of that kind

    @classmethod
    def of(cls, lines: Iterable[str]) -> "PodLog":
        log = cls()
        for line in map(str.rstrip, lines):
            if event := events.from_line(line):
                log.event, log.stacks = event, event if event.kind == "stacks" else log.stacks
            else:
                log.tail.append(line[:2000])
        return log


def read_log(kubectl: Kubectl, pod: LivePod, container: str | None = None) -> PodLog:
    """The kubelet keeps about 10 MiB, which is read as a stream."""
    lines = kubectl.lines("logs", pod.name, f"--container={container or text(pod.container, 'name')}")
    return PodLog.of(line.decode(errors="replace") for line in lines)
