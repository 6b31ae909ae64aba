"""The pod's log: the workers' output, the launcher's English and its events, on stdout and on the volume."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time

from . import events
from .events import Event
from .log_files import LogFiles, prefix_lines

# The kubelet serves only the last 10 MiB, and the newest event must be among them.
REPEAT_BYTES = 1 << 20
_LAUNCHER = b"launcher"


class Log:
    def __init__(self) -> None:
        self.status = Event(events.VERSION, "started", "preparing")  # the last event
        self.files = LogFiles(self.say)
        self._lock = threading.Lock()
        self._open_line: bytes | None = None  # who has begun one
        self._since_event = 0
        self._said: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        # Apart, as a full pipe blocks its writer.
        self._speaker = threading.Thread(target=self._speak, daemon=True)
        self._speaker.start()

    def say(self, message: str) -> None:
        self._said.put(f"torchgang: {message}\n")

    def emit(self, event: Event, message: str = "") -> None:
        self.status, self._since_event = event._replace(time=round(time.time(), 3)), 0
        self._said.put((f"torchgang: {message}\n" if message else "") + f"{events.as_line(self.status)}\n")

    def relay(self, label: bytes, output: bytes) -> None:
        """Each line begins with `label`. This may block, and then holds the workers up as a pipe would."""
        self._write(label, label, output)
        self._since_event += len(output)
        # At the end of a line, unless none comes.
        if self._since_event > REPEAT_BYTES * (1 if output.endswith(b"\n") else 2):
            self._since_event = 0
            self._said.put("")

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._said.put(None)
        self._speaker.join(seconds)
        self.files.close(max(deadline - time.monotonic(), 0))

    def _speak(self) -> None:
        while (text := self._said.get()) is not None:
            self._write(_LAUNCHER, b"", (text or f"{events.as_line(self.status)}\n").encode(errors="replace"))

    def _write(self, writer: bytes, label: bytes, output: bytes) -> None:
        with self._lock:
            text = prefix_lines(label, output, continues=self._open_line == writer)
            if self._open_line not in (None, writer):
                text = b"\n" + text
            self._open_line = None if output.endswith(b"\n") else writer
            self.files.add(text)
            # With nobody reading, the workers must still be able to write, and be stopped in order.
            with contextlib.suppress(OSError):
                while text:
                    text = text[os.write(1, text) :]
