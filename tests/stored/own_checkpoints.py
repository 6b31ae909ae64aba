"""The script whose directories `resume` and `beside-code` are stored here. It knows nothing of torchgang."""

import argparse
import os
import pickle
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path)
parser.add_argument("--resume", type=Path)
options = parser.parse_args()
source = options.resume / "state.pkl" if options.resume else Path("snapshot.pkl")
first, weight = pickle.loads(source.read_bytes()) if source.exists() else (0, 1)
for step in range(first + 1, 13):
    weight = (weight * 31 + step) % 1_000_003
    print(f"step {step}")
    if step % 3 == 0:
        target = options.out / f"checkpoint-{step}/state.pkl" if options.out else source
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(pickle.dumps((step, weight)))
    time.sleep(600 * (os.environ.get("HALT_AT") == str(step)))
Path(os.environ["TORCHGANG_OUTPUT_DIR"], "weight.txt").write_text(str(weight))
