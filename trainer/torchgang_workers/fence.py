"""Has the kernel kill a pod's workers when their time is up, also if the whole pod is frozen then.

A guard process holds a timer that sends it SIGKILL, which ends even a stopped process, and the agent keeps putting
that off. The guard also holds the only writing end of a pipe. When that closes, the kernel signals the owner of each
reading end: we open one for each of the workers' process groups, and choose SIGKILL as its signal.
"""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

_F_SETSIG = 10
_CLOCK_BOOTTIME = 7  # goes on while a machine is suspended
_TIMER_ABSTIME = 1
_DEADLINE = struct.Struct("d")


class Fence:
    def __init__(self) -> None:
        self._guard: subprocess.Popen[bytes] | None = None
        self._groups: dict[int, int] = {}  # each with its reading end
        self._lock = threading.Lock()
        self.renew()

    @property
    def pid(self) -> int | None:
        return self._guard.pid if self._guard else None

    def renew(self) -> bool:
        """Between two generations. Returns whether there is a new guard, which has no deadline yet."""
        with self._lock:
            self._release(list(self._groups))
            if sys.platform == "linux" and (self._guard is None or self._guard.poll() is not None):
                command, pipe = [sys.executable, "-I", "-S", __file__], subprocess.PIPE
                self._guard = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, start_new_session=True)
                assert self._guard.stdin
                os.set_blocking(self._guard.stdin.fileno(), False)
                return True
        return False

    def put_off(self, until: float) -> None:
        """`until` is by the monotonic clock."""
        with self._lock:
            if self._guard and self._guard.stdin:
                deadline = time.clock_gettime(_CLOCK_BOOTTIME) + until - time.monotonic() if until < math.inf else 0
                with contextlib.suppress(BrokenPipeError):
                    self._guard.stdin.write(_DEADLINE.pack(deadline))

    def cover(self, groups: Iterable[int]) -> None:
        with self._lock:
            for group in set(groups) - self._groups.keys() - {os.getpgrp()} if self._guard else ():
                assert self._guard and self._guard.stdout
                with contextlib.suppress(OSError):
                    reader = os.open(f"/proc/self/fd/{self._guard.stdout.fileno()}", os.O_RDONLY | os.O_NONBLOCK)
                    self._groups[group] = reader
                    fcntl.fcntl(reader, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(reader, _F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
            self._release([group for group in self._groups if not _exists(group)])

    def _release(self, groups: list[int]) -> None:
        for group in groups:
            os.close(self._groups.pop(group))


def _exists(group: int) -> bool:
    with contextlib.suppress(OSError):
        os.killpg(group, 0)
        return True
    return False


def _guard() -> None:
    import ctypes

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    libc = ctypes.CDLL(None)
    libc, timer = libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    libc.timer_create(_CLOCK_BOOTTIME, struct.pack("Pii48x", 0, signal.SIGKILL, 0), ctypes.byref(timer))
    while message := os.read(0, _DEADLINE.size):
        (deadline,) = _DEADLINE.unpack(message)
        libc.timer_settime(timer, _TIMER_ABSTIME, struct.pack("4l", 0, 0, int(deadline), int(deadline % 1 * 1e9)), None)


if __name__ == "__main__":
    _guard()
