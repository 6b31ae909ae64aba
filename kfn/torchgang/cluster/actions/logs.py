"""The logs of all of a revision's pods, as one stream."""

import collections
import contextlib
import heapq
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision, refreshed
from torchgang.errors import InputError
from torchgang.kube.manifests import RUN
from torchgang.kube.objects import integer, mapping, text
from torchgang.programs.kubectl import ClusterError, Forbidden, Kubectl, Unreachable
from torchgang_runtime import events

from .stored_logs import STARTING_A_READER, Line, StoredLogs

MOST_PODS = 64  # each takes a kubectl process
POLL_SECONDS = 2.0
PATIENCE_SECONDS = 120  # with a cluster that cannot be reached


class Selection:
    """Which lines are shown. It must see each pod's lines in their order, the launcher's events among them."""

    def __init__(self, pods: Collection[str] = (), rank: int | None = None) -> None:
        self.pods, self._rank = set(pods), rank
        self._ranks: dict[str, tuple[int, ...]] = {}

    def lines_to_read(self, tail: int) -> int:
        """Of each pod, to have `tail` to show. Events are not shown, and only they say which rank a pod has."""
        return -1 if tail < 0 or self._rank is not None else 3 * tail + 20

    def last(self, lines: Iterable[Line], tail: int) -> list[Line]:
        shown = list(filter(self.shows, lines))
        left = collections.Counter(line.pod for line in shown)
        kept = []
        for line in shown:
            if tail < 0 or left[line.pod] <= tail:
                kept.append(line)
            left[line.pod] -= 1
        return kept

    def shows(self, line: Line) -> bool:
        if line.text.startswith(events.PREFIX):
            if event := events.from_line(line.text):
                self._ranks[line.pod] = event.ranks
            return False
        if self.pods and line.pod not in self.pods:
            return False
        if self._rank is None or line.text.startswith(f"[rank{self._rank}]"):
            return True
        # A pod's only rank has no label.
        return self._ranks.get(line.pod) == (self._rank,) and not line.text.startswith("torchgang: ")


