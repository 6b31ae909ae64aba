"""A pod's store of snapshots: says what it holds, keeps within the pod's memory, and follows the leader's orders."""

from __future__ import annotations

import collections
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from torchgang_gang.event_loop import Background, EventLoop
from torchgang_gang.leader import listen
from torchgang_gang.protocol import Copy, Held, Holdings, Orders
from torchgang_gang.replicas import HOLDERS
from torchgang_gang.settings import Settings
from torchgang_runtime import checkpoints, contract, volume
from torchgang_runtime.checkpoints import UNCHANGED, Content, StoredFile
from torchgang_runtime.log import Log
from torchgang_runtime.snapshots import FLUSHING, LEAST_SPARE_BYTES, STORED, PodMemory, Share

from .caches import Caches
from .flush import Flusher
from .memory import MemoryBudget
from .transfer import Courier, Receiver

# A large store must give way before the workers have used up the margin.
LOOK_SECONDS, LARGE_LOOK_SECONDS, LARGE_BYTES = 0.5, 0.1, 1 << 26
RETRY_SECONDS = 1.0
COUNT_SECONDS = 10.0


class Store:
    def __init__(self, settings: Settings, experiment: Path, env: Mapping[str, str], secret: bytes, log: Log) -> None:
        self._settings, self._log = settings, log
        self._memory = PodMemory(Path(env[contract.SNAPSHOT_DIR]))
        self._budget, self._caches = MemoryBudget(self._memory.root), Caches(env)
        self._courier = Courier(secret, settings.silence_seconds)
        self._flusher = Flusher(settings, experiment, self._memory, log, self.look)
        self._orders, self.holdings = Orders(), Holdings()
        self._lock = threading.RLock()
        self._incoming: collections.Counter[Share] = collections.Counter()  # with the number of its connections
        self._admitted: dict[Share, int] = {}  # with the bytes that it needs
        self._tried_at: dict[Copy, float] = {}
        self._warnings: set[str] = set()
        self._room, self._counted_at, self.is_training = 0, 0.0, False

    def open(self, loop: EventLoop, tell: Callable[[Holdings], None]) -> None:
        self._tell, listener = tell, listen(self._settings, 0)
        self._own = Holdings(listener.getsockname()[1], self._settings.node_name)
        self._mind_memory()
        self.tidy()
        threading.Thread(target=self._courier.serve, args=[listener, self._receiver_for], daemon=True).start()
        self._threads = [
            Background(loop, work)
            for work in (self._watch, self._copy, self._share_caches, self._flusher.work, self._stock)
        ]

    def obey(self, orders: Orders) -> None:
        if orders != self._orders:
            self._orders = self._flusher.orders = orders
            for thread in self._threads:
                thread.submit(lambda: None)

    def tidy(self) -> None:
        """While no rank runs. What they have sealed is reported before their end is."""
        with self._lock:
            for key in volume.names_in(self._memory.root) - {each.key for each in self._incoming}:
                if key.startswith("step-") and key.rpartition(".")[2].isdecimal():
                    self._memory.discard_unsealed(key)
            self.look()

    def look(self) -> None:
        with self._lock:
            stored, flushes, flushed, held = (
                self._memory.marked(STORED),
                self._orders.flushes,
                self._flusher.flushed,
                [],
            )
            for snapshot, group in itertools.groupby(self._memory.shares(), lambda each: each.snapshot):
                numbers = {each.key: each.number for each in group}
                begun, done = (tuple(numbers[key] for key in numbers if key in keys) for keys in (flushes, flushed))
                held.append(Held(snapshot, tuple(numbers.values()), begun, done, snapshot.name in stored))
            problem, has_given_up = self._flusher.problem()
            own = self._own._replace(held=tuple(held), caches=self._caches.count)
            if (holdings := own._replace(problem=problem, has_given_up=has_given_up)) != self.holdings:
                self.holdings = holdings
                self._tell(holdings)

    # In the threads of its own.

    def _watch(self) -> float:
        with self._lock:
            self._memory.drop(self._orders.drops)
            size = self._mind_memory()
            self.look()
        return LARGE_LOOK_SECONDS if size > LARGE_BYTES else LOOK_SECONDS

    def _mind_memory(self) -> int:
        memory = self._memory
        size = memory.size(with_spares=True)
        room = self._budget.room(size)
        if abs(room - self._room) > room / 100:
            self._room = room
            with contextlib.suppress(OSError):  # it is full, and is about to be emptied
                memory.note_room(room)
        if size > room:
            self.look()  # so that the leader knows what goes missing
            memory.free()
            flushing = memory.marked(FLUSHING)
            oldest_first = sorted((each.snapshot.name for each in memory.shares()), key=flushing.__contains__)
            for name in dict.fromkeys([*oldest_first, *(e.partition(".")[0] for e in volume.names_in(memory.root))]):
                if name.startswith("step-") and memory.size(with_spares=True) > room:
                    self._warn("the workers need the memory that snapshots had. Raise resources.limits.memory.")
                    memory.drop([name])
                    memory.free()
        return size

    def _stock(self) -> float:
        """Keeps spares for the next snapshot and a share that is handed over, so that a stop needs no fresh page."""
        memory, shares = self._memory, self._memory.shares()
        newest = [each for each in shares if each.snapshot == shares[-1].snapshot]
        changing = [file.size for each in newest for file in each.files if not file.name.startswith(UNCHANGED)]
        sizes = sorted(size for size in changing if size >= LEAST_SPARE_BYTES)
        count = min((HOLDERS + 1) * self._settings.processes, shares[-1].snapshot.shares) if shares else 0
        wanted = sum(sizes) // max(len(newest), 1) * count
        memory.free(keep=wanted + 2 * max(sizes, default=0))
        # Not in a pause, when the ranks need all the speed there is.
        if (
            memory.spare_bytes() >= wanted
            or not self.is_training
            or memory.size(with_spares=True) + wanted > self._room
        ):
            return LOOK_SECONDS
        with contextlib.suppress(OSError):
            memory.add_spare(sizes[len(sizes) // 2])
        return LARGE_LOOK_SECONDS

    def _copy(self) -> float | None:
        shares = {each.key: each for each in self._memory.shares()}
        self._tried_at = {copy: at for copy, at in self._tried_at.items() if copy in self._orders.copies}
        for copy in (each for each in self._orders.copies if each.key in shares):
            if copy in self._orders.copies and time.monotonic() - self._tried_at.get(copy, 0.0) > RETRY_SECONDS:
                self._send(copy, shares[copy.key])
                self._tried_at[copy] = time.monotonic()
        return RETRY_SECONDS if self._orders.copies else None

    def _share_caches(self) -> float:
        if time.monotonic() - self._counted_at > COUNT_SECONDS:
            self._counted_at = time.monotonic()
            self._caches.recount()
        offer = None
        for copy in (each for each in self._orders.copies if not each.key):
            with contextlib.suppress(OSError, ValueError):  # that pod then compiles for itself
                self._courier.send(offer := offer or self._caches.offer(), self._caches.place, copy)
        return COUNT_SECONDS

    def _send(self, copy: Copy, share: Share) -> None:
        try:
            self._courier.send(share, lambda file: self._memory.root / share.key / file.name, copy)
        except (OSError, ValueError) as error:
            if copy in self._tried_at and copy in self._orders.copies:
                self._explain(share, copy, error)

    def _explain(self, share: Share, copy: Copy, error: Exception) -> None:
        """A second failure. The first may have come of a pod that was lost."""
        with contextlib.suppress(FileNotFoundError):
            if any(checkpoints.checksum(self._memory.root / share.key / f.name) != f[1:3] for f in share.files):
                self._log.say(f"warning: dropping the damaged snapshot of step {share.snapshot.step}")
                self._memory.drop([share.snapshot.name])
                return
        why = error if isinstance(error, OSError) else "it has refused, as it does when it has no room"
        self._warn(f"cannot copy snapshots to the pod at {copy.address}, so a lost pod costs more: {why}")

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._log.say(f"warning: {message}")

    # For other pods.

    def _receiver_for(self, share: Share) -> Receiver:
        return self if share.snapshot.name else self._caches

    @contextlib.contextmanager
    def receiving(self, share: Share) -> Iterator[list[StoredFile]]:
        memory = self._memory
        try:
            with self._lock:
                self._incoming[share] += 1
                lacking = memory.begin(share)
                if share not in self._admitted:
                    self._make_room(share, sum(self._admitted.values()) + (size := sum(file.size for file in lacking)))
                    self._admitted[share] = size
            yield lacking
        finally:
            with self._lock:
                if all((memory.root / share.key / file.name).exists() for file in share.files):
                    memory.seal(share)
                self._incoming -= collections.Counter([share])
                if share not in self._incoming:
                    memory.discard_unsealed(share.key)
                    self._admitted.pop(share, None)
                self.look()

    def write(self, share: Share, file: StoredFile, content: Content) -> None:
        self._memory.write(share, file, content)

    def _make_room(self, share: Share, size: int) -> None:
        """For what a pod hands over, all give way but the snapshot before and one that is being flushed."""
        memory, own = self._memory, share.snapshot
        older = sorted(
            {e.snapshot for e in memory.shares() if e.snapshot < own and e.snapshot.directory == own.directory}
        )
        others = [each for each in older[:-1] if own.urgency and each.name not in memory.marked(FLUSHING)]
        for snapshot in [*others, None]:
            if memory.size(with_spares=False) + size <= self._room:
                return
            memory.drop([snapshot.name] if snapshot else [])
        raise OSError("no room")
