"""The loop under torchgang and under torchrun. It saves on SIGTERM under both."""

import torch
import torch.distributed as dist
import work

import torchgang_loop

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(work.build())
optimizer = torch.optim.AdamW(model.parameters())
loop = torchgang_loop.Loop({"model": model, "optimizer": optimizer})
for step in loop.steps(10**6):
    optimizer.zero_grad()
    work.backward(model)
    optimizer.step()
    work.record(step, dist.get_rank(), dist.get_world_size())
