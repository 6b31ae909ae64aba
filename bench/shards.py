"""What `shards` costs a step on two ranks, against DDP that accumulates the same passes: make bench BENCH=shards"""

import gc
import statistics
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist

from bench.figures import spread
from bench.torchrun import DATA, QUICKSTART, become_two_ranks
from data import TrainingBatches, load_data
from hardware import RANK, RANKS, choose_device, process_group, total
from learner import Learner
from params import parse_params
from torchgang_loop import Loop

PAIRS = 9
TARGET = 1.15
FASHION = {"dataset": "fashion-mnist", "device": "cpu"}
# With the steps of one trial.
CASES: dict[str, tuple[dict[str, Any], int]] = {
    "The quickstart, 20 shards of 50 images": (QUICKSTART | {"shards": 20}, 4),
    "`cnn`, 8 shards of 32": (FASHION | {"shards": 8}, 8),
    "`cnn`, 32 shards of 8": (FASHION | {"shards": 32}, 8),
    "`resnet`, 6 shards of 8": (FASHION | {"model": "resnet", "batch_size": 48, "shards": 6}, 1),
}


def ratios(settings: dict[str, Any], steps: int, device: torch.device) -> list[list[float]]:
    """Of elapsed time and of CPU time, with shards against without, for each pair of trials."""
    sharded = parse_params(settings)
    plain = parse_params(settings | {"shards": 0, "micro_batches": sharded.shards // RANKS})
    data = load_data(plain, DATA, device)
    learners = [Learner(params, data, device) for params in (sharded, plain)]
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(learners[1].state, folder=folder)
    batch = TrainingBatches(data.train, plain, loop, device)[0]

    def seconds(learner: Learner) -> torch.Tensor:
        gc.collect()
        dist.barrier()
        elapsed, cpu = time.perf_counter(), time.process_time()
        for step in range(steps):
            learner.learn(batch, 0.01, step)
        return total(torch.tensor([time.perf_counter() - elapsed, time.process_time() - cpu]))

    gc.freeze()
    _warm_up, *pairs = (seconds(learners[0]) / seconds(learners[1]) for _ in range(1 + PAIRS))
    return torch.stack(pairs).T.tolist()


def main() -> None:
    become_two_ranks("bench.shards")
    device = choose_device("cpu")
    with process_group(device):
        measured = {name: ratios(*case, device) for name, case in CASES.items()}
    if RANK == 0:
        print(f"| A step with `shards`, {PAIRS} pairs | Elapsed time | CPU time |\n|---|---|---|")
        for name, (elapsed, cpu) in measured.items():
            print(f"| {name} | {spread(elapsed, '.2f')} | {spread(cpu, '.2f')} |")
        if any(statistics.median(elapsed) > TARGET for elapsed, _ in measured.values()):
            sys.exit(f"Missed: {TARGET} times the elapsed time of plain accumulation.")


if __name__ == "__main__":
    main()
