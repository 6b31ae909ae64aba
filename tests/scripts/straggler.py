"""Trains under DDP until the file `hang` is in the data directory. Then rank 2 never gets its batch."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist


def load_batch():
    if dist.get_rank() == 2 and Path(os.environ["TORCHGANG_DATA_DIR"], "hang").exists():
        print("rank", dist.get_rank(), "hangs")
        time.sleep(3600)
    time.sleep(0.05)
    return torch.ones(2)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
print("rank", dist.get_rank(), "trains")
while True:
    model(load_batch()).sum().backward()