class Logs:
    def __init__(self, kubectl: Kubectl, revision: Revision, selection: Selection | None = None) -> None:
        self._kubectl, self._selection = kubectl, selection or Selection()
        self._only = set(self._selection.pods)  # names too
        self.is_empty = True
        self.stored_problem = ""
        self.revision: Revision | None = revision  # as last seen
        self.pods = revision.read_pods(kubectl)
        self.unread: dict[str, str] = {}  # by pod, why `past` lacks some of its log
        self._read_up_to: dict[str, str] = {}
        self._drained: set[tuple[str, int]] = set()
        self._streams: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}
        self._lines: queue.Queue[Line] = queue.Queue(maxsize=10_000)

    @property
    def labels(self) -> list[str]:
        ours = self.revision.pod_labels.values() if self.revision and self.revision.is_ours else ()
        return list(dict.fromkeys([*ours, *(pod.label for pod in self.pods)]))

    @property
    def known_pods(self) -> set[str]:
        return {*self.labels, *(pod.name for pod in self.pods)}

    def stored(
        self, *, is_following: bool, pvc: str | None, image: str | None, say: Callable[[str], None]
    ) -> StoredLogs | None:
        """None if they can have nothing more than the pods, or are not worth the wait for a pod to read them."""
        revision, pods = self.revision, self.pods
        if revision is None or not revision.is_ours:
            return None
        if not any(pod.is_active and pod.phase == "Running" for pod in pods):
            has_all = len({pod.label for pod in pods if pod.has_log}) >= revision.size
            was_restarted = any(pod.predecessors or (pod.last_words and pod.last_words.generation > 1) for pod in pods)
            is_starting = not revision.is_over and (is_following or any(pod.is_active for pod in pods))
            if is_starting or (has_all and not was_restarted):
                return None
            say(STARTING_A_READER)
        return StoredLogs(run=revision.run, revision=revision, pods=pods, pvc=pvc, image=image)

    def past(self, tail: int = -1, stored: StoredLogs | None = None) -> list[Line]:
        """In the order of their times."""
        wanted = self._selection.lines_to_read(tail)
        pods = self._chosen()
        if len({pod.label for pod in pods}) > MOST_PODS:
            raise InputError(f"this run has more than {MOST_PODS} pods. Choose some with --pod.")

        def read(pod: LivePod) -> list[Line]:
            has_earlier = integer(pod.status, "restartCount") and "waiting" not in mapping(pod.status, "state")
            lines: list[Line] = []
            for flags in [["--previous"]] * bool(has_earlier) + [[]]:
                try:
                    lines += self._read(pod, self._kubectl.lines(*_arguments(pod), f"--tail={wanted}", *flags))
                except Forbidden:
                    raise
                except ClusterError as error:
                    self.unread[pod.label] = str(error)
            return lines

        with ThreadPoolExecutor(8) as pool:
            parts = list(pool.map(read, pods))
        try:
            # For a container that it has removed, the kubelet gives no line and no error.
            given = (pod for pod, lines in zip(pods, parts, strict=True) if lines or pod.is_active)
            whole = [pod for pod in given if pod.label not in self.unread]
            whole += [pod for pod in self.pods if pod.is_active and not pod.has_log]
            parts += [stored.read(self._kubectl, tail=wanted, apart_from=whole)] if stored and tail else []
        except InputError as error:
            # Most runs have lost no pod, so one that may not exec need not hear of this.
            if not pods or any(pod.predecessors for pod in pods):
                self.stored_problem = str(error)
        self.is_empty = not any(parts)
        return self._selection.last(heapq.merge(*parts, key=lambda line: line.time), tail)

    def follow(
        self, on_poll: Callable[[Revision, list[LivePod]], None] = lambda *_: None
    ) -> Generator[Line, None, None]:
        """From where `past` has left off, across restarts and replaced pods, until the revision is over."""
        reached = time.monotonic()
        try:
            while True:
                is_over = self._is_over()
                self._connect(is_over)
                if is_over and not self._streams and self._lines.empty():
                    return
                yield from filter(self._selection.shows, self._waiting_lines(0.2 if is_over else POLL_SECONDS))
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

    def _is_over(self) -> bool:
        if self.revision is None:
            return True
        has_ended = self.revision.is_over or self.revision.state(self.pods) == "Succeeded"
        return has_ended and all(pod.has_ended or (pod.is_overdue and not pod.is_ready) for pod in self.pods)

    def _poll(self, on_poll: Callable[[Revision, list[LivePod]], None]) -> None:
        assert self.revision is not None
        self.revision = refreshed(self._kubectl, self.revision)
        self.pods = self.revision.read_pods(self._kubectl) if self.revision else []
        if self.revision:
            on_poll(self.revision, self.pods)

    def _chosen(self) -> list[LivePod]:
        chosen = [pod for pod in self.pods if pod.has_log and (not self._only or {pod.label, pod.name} & self._only)]
        if self._only:
            self._selection.pods |= {pod.label for pod in chosen}
        return chosen

    def _connect(self, is_over: bool) -> None:
        # What is left then is on a node that is down, and its stream would never end.
        lost = {pod.name for pod in self.pods if is_over and not pod.has_ended}
        for name in lost & self._streams.keys():
            self._streams[name][0].kill()
        self._streams = {name: stream for name, stream in self._streams.items() if stream[1].is_alive()}
        for pod in self._chosen():
            life = pod.name, integer(pod.status, "restartCount") or 0
            if (
                pod.name in self._streams
                or pod.name in lost
                or life in self._drained
                or len(self._streams) >= MOST_PODS
            ):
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


def in_turn(kubectl: Kubectl, revisions: Sequence[Revision]) -> Iterator[Revision]:
    """A sweep's trials, to follow one after another. Each time it is one that has begun, if any has."""
    left = list(revisions)
    while left:
        pods = kubectl.get("pods", f"--selector={RUN}={left[0].run}") if len(left) > 1 else []
        begun = (
            at for at, each in enumerate(left) if each.is_over or any(pod.has_log for pod in each.pods_among(pods))
        )
        revision = left.pop(next(begun, 0))
        yield refreshed(kubectl, revision) or revision


def _arguments(pod: LivePod) -> list[str]:
    return ["logs", pod.name, f"--container={text(pod.container, 'name')}", "--timestamps"]
