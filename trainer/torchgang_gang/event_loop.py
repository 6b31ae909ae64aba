"""One thread serves all sockets and holds all state. Whatever can block is done in others, which post to it."""

from __future__ import annotations

import collections
import contextlib
import queue
import selectors
import signal
import socket
import threading
from collections.abc import Callable

Task = Callable[[], object]


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._posted: collections.deque[Task] = collections.deque()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        signal.set_wakeup_fd(self._wake_writer.fileno(), warn_on_full_buffer=False)
        self.watch(self._wake_reader, lambda: self._wake_reader.recv(4096))

    def watch(self, connection: socket.socket, on_readable: Task) -> None:
        self._selector.register(connection, selectors.EVENT_READ, on_readable)

    def close(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        connection.close()

    def post(self, task: Task) -> None:
        """From any thread, or from a signal handler."""
        self._posted.append(task)
        with contextlib.suppress(BlockingIOError):
            self._wake_writer.send(b"\0")

    def run_once(self, timeout: float) -> bool:
        """Whether anything happened."""
        ready = self._selector.select(timeout)
        for key, _ in ready:
            # An earlier task of this round may have closed it.
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        while self._posted:
            self._posted.popleft()()
        return bool(ready)


class Background:
    """A thread that does tasks in their order. An error in one is raised in the loop."""

    def __init__(self, loop: EventLoop, between_tasks: Callable[[], float | None] = lambda: None) -> None:
        """`between_tasks` returns how soon it is to be called again, if no task comes first."""
        self._loop, self._between_tasks = loop, between_tasks
        # Its put is safe in a signal handler.
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def stop(self) -> None:
        self._tasks.put(None)

    def _work(self) -> None:
        try:
            while True:
                with contextlib.suppress(queue.Empty):
                    if (task := self._tasks.get(timeout=self._between_tasks())) is None:
                        return
                    task()
        except BaseException as error:
            self._loop.post(lambda error=error: _raise(error))  # type: ignore[misc]


def _raise(error: BaseException) -> None:
    raise error
