"""A small DDP loop that a test steers by files in the data directory: hold-RUN slows it, and crash-RUN ends it."""

import hashlib
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import torchgang_loop

data, run = Path(os.environ["TORCHGANG_DATA_DIR"]), os.environ["TORCHGANG_RUN"]
dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
inputs = torch.rand(960, 4)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

loop = torchgang_loop.Loop({"model": model, "optimizer": optimizer})
order = loop.order(len(inputs), batch_size=12)
for step in loop.steps(torchgang_loop.params()["steps"]):
    if rank == 1 and (data / f"crash-{run}").exists():
        raise ValueError("told to crash")
    if (data / f"hold-{run}").exists():
        time.sleep(1)
    batch = inputs[order.indices(step)]
    optimizer.zero_grad()
    nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True)).backward()
    optimizer.step()
    # Counted apart from anything that the loop says of itself.
    with (loop.folder / f"steps-of-rank-{rank}").open("a") as marks:
        print(os.environ["TORCHGANG_GENERATION"], step, file=marks)

if rank == 0:
    weights = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters()))
    summary = {"weights_sha256": weights.hexdigest(), "ranks": dist.get_world_size()}
    (loop.folder / "summary.json").write_text(json.dumps(summary))
dist.destroy_process_group()
