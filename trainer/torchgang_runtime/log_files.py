"""A pod's log on the output volume, as logs/pod-INDEX/TIME-REVISION.log. Each line begins with its time."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .events import LOGS_DIR
from .volume import GrowingObject, is_on_bucket

MIB = 1 << 20
# The first pod does most of the talking. The others share their room.
FIRST_POD_BYTES, OTHER_PODS_BYTES = 64 * MIB, 256 * MIB
BUFFER_BYTES = 4 * MIB
WRITE_SECONDS, SYNC_SECONDS, RETRY_SECONDS = 1.0, 5.0, 10.0
_OURS = re.compile(r"\d{8}T\d{6}\.\d{6}Z-.+\.log")


def prefix_lines(prefix: bytes, text: bytes, *, continues: bool) -> bytes:
    """`continues`: the first line was begun earlier."""
    if not prefix:
        return text
    lines = text[:-1].replace(b"\n", b"\n" + prefix) + text[-1:]
    # PyTorch puts the same label on its tracebacks.
    return (lines if continues else prefix + lines).replace(prefix + prefix, prefix)


class LogFiles:
    """Holds up nobody: what a slow volume cannot take is left out, the oldest first, and the file says so."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._blocks: collections.deque[tuple[float, bytes]] = collections.deque()
        self._buffered = self._left_out = 0
        self._writer: threading.Thread | None = None
        self._file: BinaryIO | None = None
        self._is_closing = self._is_mid_line = self._has_warned = False
        self._synced_at, self._synced_bytes = 0.0, 0

    def open(self, experiment: Path, revision: str, pod: int, pods: int) -> None:
        self._directory, self._revision = experiment / LOGS_DIR / f"pod-{pod}", revision
        share = max(OTHER_PODS_BYTES // pods, MIB) if pod else FIRST_POD_BYTES
        self._most_bytes = min(share, FIRST_POD_BYTES)
        self._is_on_bucket = is_on_bucket(experiment)
        # Small, since a bucket takes the whole file at each sync.
        self._file_bytes = min(self._most_bytes // 16, MIB // 4 if self._is_on_bucket else FIRST_POD_BYTES)
        self._writer = threading.Thread(target=self._work, daemon=True)
        self._writer.start()

    def add(self, text: bytes) -> None:
        with self._lock:
            self._blocks.append((time.time(), text))
            self._buffered += _weight(text)
            while self._buffered > BUFFER_BYTES:
                self._left_out += len(self._pop()[1])
        if self._buffered > BUFFER_BYTES // 16:
            self._wake.set()

    def close(self, seconds: float) -> None:
        self._is_closing = True
        self._wake.set()
        if self._writer:
            self._writer.join(seconds)

    def _pop(self) -> tuple[float, bytes]:
        self._buffered -= _weight(self._blocks[0][1])
        return self._blocks.popleft()

    def _work(self) -> None:
        pause, is_last = 0.0, False
        while not is_last:
            self._wake.wait(pause)
            self._wake.clear()
            pause, is_last = WRITE_SECONDS, self._is_closing
            try:
                self._drain()
                if is_last or time.monotonic() - self._synced_at >= SYNC_SECONDS:
                    self._sync()
            except OSError as error:
                self._give_up_file(error)
                retry_at = time.monotonic() + RETRY_SECONDS
                while not self._is_closing and time.monotonic() < retry_at:
                    time.sleep(0.1)
        with contextlib.suppress(OSError):
            self._close_file()

    def _drain(self) -> None:
        while self._blocks:
            with self._lock:
                (moment, text), left_out, self._left_out = self._pop(), self._left_out, 0
            if left_out:
                gap = f"torchgang: {left_out} bytes of the log are missing here, as the volume did not take them\n"
                text = (b"\n" if self._is_mid_line else b"") + gap.encode() + text
            if self._file is None or self._file.tell() >= self._file_bytes:
                self._begin_file()
            assert self._file
            stamp = f"{_stamp('%Y-%m-%dT%H:%M:%S', moment)} ".encode()
            self._file.write(prefix_lines(stamp, text, continues=self._is_mid_line))
            self._is_mid_line = not text.endswith(b"\n")
        if self._file:
            self._file.flush()

    def _sync(self) -> None:
        self._synced_at = time.monotonic()
        if self._file and self._file.tell() > self._synced_bytes and not self._is_on_bucket:
            os.fsync(self._file.fileno())
            self._synced_bytes = self._file.tell()

    def _begin_file(self) -> None:
        self._close_file()
        self._directory.mkdir(parents=True, exist_ok=True)
        earlier = sorted(path for path in self._directory.iterdir() if _OURS.fullmatch(path.name))
        room = self._most_bytes - self._file_bytes
        for path in reversed(earlier):
            with contextlib.suppress(FileNotFoundError):
                size = path.stat().st_size
                room -= size
                if room < 0 or not size:
                    path.unlink()
        path = self._directory / f"{_stamp('%Y%m%dT%H%M%S', time.time())}-{self._revision}.log"
        self._file = GrowingObject(path, SYNC_SECONDS) if self._is_on_bucket else path.open("xb")
        self._is_mid_line, self._synced_bytes = False, 0

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _give_up_file(self, error: OSError) -> None:
        with contextlib.suppress(OSError):
            self._close_file()
        if not self._has_warned:
            self._has_warned = True
            self._say(f"warning: this log cannot be kept in {self._directory}: {error.strerror}")


def _weight(text: bytes) -> int:
    """With what Python needs to hold it, which for a short line is most of it."""
    return len(text) + 128


def _stamp(form: str, moment: float) -> str:
    return f"{time.strftime(form, time.gmtime(moment))}.{int(moment % 1 * 1e6):06d}Z"
