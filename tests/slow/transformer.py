"""A small transformer under DDP or FSDP: with NCCL if its pod has a GPU, and else with gloo."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

import torchgang_loop

device = torch.device("cuda:0" if os.environ["CUDA_VISIBLE_DEVICES"] else "cpu")
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
torch.manual_seed(0)
tokens = torch.randint(64, (48, 257 if device.type == "cuda" else 17))
blocks = [nn.TransformerEncoderLayer(64, 2, 128, batch_first=True) for _ in range(2)]
model = nn.Sequential(nn.Embedding(64, 64), *blocks, nn.Linear(64, 64)).to(device)
if sys.argv[1] == "fsdp":
    mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh)
else:
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
print(f"trains with {dist.get_backend()} on {dist.get_world_size()} ranks", flush=True)

loop = torchgang_loop.Loop({"model": model, "optimizer": optimizer})
for batch in loop.batches(DataLoader(tokens, 2, sampler=DistributedSampler(tokens)), epochs=5):
    inputs, targets = batch[:, :-1].to(device), batch[:, 1:].to(device)
    optimizer.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):  # flash attention takes no float32
        loss = nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
    # So whichever pod is killed, the others are in the gradients' collective or go into it.
    time.sleep(0.05 * (loop.step % dist.get_world_size() == dist.get_rank()))
    loss.backward()
    optimizer.step()
dist.destroy_process_group()
