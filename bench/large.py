"""What a lost pod costs a run with 600 MB of state on a slow volume: make bench BENCH=large (bindfs, 25 minutes)

Arguments choose among the rows by a part of their names.
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench import peers
from bench.pauses import REPLACED_AFTER
from bench.peers import NODES, System, Torchgang
from bench.steps import StepRecord
from tests.support import wait_until

STATE_BYTES, MEGABYTES_PER_SECOND = 600e6, 100
PASS_SECONDS = STATE_BYTES / 1e6 / MEGABYTES_PER_SECOND
TRAINING_SECONDS = 40  # before the fault, so that it meets a run in its usual rhythm of snapshots and flushes
SYSTEMS: dict[str, Callable[..., contextlib.AbstractContextManager[System]]] = {
    "torchgang": peers.torchgang,
    "torchft": peers.torchft,
    "torchrun and DCP": functools.partial(peers.torchrun, is_tuned=True, script="train_dcp.py"),
}


class Case(NamedTuple):
    system: str
    kind: str
    fault: str
    is_slow: bool = False  # a tenth of the speed, and a grace period of 15 s
    scale: int = 1

    def __str__(self) -> str:
        return ", ".join([*self[:3], *["slower volume"] * self.is_slow, *[f"{self.scale} times"] * (self.scale > 1)])


class Result(NamedTuple):
    pauses: list[float]
    repeated: int
    peak: float  # of a pod's memory, as a multiple of the state
    stages: dict[str, float]


_OURS = [("ddp", "evict"), ("fsdp", "evict"), ("frozen", "evict"), ("ddp", "kill"), ("fsdp", "kill")]
CASES = [
    *(Case("torchgang", *each, is_slow) for is_slow in (False, True) for each in _OURS),
    Case("torchgang", "fsdp", "evict", scale=3),
    *(Case(system, "ddp", fault) for system in list(SYSTEMS)[1:] for fault in ("evict", "kill")),
]


@contextlib.contextmanager
def slow_volume(path: Path, megabytes: int) -> Iterator[None]:
    (behind := path.with_name("behind")).mkdir()
    path.mkdir()
    rates = [f"--read-rate={megabytes}M", f"--write-rate={megabytes}M"]
    with subprocess.Popen(["bindfs", "-f", "--multithreaded", *rates, "-o", "direct_io,big_writes", behind, path]):
        try:
            wait_until(path.is_mount, "bindfs")
            yield
        finally:
            subprocess.run(["fusermount3", "-uz", path], check=True)


def measure(case: Case, directory: Path) -> Result:
    env = {"BENCH_KIND": case.kind, "BENCH_SCALE": str(case.scale)}
    env |= {"TORCHGANG_GRACE_SECONDS": "15"} if case.is_slow else {}
    speed, peak, record = MEGABYTES_PER_SECOND // (10 if case.is_slow else 1), 0, StepRecord(directory)
    with slow_volume(directory / "output", speed), SYSTEMS[case.system](directory, **env) as system:

        def wait(is_over: Callable[[], bool]) -> None:
            def look() -> bool:
                nonlocal peak
                peak = max(peak, system.memory_of(0) if isinstance(system, Torchgang) else 0)
                return is_over()

            wait_until(look, f"{case} to train", seconds=300, pause=0.5)

        for pod in range(NODES):
            system.start(pod)
        wait(lambda: record.trains_on(NODES))
        wait(lambda: time.time() > record.all()[0].ended_at + TRAINING_SECONDS)
        began = time.time()
        getattr(system, case.fault)(1)
        wait(lambda: time.time() > began + REPLACED_AFTER)
        system.start(1)
        wait(lambda: record.trains_on(NODES, after=began + REPLACED_AFTER))
        stages = record.stages() if case.system == "torchgang" else {}
        return Result(record.pauses(began, time.time()), record.repeated(began - 1), peak / STATE_BYTES, stages)


def misses(results: dict[Case, Result]) -> Iterator[str]:
    for case, result in ((case, result) for case, result in results.items() if case.system == "torchgang"):
        most = PASS_SECONDS * (1.25 if case.fault == "evict" else 2) * (1.2 if case.is_slow else 1)
        if case.scale > 1 and (base := results.get(case._replace(scale=1))):
            if sum(result.pauses) > case.scale * sum(base.pauses) or result.peak > case.scale * base.peak:
                yield f"{case}: time or memory grow faster than the state"
        elif sum(result.pauses) > most * case.scale or (result.repeated and case.fault == "evict"):
            yield f"{case}: over {most:g} s, or steps lost to an eviction"


def main() -> None:
    results = {}
    print("| | Late by | Steps taken again | A pod's peak memory, in states |\n|---|---|---|---|")
    for case in (case for case in CASES if any(word in f"{case}." for word in sys.argv[1:] or [""])):
        with tempfile.TemporaryDirectory() as scratch:
            results[case] = result = measure(case, Path(scratch))
        late = f"{sum(result.pauses):.1f} s ({' + '.join(f'{each:.1f}' for each in result.pauses)})"
        print(
            f"| {case} | {late} | {result.repeated} | {result.peak / case.scale:.1f} |".replace("| 0.0 |", "| |"),
            flush=True,
        )
    for case, result in results.items():
        if result.stages and case[2:] == ("evict", False, 1):
            print(f"\n{case}, one pause:", *(f"\n  {stage}: {each:.2f} s" for stage, each in result.stages.items()))
    if missed := list(misses(results)):
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
