"""Connects the coordinator to the pods, through the leader's port, and to the volume."""

from __future__ import annotations

import contextlib
import itertools
import os
import resource
import socket
import time
from collections.abc import Callable
from pathlib import Path

from torchgang_runtime import contract, volume
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.lease import GENERATIONS_DIR, Kind, Record, read_lease

from . import coordinator
from .connection import Connection
from .coordinator import Close, Closed, Heard, Retire, Send, Stage
from .event_loop import Background, EventLoop
from .exits import Exit
from .keeper import Keeper, LeaseRead, ReadLease, RecordWritten, VolumeFailed, WriteRecord
from .protocol import Report, Tick
from .settings import Settings

TICK_SECONDS = 0.05
SPARE_CONNECTIONS = 64


class Leader:
    def __init__(
        self,
        settings: Settings,
        experiment: Path,
        loop: EventLoop,
        listener: socket.socket,
        term: int,
        since: float,
        conclude: Callable[[], None],
    ) -> None:
        """`conclude` is the last work on the results, once all pods have succeeded."""
        self._conclude = conclude
        self._settings, self._experiment, self._loop = settings, experiment, loop
        keeper = Keeper(settings, os.urandom(8).hex(), listener.getsockname()[1], term)
        self.state = coordinator.begin(keeper, time.monotonic(), since)
        self._listener = listener
        listener.setblocking(False)
        loop.watch(self._listener, self._accept)
        self._volume = Background(loop)
        self._records: dict[str, Record] = {}  # each is read once, but for our own, which a rival may replace
        self._numbers = itertools.count()
        self._connections: dict[int, Connection[Report]] = {}
        self._pods: dict[int, int] = {}  # by connection, once it has said who it is
        self._tick_at = 0.0
        self._has_news = self._is_closed = False

    @property
    def is_steady(self) -> bool:
        return self.state.stage is Stage.RUNNING and not self._has_news

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._tick_at:
            self._has_news = False
            self._handle(Tick(now))
            # A small gang's news is acted on at once, and a large one's in batches.
            self._tick_at = now + min(TICK_SECONDS, self._settings.nodes / 10_000)

    def retire(self, deadline: float) -> None:
        self._handle(Retire(time.monotonic(), deadline))

    def close(self) -> None:
        self._is_closed = True
        self._volume.stop()
        self._loop.close(self._listener)
        for number in list(self._connections):
            self._close(number)

    def _handle(self, event: coordinator.Input) -> None:
        if self._is_closed:
            return
        self.state, effects = coordinator.step(self.state, event)
        for effect in effects:
            if isinstance(effect, Send):
                self._connections[effect.connection].send(effect.command)
            elif isinstance(effect, Close):
                self._close(effect.connection)
            else:
                self._volume.submit(lambda effect=effect: self._use_volume(effect))  # type: ignore[misc]

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection = Connection(self._listener.accept()[0], Report, self._settings.gang)
            number = next(self._numbers)
            self._connections[number] = connection
            self._loop.watch(connection.socket, lambda: self._read(number))
        if len(self._connections) - len(self._pods) > self._settings.nodes + SPARE_CONNECTIONS:
            self._close(next(number for number in self._connections if number not in self._pods))

    def _read(self, number: int) -> None:
        connection, self._has_news = self._connections[number], True
        for report in connection.receive():
            if number in self._connections and self._pods.setdefault(number, report.pod) == report.pod:
                self._handle(Heard(time.monotonic(), number, report))
        if connection.is_closed and number in self._connections:
            self._close(number)
            self._handle(Closed(time.monotonic(), number))

    def _close(self, number: int) -> None:
        self._loop.close(self._connections.pop(number).socket)
        self._pods.pop(number, None)

    # In the volume's thread.

    def _use_volume(self, operation: ReadLease | WriteRecord) -> None:
        directory = self._experiment / GENERATIONS_DIR
        event: LeaseRead | RecordWritten | VolumeFailed
        try:
            with volume.writing_to(self._experiment):
                if isinstance(operation, ReadLease):
                    names = volume.names_in(directory)
                    current = names - {Kind.HOLDS.file(self.state.keeper.generation)}
                    self._records = {name: record for name, record in self._records.items() if name in current}
                    lease = read_lease(names, self._read_record, self._settings.job)
                    is_gone = self._settings.is_on_one_machine and not (lease.holder and _runs(lease.holder.process))
                    event = LeaseRead(0, lease._replace(has_holder_exited=is_gone))
                else:
                    kind, record = operation.kind, operation.record._replace(time=time.time(), process=os.getpid())
                    if kind is Kind.FINISHED:
                        self._conclude()
                    # The marker is empty, so that a full volume cannot leave it there and fail the run too.
                    content = b"" if kind is Kind.FINISHED else encode(record).encode()
                    is_new = volume.create(directory / operation.name, content, has_rivals=kind is Kind.HOLDS)
                    event = RecordWritten(0, is_new)
        except (OSError, contract.SettingsError) as error:
            event = VolumeFailed(0, str(error), isinstance(error, contract.SettingsError))
        self._loop.post(lambda: self._handle(event._replace(now=time.monotonic())))

    def _read_record(self, name: str) -> Record | None:
        if name not in self._records:
            with contextlib.suppress(FileNotFoundError):
                if record := decode(Record, (self._experiment / GENERATIONS_DIR / name).read_bytes()):
                    self._records[name] = record
        return self._records.get(name)


def _runs(process: int) -> bool:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(process or os.getpid(), 0)
        return bool(process)
    return False


def listen(settings: Settings, port: int) -> socket.socket:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * (settings.nodes + SPARE_CONNECTIONS)
    if 0 < soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    is_local = settings.is_on_one_machine  # stay off the network
    both = not is_local and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server(
            (settings.leader_host if is_local else "", port),
            family=socket.AF_INET6 if both else socket.AF_INET,
            dualstack_ipv6=both,
            backlog=wanted,
        )
    except (OSError, OverflowError) as error:
        raise Exit(f"cannot listen on port {port}: {error}. Set {contract.PORT}.") from None
    return listener
