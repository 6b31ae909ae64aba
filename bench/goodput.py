"""Goodput with an eviction every 30 s for five minutes, beside the peers: make bench BENCH=goodput (22 minutes)"""

import sys
import time

from bench.pauses import replace, training
from bench.peers import NODES, SYSTEMS

EVERY, SECONDS = 30, 300
TARGET = 0.9


def measure(name: str) -> tuple[float, int]:
    """Also the steps lost."""
    with training(name) as (system, record):
        began = time.time()
        for turn in range(SECONDS // EVERY):
            replace(system, (turn + 1) % NODES)
            time.sleep(began + (turn + 1) * EVERY - time.time())
        return record.goodput(time.time()), record.repeated()


def main() -> None:
    print("| | Goodput | Steps lost |\n|---|---|---|")
    results = {}
    for name in sys.argv[1:] or SYSTEMS:
        results[name], lost = measure(name)
        print(f"| {name} | {results[name]:.1%} | {lost} |", flush=True)
    if results.get("torchgang", 1) < TARGET:
        sys.exit(f"Missed: {TARGET:.0%}.")


if __name__ == "__main__":
    main()
