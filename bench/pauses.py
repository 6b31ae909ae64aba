"""How long three local pods pause when one is evicted, beside the peers: make bench BENCH=pauses (5 minutes)"""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.peers import NODES, SYSTEMS, System
from bench.steps import StepRecord
from tests.support import wait_until

REPLACED_AFTER = 10
RECOVERY_SECONDS = 60
TARGET_SHARE = 1 / 5


@contextlib.contextmanager
def training(name: str) -> Iterator[tuple[System, StepRecord]]:
    with tempfile.TemporaryDirectory() as scratch, SYSTEMS[name](Path(scratch)) as system:
        record = StepRecord(Path(scratch))
        for pod in range(NODES):
            system.start(pod)
        wait_until(lambda: record.trains_on(NODES), f"{name} to train", pause=1)
        yield system, record


def replace(system: System, pod: int) -> None:
    system.evict(pod)
    time.sleep(REPLACED_AFTER)
    system.start(pod)


def evict_once(system: System, record: StepRecord, pod: int) -> tuple[list[float], int] | None:
    """The pauses and the steps lost, or None if it does not get back to its size."""
    began = time.time()
    replace(system, pod)
    replaced = time.time()
    while not record.trains_on(NODES, after=replaced):
        if time.time() - replaced > RECOVERY_SECONDS:
            return None
        time.sleep(1)
    return record.pauses(began, time.time()), record.repeated(began - 1)


def main() -> None:
    totals: dict[str, list[float]] = {}
    print("| | Pod 1 evicted | Pod 0 evicted | Steps lost |\n|---|---|---|---|")
    for name in sys.argv[1:] or SYSTEMS:
        cells, lost = [], 0
        for pod in (1, 0):
            with training(name) as (system, record):
                if (result := evict_once(system, record, pod)) is None:
                    cells.append(f"not back within {RECOVERY_SECONDS} s")
                    totals.setdefault(name, []).append(float("inf"))
                    continue
            pauses, lost = result[0], lost + result[1]
            cells.append(f"{sum(pauses):.1f} s ({' + '.join(f'{pause:.1f}' for pause in pauses)})")
            totals.setdefault(name, []).append(sum(pauses) if name != "torchgang" or not lost else float("inf"))
        print(f"| {name} | {' | '.join(cells)} | {lost} |", flush=True)
    if len(totals) == len(SYSTEMS):
        share = max(totals["torchgang"]) / min(totals["torchrun, tuned"])
        print(f"\nOur longer sum against tuned torchrun's shorter one: {share:.0%}.")
        if not 0 < share < TARGET_SHARE:
            sys.exit(f"Missed: under {TARGET_SHARE:.0%}, with no step lost.")


if __name__ == "__main__":
    main()
