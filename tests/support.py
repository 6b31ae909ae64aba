"""What tests of all kinds share."""

import contextlib
import gzip
import json
import os
import struct
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
TOOLS = ROOT / ".tools/bin"
SCRIPTS = ROOT / "tests/scripts"
PLATFORMS = sorted(directory.name for directory in (ROOT / "overlays").iterdir())

# A network and a schedule so small that a run costs little more than importing torch.
TINY = {"dataset": "fashion-mnist", "device": "cpu", "width": 4, "batch_size": 32, "epochs": 3, "log_every": 5}
TINY["precision"] = "fp32"  # or the results would depend on this machine's CPU


def wait_until(look, what, *, seconds=120, pause=0.05):
    """Return the first true result of look(). The limit only ends a hang: no test may depend on it."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


def write_fashion_mnist(directory, *, train=640, test=101, packed=True):
    """Files in the publisher's layout. A class is a bright band in noise, so a few steps learn it."""
    directory.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0)
    for prefix, count in (("train", train), ("t10k", test)):
        labels = chance.integers(10, size=count, dtype=np.uint8)
        images = chance.integers(100, size=(count, 28, 28), dtype=np.uint8)
        for image, label in zip(images, labels, strict=True):
            image[4 + 10 * (label % 2) : 12 + 10 * (label % 2)] += np.uint8(60 + 20 * (label // 2))
            image[:, :: 2 + label // 2] //= 4
        for name, values in (("images-idx3", images), ("labels-idx1", labels)):
            content = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape) + values.tobytes()
            (directory / f"{prefix}-{name}-ubyte{'.gz' * packed}").write_bytes(
                gzip.compress(content) if packed else content
            )
    return directory


def write_overlay(directory, platform, *, params=None, patch=(), finalize=True, root=ROOT, **fields):
    """A user's own kustomization on top of a platform. `patch` is a JSON patch for the Job."""
    directory.mkdir(parents=True, exist_ok=True)
    top = os.path.relpath(root, directory)
    kustomization = {"resources": [f"{top}/overlays/{platform}"], **fields}
    if "components" in fields:
        kustomization["components"] = [f"{top}/components/{name}" for name in fields["components"]]
    if params:
        literals = [f"{name}={value}" for name, value in params.items()]
        kustomization["configMapGenerator"] = [{"name": "params", "behavior": "merge", "literals": literals}]
    if patch:
        kustomization["patches"] = [{"target": {"kind": "Job"}, "patch": json.dumps(list(patch))}]
    if finalize:
        kustomization["transformers"] = [f"{top}/finalize"]
    (directory / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return directory


def put(path, value):
    """One operation of a JSON patch. A path that starts with "trainer/" is in the trainer's container."""
    full = "/spec/template/spec/containers/0/" + path.removeprefix("trainer/") if path.startswith("trainer/") else path
    return {"op": "add", "path": full, "value": value}


def set_env(name, value):
    return put("trainer/env/-", {"name": name, "value": str(value)})


def volume_sources(pod):
    """Its volumes, with each projected one in its parts."""
    return [source for volume in pod["volumes"] for source in volume.get("projected", {}).get("sources", [volume])]


def kustomize_build(directory, *flags):
    env = os.environ | {"GOGC": "off"}
    done = subprocess.run([TOOLS / "kustomize", "build", *flags, directory], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def read_summary(directory):
    """The one summary.json below a directory."""
    (file,) = directory.rglob("summary.json")
    return json.loads(file.read_text())


def read_metrics(directory):
    (file,) = directory.rglob("metrics.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def read_scalars(directory):
    """By tag, every (step, value) in the event files below a directory, read by TensorBoard with no purging."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    scalars = {}
    for file in sorted(directory.rglob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                scalars.setdefault(value.tag, []).append((event.step, value.simple_value))
    return scalars


def contents_of(directory):
    return {file.relative_to(directory): file.read_bytes() for file in sorted(directory.rglob("*")) if file.is_file()}


def processes_with(text):
    """The ids of the processes that have `text` in their environment."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if str(text).encode() in file.read_bytes() and file.parent.name != str(os.getpid()):
                found.append(int(file.parent.name))
    return found


def in_own_mounts(script, *arguments):
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("a really full or read-only volume needs a mount namespace")
    return subprocess.run([*unshare, "sh", "-c", script, *arguments], capture_output=True, text=True)


def git(directory, *arguments):
    """With none of the developer's own settings."""
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *author, *arguments], cwd=directory, env=env, capture_output=True, check=True)


def write_wheel(directory, name, *requires):
    directory.mkdir(exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n" + "".join(
        f"Requires-Dist: {each}\n" for each in requires
    )
    with zipfile.ZipFile(directory / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "def main(): pass")
        wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.dist-info/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
