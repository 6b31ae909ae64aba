"""Counts steps and reports them as torchgang_loop does, with no torch. Pod 0 counts, and saves on SIGTERM only."""

import os
import signal
import sys
import time
from pathlib import Path

from torchgang_runtime.progress import ProgressFile

TOTAL = 160
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
if os.environ["NODE_RANK"] != "0":
    while not stopping and not Path(os.environ["TORCHGANG_OUTPUT_DIR"], "done").exists():
        time.sleep(0.05)
    sys.exit()

checkpoint = Path(os.environ["TORCHGANG_OUTPUT_DIR"], "step")
first = int(checkpoint.read_text()) if checkpoint.exists() else 0
if "STARTS_SLOWLY" in os.environ and os.environ["TORCHGANG_GENERATION"] == "1":
    print("a long start, in which a fault does not count")
    time.sleep(3.5)
progress = ProgressFile(first, TOTAL)
for step in range(first + 1, TOTAL + 1):
    time.sleep(0.05)
    progress.write(step, first)
    if stopping:
        checkpoint.write_text(str(step))
        sys.exit(143)
checkpoint.with_name("done").touch()
