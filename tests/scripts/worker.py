"""A training script that is none: it knows nothing of torchgang and does what the files in the data directory say.

It notes each "step" in steps.log, saves on SIGTERM and then exits 0, as many real scripts do.
"""

import os
import signal
import sys
import time
from pathlib import Path

orders, output = Path(os.environ["TORCHGANG_DATA_DIR"]), Path(os.environ["TORCHGANG_OUTPUT_DIR"])
rank, generation = os.environ.get("RANK", os.environ["NODE_RANK"]), os.environ["TORCHGANG_GENERATION"]


def save(*_):
    time.sleep(0.2)
    (output / f"saved-{generation}-{rank}").touch()
    sys.exit(0)


def stuck_in_a_collective():
    time.sleep(3600)


signal.signal(signal.SIGTERM, save)
print(f"rank {rank} trains in generation {generation} on port {os.environ['MASTER_PORT']}")
while not (orders / "finish").exists() and not (orders / f"finish-{rank}").exists():
    for name in (f"do-{rank}", f"do-{rank}-in-{generation}"):
        if (orders / name).exists():
            exec((orders / name).read_text())
    with (output / "steps.log").open("a") as log:
        log.write(f"{generation} {rank}\n")
    if rank == "0" and "SAVES" in os.environ:
        (output / "draft").write_text(str(time.time()))
        (output / "draft").replace(output / os.environ["SAVES"])
    time.sleep(0.05)
