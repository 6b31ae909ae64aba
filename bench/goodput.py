"""Goodput with an eviction every 30 s for five minutes, beside the peers: make bench BENCH=goodput (22 minutes)"""

import sys
import time

from bench.pauses import replace, training
from bench.peers import NODES, SYSTEMS

EVERY, SECONDS = 30, 300
TARGET = 0.9


def measure(name: str) -> tuple[float, int, dict[str, float]]:
    """Also the steps lost, and where our pauses go."""
    with training(name) as (system, record):
        began = time.time()
        for turn in range(SECONDS // EVERY):
            replace(system, (turn + 1) % NODES)
            time.sleep(began + (turn + 1) * EVERY - time.time())
        return record.goodput(time.time()), record.repeated(), record.stages() if name == "torchgang" else {}


def main() -> None:
    print("| | Goodput | Steps lost |\n|---|---|---|")
    results, stages = {}, {}
    for name in sys.argv[1:] or SYSTEMS:
        results[name], lost, stages[name] = measure(name)
        print(f"| {name} | {results[name]:.1%} | {lost} |", flush=True)
    for stage, seconds in stages.get("torchgang", {}).items():
        print(f"{stage}: {seconds:.2f} s")
    if results.get("torchgang", 1) < TARGET:
        sys.exit(f"Missed: {TARGET:.0%}.")


if __name__ == "__main__":
    main()
