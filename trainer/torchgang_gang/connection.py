"""The connection between an agent and the leader: one message of JSON a line."""

from __future__ import annotations

import contextlib
import socket
from typing import Generic, TypeVar

from torchgang_runtime.codec import decode, encode

from .protocol import Command, Report

# A command can list every pod.
_LONGEST_LINE = {Report: 1 << 15, Command: 1 << 20}

Incoming = TypeVar("Incoming", Report, Command)


class Connection(Generic[Incoming]):
    """Never blocks, and counts as closed after anything but a well-formed message of this gang."""

    def __init__(self, peer: socket.socket, kind: type[Incoming], gang: str) -> None:
        peer.setblocking(False)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = peer
        self.is_closed = False
        self._kind: type[Incoming] = kind
        self._gang = gang
        self._unread = self._unsent = b""

    def send(self, message: Report | Command) -> None:
        """A closed connection shows in the next read, after any last message that is still on its way."""
        # Only the line that is half sent must be finished: the newest message makes those before it needless.
        self._unsent = self._unsent[: self._unsent.find(b"\n") + 1] + encode(message).encode() + b"\n"
        with contextlib.suppress(OSError):
            self._unsent = self._unsent[self.socket.send(self._unsent) :]

    def receive(self) -> list[Incoming]:
        try:
            block = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            block = b""
        *lines, self._unread = (self._unread + block).split(b"\n")
        messages = [decode(self._kind, line) for line in lines]
        ours = [message for message in messages if message and message.gang == self._gang]
        self.is_closed = not block or len(ours) < len(lines) or len(self._unread) > _LONGEST_LINE[self._kind]
        return ours
