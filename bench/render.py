"""Time and peak memory of a whole render, start-up included: python -m bench.render"""

import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from bench.memory import wait_for_peak_mib

ROOT = Path(__file__).resolve().parents[1]
RENDER = [str(Path(sysconfig.get_path("scripts"), "torchgang")), "render"]
TRIALS = 11
TARGET_SECONDS, TARGET_MIB = 0.5, 100

# A kustomization's time is shown for comparison: kustomize and the function can only run one after the other.
CASES = {
    "2 nodes": (["examples/schedulers/kueue.yaml", "--set", "nodes=2"], TARGET_SECONDS),
    "1,000 nodes": (["examples/schedulers/kueue.yaml", "--set", "nodes=1000"], TARGET_SECONDS),
    "own code": (["examples/project/run.yaml"], TARGET_SECONDS),
    "a sweep of 100 trials": (["examples/project/run.yaml", "--set", f"sweep.params.seed={list(range(100))}"], 3.0),
    "kustomization": (["examples/project"], None),
}


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and the MiB of the largest process."""
    started = time.perf_counter()
    process = subprocess.Popen([*RENDER, *arguments], cwd=ROOT, stdout=subprocess.DEVNULL)
    mib = wait_for_peak_mib(process)
    if process.returncode:
        sys.exit(f"torchgang render {' '.join(arguments)} failed")
    return time.perf_counter() - started, mib


def main() -> None:
    # Interleaved, so that a busy moment does not fall on one case alone.
    rounds = [{name: measure(arguments) for name, (arguments, _) in CASES.items()} for _ in range(TRIALS)]
    missed = []
    print(f"| Render ({TRIALS} trials) | Median | Slowest | Largest process |\n|---|---|---|---|")
    for name, (_, target) in CASES.items():
        seconds, mib = zip(*(measured[name] for measured in rounds), strict=True)
        print(f"| {name} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s | {max(mib):.0f} MiB |")
        if target and (statistics.median(seconds) > target or max(mib) > TARGET_MIB):
            missed.append(name)
    if missed:
        sys.exit(f"Above its time, or {TARGET_MIB} MiB: {', '.join(missed)}")


if __name__ == "__main__":
    main()
