"""The logs of all of a revision's pods, as one stream."""

import contextlib
import heapq
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision, refreshed
from torchgang.errors import InputError
from torchgang.kube.objects import integer, mapping, text
from torchgang.programs.kubectl import ClusterError, Forbidden, Kubectl, Unreachable

MOST_PODS = 64  # each takes a kubectl process
POLL_SECONDS = 2.0
PATIENCE_SECONDS = 120  # with a cluster that cannot be reached


class Line(NamedTuple):
    time: str
    pod: str
    text: str


class Logs:
    def __init__(self, kubectl: Kubectl, revision: Revision, only: Collection[str] = ()) -> None:
        self._kubectl, self._only = kubectl, only
        self.revision: Revision | None = revision  # as last seen
        self.pods = revision.read_pods(kubectl)
        self.unread: dict[str, str] = {}  # by pod, why `past` lacks some of its log
        self._read_up_to: dict[str, str] = {}
        self._drained: set[tuple[str, int]] = set()
        self._streams: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}
        self._lines: queue.Queue[Line] = queue.Queue(maxsize=10_000)

    def past(self, tail: int = -1) -> Iterator[Line]:
        """In the order of their times."""
        pods = self._chosen()
        if len({pod.label for pod in pods}) > MOST_PODS:
            raise InputError(f"this run has more than {MOST_PODS} pods. Choose some with --pod.")

        def read(pod: LivePod) -> list[Line]:
            has_earlier = integer(pod.status, "restartCount") and "waiting" not in mapping(pod.status, "state")
            lines: list[Line] = []
            # One line even for --tail=0, to know where to follow from.
            for flags in [["--previous"]] * bool(has_earlier) + [[]]:
                try:
                    lines += self._read(pod, self._kubectl.lines(*_arguments(pod), f"--tail={tail or 1}", *flags))
                except Forbidden:
                    raise
                except ClusterError as error:
                    self.unread[pod.label] = str(error)
            return lines if tail else []

        with ThreadPoolExecutor(8) as pool:
            return heapq.merge(*pool.map(read, pods), key=lambda line: line.time)

    def follow(
        self, on_poll: Callable[[Revision, list[LivePod]], None] = lambda *_: None
    ) -> Generator[Line, None, None]:
        """From where `past` has left off, across restarts and replaced pods, until the revision is over."""
        reached = time.monotonic()
        try:
            while True:
                is_over = self.revision is None or (self.revision.is_over and all(pod.has_ended for pod in self.pods))
                self._connect()
                if is_over and not self._streams and self._lines.empty():
                    return
                yield from self._waiting_lines(0.2 if is_over else POLL_SECONDS)
                try:
                    if not is_over:
                        self._poll(on_poll)
                    reached = time.monotonic()
                except Unreachable:
                    if time.monotonic() - reached > PATIENCE_SECONDS:
                        raise
        finally:
            for process, _ in self._streams.values():
                process.kill()

    def _poll(self, on_poll: Callable[[Revision, list[LivePod]], None]) -> None:
        assert self.revision is not None
        self.revision = refreshed(self._kubectl, self.revision)
        self.pods = self.revision.read_pods(self._kubectl) if self.revision else []
        if self.revision:
            on_poll(self.revision, self.pods)

    def _chosen(self) -> list[LivePod]:
        return [pod for pod in self.pods if pod.has_log and (not self._only or {pod.label, pod.name} & {*self._only})]

    def _connect(self) -> None:
        self._streams = {name: stream for name, stream in self._streams.items() if stream[1].is_alive()}
        for pod in self._chosen():
            life = pod.name, integer(pod.status, "restartCount") or 0
            if pod.name in self._streams or life in self._drained or len(self._streams) >= MOST_PODS:
                continue
            # The log of a container that has ended is read one last time.
            if pod.has_ended or "running" not in mapping(pod.status, "state"):
                self._drained.add(life)
            since = [f"--since-time={self._read_up_to[pod.name]}"] if pod.name in self._read_up_to else []
            process = self._kubectl.start(*_arguments(pod), "--follow", *since)
            thread = threading.Thread(target=self._pump, args=(pod, process), daemon=True)
            self._streams[pod.name] = process, thread
            thread.start()

    def _pump(self, pod: LivePod, process: subprocess.Popen[bytes]) -> None:
        with process:
            for line in self._read(pod, process.stdout or ()):
                self._lines.put(line)

    def _waiting_lines(self, seconds: float) -> Iterator[Line]:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                yield self._lines.get(timeout=left)

    def _read(self, pod: LivePod, output: Iterable[bytes]) -> Iterator[Line]:
        # --since-time counts whole seconds, so the first lines may have been seen.
        seen = self._read_up_to.get(pod.name, "")
        for raw in output:
            stamp, _, rest = raw.decode(errors="replace").rstrip("\r\n").partition(" ")
            if stamp[:4].isdecimal() and stamp > seen:
                self._read_up_to[pod.name] = max(stamp, self._read_up_to.get(pod.name, ""))
                yield Line(stamp, pod.label, rest)


def _arguments(pod: LivePod) -> list[str]:
    return ["logs", pod.name, f"--container={text(pod.container, 'name')}", "--timestamps"]
