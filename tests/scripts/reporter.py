"""Stands in for a training loop, without PyTorch: resumes, reports steps and a loss, and fails or waits as told."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.progress import ProgressFile

params = json.loads(Path(os.environ["TORCHGANG_PARAMS"]).read_text())
generation, is_first = int(os.environ["TORCHGANG_GENERATION"]), os.environ["NODE_RANK"] == "0"
checkpoint = Path(os.environ["TORCHGANG_OUTPUT_DIR"], "saved")
step = saved = int(checkpoint.read_text()) if checkpoint.exists() else 0
print(f"lr {params['lr']} from step {step} as {os.getenv('WANDB_RUN_ID')} after {os.getenv('TORCHGANG_INIT_FROM')}")
if params["lr"] < 0:
    raise ValueError("the rate is negative")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
# In place of a collective: no rank may save before all have resumed.
(resumed := checkpoint.with_name(f".resumed-{generation}")).mkdir(exist_ok=True)
(resumed / os.environ["NODE_RANK"]).touch()
while len(list(resumed.iterdir())) < int(os.environ["NNODES"]):
    time.sleep(0.02)
progress = ProgressFile(step, params["steps"])
progress.write(step, saved)
while step < params["steps"]:
    time.sleep(params.get("pause", 0))
    step += 1
    if step % 10 == 0:
        saved = step
        if is_first:
            checkpoint.write_text(str(step))
    progress.write(step, saved)
    publish_metrics({"loss": (params["lr"] - 0.2) ** 2 + 1 / step})
    while (step, generation) == (params.get("hold"), 1):
        time.sleep(0.1)
