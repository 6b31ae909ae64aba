"""The loop under torchgang and under torchrun. It saves on SIGTERM under both."""

import atexit

import torch.distributed as dist
import work

import torchgang_loop

work.mark("The old workers end, and new ones start")
atexit.register(work.mark, "The ranks save")
dist.init_process_group("gloo")
work.mark("They form the process group")
model = work.distribute(work.build())
optimizer = work.optimizer_of(model)
work.mark("They build the model and the optimizer")
loop = torchgang_loop.Loop({"model": model, "optimizer": optimizer})
work.mark("They load the state")
for step in loop.steps(10**6):
    optimizer.zero_grad()
    work.backward(model)
    optimizer.step()
    work.record(step, dist.get_rank(), dist.get_world_size())
