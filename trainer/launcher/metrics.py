"""Serves the run's status, as this pod knows it, in Prometheus' text format."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from http import server

from torchgang_runtime.log import Log

from .agent import Agent

_STATES = ("preparing", "waiting", "standby", "training", "stopping", "finishing", "holding", "ended")


class MetricsServer:
    def __init__(self, port: int, log: Log) -> None:
        self._log, lines = log, self._lines
        self._agent: Agent | None = None

        class Handler(server.BaseHTTPRequestHandler):
            timeout = 3

            def do_GET(self) -> None:
                content = "".join(lines()).encode() if self.path.partition("?")[0] == "/metrics" else b""
                self.send_response(200 if content else 404)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_: object) -> None:
                pass

        def serve(connection: socket.socket, address: tuple[str, int]) -> None:
            with connection, contextlib.suppress(OSError):
                Handler(connection, address, None)  # type: ignore[arg-type]

        def accept(listener: socket.socket) -> None:
            # One at a time, so that no number of callers can take the launcher's memory or descriptors.
            while True:
                with contextlib.suppress(OSError):
                    serve(*listener.accept())

        try:
            is_dual = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if is_dual else socket.AF_INET
            listener = socket.create_server(("", port), family=family, dualstack_ipv6=is_dual)
            threading.Thread(target=accept, args=[listener], daemon=True).start()
        except OSError as error:
            log.say(f"warning: no metrics are served: {error}. Set metrics.port to another.")

    def follow(self, agent: Agent) -> None:
        """The log's last event may be half a minute old."""
        self._agent = agent

    def _lines(self) -> Iterator[str]:
        agent = self._agent if self._agent and not self._agent.state.may_exit else None
        event = agent.narrator.status(agent.state) if agent else self._log.status
        checkpointed_at = agent.narrator.checkpointed_at if agent else None
        progress, cost = event.progress, event.cost
        yield _header("state", "gauge", "1 for what this pod is doing.")
        yield from (f'torchgang_state{{state="{each}"}} {int(each == event.state)}\n' for each in _STATES)
        age = None if checkpointed_at is None else round(time.monotonic() - checkpointed_at, 1)
        goodput = cost.goodput if cost and progress else None
        # A new pod knows the run's count only once it has joined.
        restarts = event.restarts if event.generation or event.restarts else None
        for name, kind, meaning, value in (
            ("stalled", "gauge", "1 while no worker makes progress.", int(bool(agent and agent.narrator.stall))),
            ("restarts_total", "counter", "The times that the workers were started again.", restarts),
            ("step", "gauge", "The step that the run has reached.", progress.step if progress else None),
            ("planned_steps", "gauge", "The step at which it ends.", progress.total or None),
            ("checkpoint_step", "gauge", "The newest step on the volume.", progress.saved if progress else None),
            ("checkpoint_age_seconds", "gauge", "Since this pod saw a new checkpoint, or began to train.", age),
            ("goodput_ratio", "gauge", "The share of the time that went into steps which were kept.", goodput),
        ):
            if value is not None:
                yield f"{_header(name, kind, meaning)}torchgang_{name} {value}\n"


def _header(name: str, kind: str, meaning: str) -> str:
    return f"# HELP torchgang_{name} {meaning}\n# TYPE torchgang_{name} {kind}\n"
