"""What the launcher costs, and how fast many of them meet: make bench BENCH=launcher

An argument sets how many meet. The default needs more than two cores.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench.figures import spread
from bench.torchrun import DATA, train_without_launcher
from tests.pods import TRAIN, Pods
from tests.support import read_summary, wait_until

PARAMS = {"dataset": "fashion-mnist", "device": "cpu", "max_steps": 200}
PAIRS = 5
CROWD = int(sys.argv[1]) if sys.argv[1:] else 256
TARGET_MIB, TARGET_COST, TARGET_SECONDS = 30, 0.02, 3


def with_launcher(folder: Path) -> tuple[float, float, float]:
    """Samples a second, the largest launcher's MiB, and the launchers' share of all CPU time while training."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        Pods(folder, 2, TRAIN, server=None, params=PARAMS, TORCHGANG_DATA_DIR=DATA) as pods,
    ):
        pods.start(TORCHGANG_EXPERIMENT="")[0].wait_for_step(1, 1)
        launchers = [psutil.Process(pod.process.pid) for pod in pods.all]
        workers = [child for launcher in launchers for child in launcher.children(recursive=True)]
        before = _cpu_seconds(launchers), _cpu_seconds(workers)
        wait_until(lambda: pods[0].progress(1).step >= 180, "the last steps", pause=0.2)
        own, theirs = _cpu_seconds(launchers) - before[0], _cpu_seconds(workers) - before[1]
        mib = max(launcher.memory_info().rss for launcher in launchers) / 2**20
        assert pods.wait() == [0, 0]
    return read_summary(folder)["samples_per_second"], mib, own / (own + theirs)


def standby_mib(folder: Path) -> tuple[float, float]:
    """Of the process that has imported PyTorch, while its pod waits: all that is resident, and what is not files."""
    with contextlib.redirect_stdout(io.StringIO()), Pods(folder, 2, TRAIN, server=None, params=PARAMS) as pods:
        launcher = psutil.Process(pods.start(0)[0].process.pid)
        (warm,) = wait_until(
            lambda: [each for each in launcher.children() if "warm_server" in " ".join(each.cmdline())],
            "the warm process",
        )
        wait_until(lambda: not warm.cpu_percent(2), "the import to end")
        memory = warm.memory_info()
    return memory.rss / 2**20, (memory.rss - memory.shared) / 2**20


def torchrun_alone(folder: Path) -> float:
    train_without_launcher(folder, PARAMS)
    return float(read_summary(folder)["samples_per_second"])


def crowd_meets(folder: Path, last: int) -> tuple[float, float]:
    """Seconds from the start of pod `last`, with all others waiting, to the meeting and to the last worker's start."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        Pods(folder, CROWD, ["date", "+started %s.%N"], server=None) as pods,
    ):
        for index in set(range(CROWD)) - {last}:
            pods.start(index)[index].wait_for("experiment directory")
        started = time.time()
        assert set(pods.start(last).wait()) == {0}
        met = json.loads((pods.output / ".generations/1.json").read_text())["time"]
        return met - started, max(float(pod.log.split("started ")[1].split()[0]) for pod in pods.all) - started


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # In turns, so that a busy moment does not fall on one side alone.
        pairs = [(with_launcher(Path(scratch, f"a{n}")), torchrun_alone(Path(scratch, f"b{n}"))) for n in range(PAIRS)]
        resident, private = standby_mib(Path(scratch, "standby"))
        meetings = {last: crowd_meets(Path(scratch, f"crowd{last}"), last) for last in (0, CROWD - 1)}
    ratios = [ours[0] / alone for ours, alone in pairs]
    mib, share = max(ours[1] for ours, _ in pairs), max(ours[2] for ours, _ in pairs)
    print(f"Memory: {mib:.1f} MiB. Share of CPU time while training: {share:.2%}.")
    print(f"The warm process: {resident:.0f} MiB resident, of which {private:.0f} MiB are not files.")
    print(f"Throughput against torchrun alone: {spread(ratios, '.3f')}.")
    for last, (met, running) in meetings.items():
        print(f"{CROWD} launchers, pod {last} last: met after {met:.2f} s, all workers started after {running:.2f} s.")
    # The throughput's noise is above 2%, so the CPU share is what is held to the target.
    if mib > TARGET_MIB or share > TARGET_COST or max(met for met, _ in meetings.values()) > TARGET_SECONDS:
        sys.exit(f"Missed: {TARGET_MIB} MiB, {TARGET_COST:.0%} of the CPU, a meeting within {TARGET_SECONDS} s.")


if __name__ == "__main__":
    main()
