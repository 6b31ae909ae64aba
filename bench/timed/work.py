"""The step that every system in the benchmarks of pauses takes, and the record of when it was taken."""

import os
import time
from pathlib import Path

import torch

STEP_SECONDS = 0.1
KIND, SCALE = os.environ.get("BENCH_KIND", "small"), int(os.environ.get("BENCH_SCALE", "1"))
WIDTH = 64 if KIND == "small" else 2500


def build() -> torch.nn.Module:
    if KIND == "small":
        return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64))
    torch.manual_seed(0)  # a frozen base model is the same at every start
    # A layer has 25 MB, and AdamW twice as much again.
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(SCALE * (24 if KIND == "frozen" else 8))]
    for layer in layers:
        layer.weight.requires_grad_(KIND != "frozen")
    return torch.nn.Sequential(*layers)


def distribute(model: torch.nn.Module) -> torch.nn.Module:
    if KIND != "fsdp":
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    from torch.distributed.fsdp import fully_shard

    for each in (*model.children(), model):
        fully_shard(each)
    return model


def optimizer_of(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-5, fused=True)


def backward(model: torch.nn.Module) -> None:
    time.sleep(STEP_SECONDS)  # stands for the GPU's work
    model(torch.randn(8, WIDTH)).square().mean().backward()


def mark(stage: str) -> None:
    """Notes that rank 0 has got through a stage of stopping or starting."""
    if os.environ["RANK"] == "0":
        with Path(os.environ["TORCHGANG_DATA_DIR"], "stages").open("a") as file:
            file.write(f"{time.time()} {stage}\n")


def record(step: int, rank: int, ranks: int) -> None:
    with Path(os.environ["TORCHGANG_DATA_DIR"], "steps").open("a") as file:
        file.write(f"{time.time()} {step} {rank} {ranks}\n")
