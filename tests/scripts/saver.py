"""A script that knows nothing of torchgang, with the habits of saving that $HABITS names."""

import json
import os
import pickle
import shutil
import signal
import sys
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

habits = SimpleNamespace(**json.loads(os.environ["HABITS"]))
rank, ranks = int(os.environ["NODE_RANK"]), int(os.environ["NNODES"])
root = Path(os.environ["TORCHGANG_OUTPUT_DIR"]) if habits.on_volume else Path()
parts = ["model", "optimizer"] if habits.is_directory else [""]
parts = [f"{part}-{rank}" for part in parts] if habits.by_all else parts
writes = habits.by_all or not rank
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143)) if habits.unwinds else None


def write(path, state):
    """In two halves, so that a blow can fall between them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if habits.format == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(zipfile.ZipInfo("a"), "x" * 3000)
            archive.fp.flush(), time.sleep(0.02)
            archive.writestr(zipfile.ZipInfo("state"), json.dumps(state))
        return
    content = pickle.dumps(state) if habits.format == "pickle" else repr(state).encode()
    with path.open("wb", buffering=0) as file:
        file.write(content[:5]), time.sleep(0.02), file.write(content[5:])


def read(path):
    if habits.format == "zip":
        return json.loads(zipfile.ZipFile(path).read("state"))
    return pickle.loads(path.read_bytes()) if habits.format == "pickle" else json.loads(path.read_text())


def remove(path):
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def barrier(step):
    meeting = Path(os.environ["TORCHGANG_DATA_DIR"], f"barrier-{os.environ['TORCHGANG_GENERATION']}-{step}")
    meeting.mkdir(exist_ok=True), (meeting / str(rank)).touch()
    while len(list(meeting.iterdir())) < ranks:
        time.sleep(0.005)


if not Path("data").exists():
    Path("data").mkdir()
    for number in range(5):
        Path(f"data/{number}.txt").write_text("1"), time.sleep(0.01)
first, weight = 0, len(list(Path("data").iterdir()))
if sys.argv[1:]:
    # As most scripts do, it takes the step from one file and the weights from another.
    states = [read(Path(sys.argv[1], part)) for part in parts]
    first, weight = states[-1][0], states[0][1]
print("starts at", first)
for step in range(first + 1, 7):
    time.sleep(0.3)
    weight, name = (weight * 31 + step) % 1_000_003, f"ckpt-{step if habits.is_numbered else 'last'}"
    barrier(step)
    for part in parts if writes else ():
        write(root / ("tmp" if habits.renames else name) / part, [step, weight])
    if habits.renames and writes:
        remove(root / name) if habits.is_directory else None
        (root / "tmp").replace(root / name)
    barrier(-step)
    if habits.links and writes:
        (root / "tmp-link").unlink(missing_ok=True), (root / "tmp-link").symlink_to(name)
        (root / "tmp-link").replace(root / "latest")
    if habits.keeps and writes and not (rank and habits.on_volume):
        for old in range(step - habits.keeps + 1):
            remove(root / f"ckpt-{old}")
    print("saved", step)
Path(f"weights-{rank}.txt").write_text(str(weight))
