"""An agent's connection to the leader: finding it, and being it when this pod is the one."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Callable
from pathlib import Path

from torchgang_runtime import lease, volume
from torchgang_runtime.codec import decode, encode

from . import agent_state as decisions
from .connection import Connection
from .election import Deposed, Dial, NoAnswer, ReadTerm, Stand, Stood, TermRead
from .event_loop import Background, EventLoop
from .keeper import leader_record
from .leader import Leader, listen
from .protocol import Command
from .settings import LEADER, Settings

MARKER_SECONDS = 1.0
_NO_ANSWER = "it does not answer"


class Link:
    def __init__(
        self,
        settings: Settings,
        experiment: Path,
        loop: EventLoop,
        handle: Callable[[decisions.Input], None],
        conclude: Callable[[], None],
    ) -> None:
        self._conclude = conclude
        self._settings, self._experiment, self._loop, self._handle = settings, experiment, loop, handle
        self._directory = experiment / lease.GENERATIONS_DIR
        self._connection: Connection[Command] | None = None
        self.problem = _NO_ANSWER
        self._looked_at = time.monotonic()
        self._has_left = False
        self._dial_thread, self._volume_thread = Background(loop), Background(loop)
        self._leader: Leader | None = None
        if settings.pod == LEADER and not settings.elects_leader:
            listener = listen(settings, settings.port)
            self._leader = Leader(settings, experiment, loop, listener, 0, time.monotonic(), conclude)

    @property
    def is_steady(self) -> bool:
        return self._leader is None or self._leader.is_steady

    def tick(self) -> None:
        if self._leader:
            self._leader.tick()
        if self._leader and self._leader.state.is_deposed:
            self._leader.close()
            self._leader = None
            self._handle(Deposed(time.monotonic()))

    def leave(self, deadline: float, pause: float) -> None:
        """A leader stays until the generation is on record as ended, and the others have had its last command."""
        self._has_left = True
        self._hang_up()
        if self._leader:
            self._leader.retire(deadline)
            while not self._leader.state.may_exit:
                self._loop.run_once(pause)
                self._leader.tick()
            self._leader.close()

    def carry_out(
        self, effect: decisions.Tell | decisions.HangUp | Dial | ReadTerm | Stand, waiting_since: float
    ) -> None:
        if isinstance(effect, decisions.Tell) and self._connection:
            self._connection.send(effect.report)
        elif isinstance(effect, decisions.HangUp):
            self._hang_up()
        elif isinstance(effect, Dial):
            self._dial_thread.submit(lambda: self._dial(effect))
        elif isinstance(effect, ReadTerm):
            self._volume_thread.submit(lambda: self._use_volume(self._read_term))
        elif isinstance(effect, Stand):
            self._volume_thread.submit(lambda: self._use_volume(lambda: self._stand(effect.term, waiting_since)))

    def _hang_up(self) -> None:
        if self._connection:
            self._loop.close(self._connection.socket)
            self._connection = None

    def _adopt(self, peer: socket.socket, address: str, leader_address: str) -> None:
        if self._has_left:
            peer.close()
            return
        self._connection, self.problem = Connection(peer, Command, self._settings.gang), _NO_ANSWER
        self._loop.watch(peer, self._read)
        self._handle(decisions.Connected(time.monotonic(), address, leader_address))

    def _lead(self, listener: socket.socket, term: int, waiting_since: float) -> None:
        if self._has_left:
            listener.close()
            return
        self._leader = Leader(
            self._settings, self._experiment, self._loop, listener, term, waiting_since, self._conclude
        )
        self._handle(Stood(time.monotonic(), term, listener.getsockname()[1]))

    def _read(self) -> None:
        connection = self._connection
        assert connection
        for command in connection.receive()[-1:]:
            self._handle(decisions.Commanded(time.monotonic(), command))
        if connection.is_closed and self._connection is connection:
            self._handle(decisions.Disconnected(time.monotonic()))

    # In the other threads.

    def _post(self, kind: Callable[..., decisions.Input], *fields: object) -> None:
        self._loop.post(lambda: self._handle(kind(time.monotonic(), *fields)))

    def _dial(self, leader: Dial) -> None:
        try:
            peer = socket.create_connection(leader, timeout=1)
            addresses = peer.getsockname()[0], peer.getpeername()[0]
        except (socket.gaierror, UnicodeError):
            self.problem = f"{leader.address} is not in DNS"
        except OSError as error:
            self.problem = f"{leader.address}:{leader.port} does not answer ({error.strerror or error})"
        else:
            self._loop.post(lambda: self._adopt(peer, *addresses))
            return
        self._post(NoAnswer)
        if time.monotonic() - self._looked_at > MARKER_SECONDS and not self._settings.elects_leader:
            self._looked_at = float("inf")
            self._volume_thread.submit(self._look_for_marker)

    def _look_for_marker(self) -> None:
        """A leader that has finished the run is gone for good."""
        with contextlib.suppress(OSError):
            if lease.is_finished(self._experiment):
                self._post(decisions.FoundFinished)
        self._looked_at = time.monotonic()

    def _use_volume(self, operation: Callable[[], None]) -> None:
        self.problem = "the output volume does not answer"
        try:
            operation()
            self.problem = _NO_ANSWER
        except OSError as error:
            self.problem = f"the output volume fails: {error}"
            self._post(NoAnswer)

    def _read_term(self) -> None:
        names = volume.names_in(self._directory)
        if lease.FINISHED in names:
            self._post(decisions.FoundFinished)
            return
        term = lease.Kind.LEADER.newest(names, self._settings.job)
        file = self._directory / lease.Kind.LEADER.file(term, self._settings.job)
        self._post(TermRead, term, decode(lease.Record, file.read_bytes()) if term else None)

    def _stand(self, term: int, waiting_since: float) -> None:
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(listen(self._settings, 0))
            record = leader_record(self._settings, listener.getsockname()[1])
            if volume.create(
                self._directory / lease.Kind.LEADER.file(term, self._settings.job), encode(record).encode()
            ):
                stack.pop_all()
                self._loop.post(lambda: self._lead(listener, term, waiting_since))
            else:
                self._post(Stood, term, 0)
