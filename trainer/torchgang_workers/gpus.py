"""The GPUs that this pod was given."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, MutableMapping
from pathlib import Path

from torchgang_runtime import contract

# What CUDA, NCCL and ROCm say when the card or its driver is at fault, and the same code may run on another node.
_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|fallen off the bus|GPU is lost|Unable to determine the device handle"
    r"|CUDA unknown error|CUDA driver initialization failed|system not yet initialized|HW Exception by GPU"
    r"|(CUDA error:|Cuda failure( \d+)?) '?unknown error"
    r"|device(\(s\) is/are|s are| is) busy or unavailable"
)
_NONE_FOUND = re.compile(r"No (CUDA|HIP) GPUs are available|no CUDA-capable device is detected")


def count(environment: Mapping[str, str], devices: Path = Path("/dev")) -> int:
    """By device file, not by driver: a card that is broken still gets a process, which then fails aloud."""
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        if name in environment:
            return len([each for each in environment[name].split(",") if each.strip()])
    amd = list(devices.glob("dri/renderD*")) if (devices / "kfd").exists() else []
    return len(list(devices.glob("nvidia[0-9]*")) or amd)


def add_driver_libraries(environment: MutableMapping[str, str]) -> None:
    """A pod's own LD_LIBRARY_PATH would replace the image's, and cannot refer to it."""
    paths = ":".join(environment.get(name, "") for name in ("LD_LIBRARY_PATH", contract.LIBRARY_PATH))
    if contract.LIBRARY_PATH in environment:
        environment["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, paths.split(":"))))


def fault_in(text: str) -> str:
    """The line that shows a fault of the node, if there is one."""
    # Finding no GPU is the node's fault only if the pod was given one.
    faults = (
        line for line in text.splitlines() if _FAULT.search(line) or (_NONE_FOUND.search(line) and count(os.environ))
    )
    return next(faults, "").strip()[:500]


def last_error_in(text: str) -> str:
    """Of those that NCCL's watchdog aborts a rank for, with no exception."""
    pattern = rf"collective operation timeout|{contract.GPU_OUT_OF_MEMORY}|CUDA error: |NCCL error"
    return next((line for line in reversed(text.splitlines()) if re.search(pattern, line)), "").strip()[:500]


def lost_since(before: str) -> str:
    """What the driver says now, if that is no longer what it said `before`."""
    now = describe() if before.startswith("driver ") else before
    return f"a GPU is lost ({now[:300]})" if now != before or fault_in(now) else ""


def describe() -> str:
    """The driver, and each card's name and UUID, so that a failing card can be traced across runs."""
    # GKE mounts the driver's programs where only some images look.
    if smi := shutil.which("nvidia-smi") or shutil.which("/usr/local/nvidia/bin/nvidia-smi"):
        query = [smi, "--query-gpu=driver_version,name,uuid", "--format=csv,noheader"]
        try:
            answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"nvidia-smi failed: {error}"
        cards = [line.split(", ") for line in answer.stdout.splitlines()]
        if answer.returncode or not cards or any(len(card) != 3 for card in cards):
            return f"nvidia-smi failed: {' '.join((answer.stdout + answer.stderr).split())[:300]}"
        return f"driver {cards[0][0]}, GPUs: " + ", ".join(f"{name} ({uuid})" for _, name, uuid in cards)
    if Path("/dev/kfd").exists():
        homes = [Path("/sys/class/drm", node.name, "device") for node in sorted(Path("/dev/dri").glob("renderD*"))]
        names = ", ".join(f"{_read(each / 'product_name')} ({_read(each / 'unique_id')})" for each in homes)
        return f"driver amdgpu {_read(Path('/sys/module/amdgpu/version'))}, GPUs: {names}"
    return "no GPU driver"


def _read(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text().strip()
    return "unknown"
