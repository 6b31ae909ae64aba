"""How fast 1,000 simulated pods agree on a new leader and their ranks: make bench BENCH=election

Each has the launcher's own decisions, sockets and files, and workers that start and stop in no time. The first
leader is a real launcher. All the others share one process, so one core does the work of a thousand.
"""

import contextlib
import io
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bench.figures import spread
from launcher import agent_state as agent
from launcher.agent_link import Link
from launcher.event_loop import EventLoop
from launcher.protocol import Endpoint, Phase, Tick
from launcher.settings import Settings, read_settings
from tests.pods import Pods
from tests.support import wait_until

PODS = 1000
ROUNDS = 3
TARGET_SECONDS = 2
TICK_SECONDS = 0.5
COMMAND = ["sleep", "3600"]


class SimulatedPod:
    def __init__(self, settings: Settings, experiment: Path, loop: EventLoop) -> None:
        self._loop = loop
        self.state = agent.begin(settings, Endpoint(), time.time(), time.monotonic())
        self.link = Link(settings, experiment, loop, self.handle)

    def handle(self, event: agent.Input) -> None:
        self.state, effects = agent.step(self.state, event)
        for effect in effects:
            if isinstance(effect, agent.Stop):
                gone = agent.Observation(are_gone=True)
                self._loop.post(lambda gone=gone: self.handle(agent.Observed(time.monotonic(), gone)))  # type: ignore[misc]
            elif not isinstance(effect, agent.Start | agent.DropResults | agent.KeepResults | agent.TakeStacks):
                self.link.carry_out(effect, self.state.waiting_since)

    def tick(self, now: float) -> None:
        if now >= min(self.state.now + TICK_SECONDS, self.state.election.search_at or float("inf")):
            self.handle(Tick(now))
        self.link.tick()


def run_until(loop: EventLoop, pods: list[SimulatedPod], is_done: Callable[[], bool]) -> None:
    give_up_at = time.monotonic() + 60
    while not is_done():
        if time.monotonic() > give_up_at:
            sys.exit("Missed: they did not agree within a minute.")
        loop.run_once(0.01)
        for pod in pods:
            pod.tick(time.monotonic())


def lose_the_leader(directory: Path) -> float:
    """Seconds from its SIGKILL until each of the others has a rank of its own in one new generation."""
    settings = {"TORCHGANG_MIN_NODES": PODS // 2, "TORCHGANG_GATHER_SECONDS": 60}
    with contextlib.redirect_stdout(io.StringIO()), Pods(directory, PODS, COMMAND, **settings) as real:
        real.start(0)
        wait_until(lambda: list(real.output.glob(".generations/1.leader-*")), "the first leader")
        shared = read_settings({name: str(value) for name, value in real.env.items()} | {"PET_NODE_RANK": "0"}, COMMAND)
        loop = EventLoop()
        pods = [SimulatedPod(shared._replace(pod=index), real.output, loop) for index in range(1, PODS)]

        def train(generation: int) -> bool:
            return all(
                (pod.state.report.generation, pod.state.report.phase) == (generation, Phase.RUNNING) for pod in pods
            )

        run_until(loop, pods, lambda: train(1))
        settled_at = time.monotonic() + 3
        run_until(loop, pods, lambda: time.monotonic() > settled_at)
        began = time.monotonic()
        real[0].process.kill()
        run_until(loop, pods, lambda: train(2))
        seconds = time.monotonic() - began
    if sorted(pod.state.assignment.node_rank for pod in pods) != list(range(PODS - 1)):
        sys.exit("Missed: some pod was left out, or two have one rank.")
    return seconds


def in_own_process() -> float:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tempfile.TemporaryDirectory() as scratch:
        return lose_the_leader(Path(scratch))


def main() -> None:
    # A round leaves its threads and sockets behind.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        times = [pool.submit(in_own_process).result() for _ in range(ROUNDS)]
    print(f"{PODS - 1} pods have a new leader and their ranks after {spread(times, '.2f')} s.")
    if max(times) > TARGET_SECONDS:
        sys.exit(f"Missed: {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
