"""How fast 1,000 simulated pods agree on a new leader and their ranks: make bench BENCH=election

Each has the launcher's own decisions, sockets and files, and workers that start and stop in no time. The first
leader is a real launcher. The others share a process for each core, so a few cores do the work of a thousand.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench.figures import spread
from launcher.settings import read_settings
from tests.pods import Pods
from tests.support import wait_until
from torchgang_gang import agent_state as agent
from torchgang_gang.event_loop import EventLoop
from torchgang_gang.link import Link
from torchgang_gang.protocol import Endpoint, Phase, Tick
from torchgang_gang.settings import Settings

PODS = 1000
ROUNDS = 8
TARGET_SECONDS = 2
TICK_SECONDS = 0.5
COMMAND = ["sleep", "3600"]


class SimulatedPod:
    def __init__(self, settings: Settings, experiment: Path, loop: EventLoop) -> None:
        self._loop = loop
        self.state = agent.begin(settings, Endpoint(), time.time(), time.monotonic())
        self.link = Link(settings, experiment, loop, self.handle, lambda: None)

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


def simulate(shared: Settings, experiment: Path, indexes: range, news: Any) -> None:
    """Tells the time and the ranks whenever all of these pods train in a new generation."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    loop, told = EventLoop(), 0
    pods = [SimulatedPod(shared._replace(pod=index), experiment, loop) for index in indexes]
    while True:
        loop.run_once(0.01)
        for pod in pods:
            pod.tick(time.monotonic())
        generation = pods[0].state.report.generation
        reports = (pod.state.report for pod in pods)
        if generation > told and all(each.generation == generation and each.phase is Phase.RUNNING for each in reports):
            told = generation
            news.put((time.monotonic(), [pod.state.assignment.node_rank for pod in pods]))


def lose_the_leader(directory: Path) -> float:
    """Seconds from its SIGKILL until each of the others has a rank of its own."""
    settings = {"TORCHGANG_MIN_NODES": PODS // 2, "TORCHGANG_GATHER_SECONDS": 60}
    with contextlib.redirect_stdout(io.StringIO()), Pods(directory, PODS, COMMAND, **settings) as real:
        real.start(0)
        wait_until(lambda: list(real.output.glob(".generations/1.leader-*")), "the first leader")
        shared = read_settings({name: str(value) for name, value in real.env.items()} | {"PET_NODE_RANK": "0"}, COMMAND)
        cores, news = os.cpu_count() or 1, multiprocessing.Queue()  # type: ignore[var-annotated]
        shares = [(shared, real.output, range(1 + core, PODS, cores), news) for core in range(cores)]
        processes = [multiprocessing.Process(target=simulate, args=share) for share in shares]
        try:
            for process in processes:
                process.start()
            for _ in processes:
                news.get(timeout=60)
            time.sleep(3)
            began = time.monotonic()
            real[0].process.kill()
            times, ranks = zip(*(news.get(timeout=60) for _ in processes), strict=True)
        finally:
            for process in processes:
                process.kill()
    if sorted(rank for some in ranks for rank in some) != list(range(PODS - 1)):
        sys.exit("Missed: some pod was left out, or two have one rank.")
    return float(max(times)) - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        times = [lose_the_leader(Path(scratch, str(number))) for number in range(ROUNDS)]
    print(f"{PODS - 1} pods have a new leader and their ranks after {spread(times, '.2f')} s.")
    if max(times) > TARGET_SECONDS:
        sys.exit(f"Missed: {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
