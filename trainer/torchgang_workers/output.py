"""Carries the workers' output to the log. Where a pod has several ranks, each gets a pipe and a label of its own."""

from __future__ import annotations

import contextlib
import os
import selectors
import threading
import time
from pathlib import Path

from torchgang_runtime.log import Log

from . import gpus
from .hook import COMMAND_PIPE, pipe_of

# print() writes a line in pieces. One that stays unfinished, such as a progress bar, is passed on after so long.
LINE_SECONDS = 0.2
_BLOCK = 1 << 16
_TAIL = 4000
# Spares nearly all output the search for errors.
_HINTS = (b"GPU", b"CUDA", b"Cuda", b"HIP", b"NCCL", b"ECC", b"NVLink", b"device", b"system not yet", b"off the bus")


class _Pipe:
    def __init__(self, path: Path, label: str) -> None:
        os.mkfifo(path)
        self.reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.writer = os.open(path, os.O_WRONLY)
        self.label = label.encode()
        self.tail = self.unfinished = b""
        self.unfinished_since = 0.0
        self.telling = ""  # the line that says most about a failure, however much has followed it


class Relay:
    def __init__(self, status_dir: Path, ranks: range, log: Log) -> None:
        self._log = log
        self._pipes: dict[int | None, _Pipe] = {None: _Pipe(status_dir / COMMAND_PIPE, "")}
        for local_rank, rank in enumerate(ranks if len(ranks) > 1 else ()):
            self._pipes[rank] = _Pipe(status_dir / pipe_of(str(local_rank)), f"[rank{rank}]: ")
        self.command_pipe = self._pipes[None].writer
        self.printed_at = time.monotonic()
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def tail(self, rank: int | None) -> str:
        return self._pipes.get(rank, self._pipes[None]).tail.decode(errors="replace")

    def telling(self, rank: int | None) -> str:
        return self._pipes.get(rank, self._pipes[None]).telling

    def close(self) -> None:
        """Once the workers are gone."""
        for pipe in self._pipes.values():
            os.close(pipe.writer)
        self._thread.join(1)

    def _relay(self) -> None:
        with selectors.PollSelector() as selector:
            for pipe in self._pipes.values():
                selector.register(pipe.reader, selectors.EVENT_READ, pipe)
            while selector.get_map():
                is_holding = any(pipe.unfinished for pipe in self._pipes.values())
                for key, _ in selector.select(LINE_SECONDS if is_holding else None):
                    with contextlib.suppress(BlockingIOError):
                        if not self._read(key.data):
                            selector.unregister(key.fd)
                            os.close(key.fd)
                for pipe in self._pipes.values():
                    if time.monotonic() - pipe.unfinished_since >= LINE_SECONDS or not selector.get_map():
                        self._pass_on(pipe, len(pipe.unfinished))

    def _read(self, pipe: _Pipe) -> bool:
        if not (block := os.read(pipe.reader, _BLOCK)):
            return False
        self.printed_at = time.monotonic()
        if not pipe.unfinished or b"\n" in block:
            pipe.unfinished_since = self.printed_at
        if any(hint in (recent := pipe.tail[-500:] + block) for hint in _HINTS) and not gpus.fault_in(pipe.telling):
            text = recent.decode(errors="replace")
            pipe.telling = gpus.fault_in(text) or gpus.last_error_in(text) or pipe.telling
        pipe.tail, pipe.unfinished = (pipe.tail + block[-_TAIL:])[-_TAIL:], pipe.unfinished + block
        whole_lines = pipe.unfinished.rfind(b"\n") + 1
        self._pass_on(pipe, len(pipe.unfinished) if len(pipe.unfinished) - whole_lines >= _BLOCK else whole_lines)
        return True

    def _pass_on(self, pipe: _Pipe, size: int) -> None:
        if size:
            self._log.relay(pipe.label, pipe.unfinished[:size])
            pipe.unfinished = pipe.unfinished[size:]
