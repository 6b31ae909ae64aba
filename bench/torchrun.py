"""Our trainer under torchrun alone, with one thread to a rank."""

import os
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tests.support import BIN, ROOT

DATA = ROOT / "data"
TRAIN = ROOT / "trainer/train.py"


def params_of(example: str) -> dict[str, Any]:
    params: dict[str, Any] = yaml.safe_load((ROOT / "examples" / example).read_text())["spec"]["params"]
    return params


QUICKSTART: dict[str, Any] = params_of("quickstart/run.yaml") | {"device": "cpu"}


def environment_for(folder: Path) -> dict[str, str]:
    return os.environ | {"TORCHGANG_DATA_DIR": str(DATA), "TORCHGANG_OUTPUT_DIR": str(folder), "OMP_NUM_THREADS": "1"}


def become_two_ranks(module: str) -> None:
    """Unless this process is a rank already, replace it with a torchrun that runs the module."""
    if "RANK" not in os.environ:
        command = [str(BIN / "torchrun"), "--standalone", "--nproc-per-node=2", "--module", module]
        os.execve(command[0], command, os.environ | {"OMP_NUM_THREADS": "1"})


def as_arguments(params: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in params.items()]


def train_without_launcher(folder: Path, params: Mapping[str, object], script: Path = TRAIN, nodes: int = 2) -> float:
    """Return the seconds from the start to the first line of metrics."""
    torchrun, rest = [str(BIN / "torchrun"), f"--nnodes={nodes}"], [str(script), *as_arguments(params)]
    commands = ([*torchrun, f"--node-rank={rank}", *rest] for rank in range(nodes))
    started = time.monotonic()
    running = [
        subprocess.Popen(each, env=environment_for(folder), stdout=subprocess.PIPE, text=True) for each in commands
    ]
    reports = [time.monotonic() - started for line in running[0].stdout or () if " samples/s" in line]
    if any([node.wait() for node in running]):  # noqa: C419 (all must be waited for)
        raise SystemExit("the trainer failed under torchrun")
    return reports[0]
