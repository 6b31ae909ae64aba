"""Sends files to another pod's store. Each side first proves that it knows the secret on the output volume."""

from __future__ import annotations

import contextlib
import functools
import hmac
import io
import json
import os
import socket
import threading
import zlib
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any, Protocol

from torchgang_gang.protocol import Copy
from torchgang_runtime.checkpoints import Content, StoredFile
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.snapshots import Share

# A cloud gives one connection a small part of a machine's bandwidth.
MOST_CONNECTIONS, CONNECTION_BYTES = 8, 1 << 27
MOST_CALLERS = 256
_BLOCK_BYTES, _PROOF_BYTES = 1 << 20, 32


class Receiver(Protocol):
    def receiving(self, share: Share) -> contextlib.AbstractContextManager[list[StoredFile]]:
        """Gives the files that are wanted."""

    def write(self, share: Share, file: StoredFile, content: Content) -> None: ...


class Courier:
    def __init__(self, secret: bytes, silence_seconds: float) -> None:
        self._secret, self._seconds = secret, silence_seconds

    def serve(self, listener: socket.socket, receiver_for: Callable[[Share], Receiver]) -> None:
        callers = threading.Semaphore(MOST_CALLERS)

        def answer(peer: socket.socket) -> None:
            with contextlib.suppress(OSError, ValueError, LookupError), peer, peer.makefile("rb") as stream:
                peer.settimeout(self._seconds)
                self._greet(peer, stream, is_sender=False)
                if share := decode(Share, stream.readline()):
                    self._receive(peer, stream, share, receiver_for(share))
            callers.release()

        while callers.acquire():
            try:
                threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()
            except OSError:
                callers.release()

    def send(self, share: Share, place: Callable[[StoredFile], Path], to: Copy) -> None:
        """Returns once the other pod has all the files."""
        left = {file.name: file for file in share.files}

        def connect() -> None:
            with socket.create_connection(to[1:], self._seconds) as peer, peer.makefile("rb") as stream:
                self._greet(peer, stream, is_sender=True)
                peer.sendall(encode(share).encode() + b"\n")
                for file in filter(None, (left.pop(name, None) for name in json.loads(stream.readline()))):
                    with place(file).open("rb") as source:
                        peer.sendall(json.dumps(file.name).encode() + b"\n")
                        if file.size and peer.sendfile(source, 0, file.size) < file.size:
                            raise ValueError(f"{file.name} is cut short")
                peer.sendall(b"null\n")
                json.loads(stream.readline())

        count = min(MOST_CONNECTIONS, 1 + sum(file.size for file in share.files) // CONNECTION_BYTES)
        with futures.ThreadPoolExecutor(count) as threads:
            for each in [threads.submit(connect) for _ in range(count)]:
                each.result()

    def _greet(self, peer: socket.socket, stream: io.BufferedReader, *, is_sender: bool) -> None:
        """The proofs name the receiver's address, so that no third pod can pass them on and listen."""
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = (peer.getpeername() if is_sender else peer.getsockname())[:2]
        peer.sendall(own := os.urandom(_PROOF_BYTES))
        theirs, place = stream.read(_PROOF_BYTES), f"{host.removeprefix('::ffff:')} {port}".encode()
        peer.sendall(hmac.digest(self._secret, bytes([is_sender]) + theirs + own + place, "sha256"))
        due = hmac.digest(self._secret, bytes([not is_sender]) + own + theirs + place, "sha256")
        if not hmac.compare_digest(stream.read(_PROOF_BYTES), due):
            raise PermissionError("it does not know the run's secret")

    def _receive(self, peer: socket.socket, stream: io.BufferedReader, share: Share, receiver: Receiver) -> None:
        buffer = memoryview(bytearray(_BLOCK_BYTES))

        def content(file: StoredFile, write: Callable[[Any], object]) -> None:
            left, crc = file.size, 0
            while left and (count := stream.readinto(buffer[:left])):
                write(buffer[:count])
                left, crc = left - count, zlib.crc32(buffer[:count], crc)
            if left or crc != file.crc:
                raise ValueError(f"{file.name} does not match its checksum")

        if any(file.name.startswith("/") or ".." in file.name.split("/") for file in share.files):
            return
        with receiver.receiving(share) as lacking:
            wanted = {file.name: file for file in lacking}
            peer.sendall(json.dumps(list(wanted)).encode() + b"\n")
            while name := json.loads(stream.readline()):
                receiver.write(share, wanted[name], functools.partial(content, wanted[name]))
        peer.sendall(b"null\n")
