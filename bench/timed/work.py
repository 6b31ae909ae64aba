"""The step that every system in the benchmarks of pauses takes, and the record of when it was taken."""

import os
import time
from pathlib import Path

import torch

STEP_SECONDS = 0.1


def build() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64))


def backward(model: torch.nn.Module) -> None:
    time.sleep(STEP_SECONDS)  # stands for the GPU's work
    model(torch.randn(8, 64)).square().mean().backward()


def mark(stage: str) -> None:
    """Notes that rank 0 has got through a stage of stopping or starting."""
    if os.environ["RANK"] == "0":
        with Path(os.environ["TORCHGANG_DATA_DIR"], "stages").open("a") as file:
            file.write(f"{time.time()} {stage}\n")


def record(step: int, rank: int, ranks: int) -> None:
    with Path(os.environ["TORCHGANG_DATA_DIR"], "steps").open("a") as file:
        file.write(f"{time.time()} {step} {rank} {ranks}\n")
