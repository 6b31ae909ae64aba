"""A state of some megabytes, whose end depends on every step and not on the number of ranks.

It goes on while the file `hold` is in the data folder, and `long-step` holds a step up.
Its arguments are among: fsdp, own-size.
"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import torchgang_loop

DATA = Path(os.environ["TORCHGANG_DATA_DIR"])
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(600, 600, bias=False) for _ in range(6)))
model[:3].requires_grad_(False)
if "fsdp" in sys.argv:
    from torch.distributed.fsdp import fully_shard

    fully_shard(model)
own = torch.nn.Linear(1, 1)
own.weight.data += dist.get_rank() * ("own-size" in sys.argv)


def note_opening(event, arguments):
    if event == "open" and "/checkpoints/" in str(arguments[0]) and arguments[1] == "r":
        opened.append(Path(arguments[0]).stat().st_size if Path(arguments[0]).exists() else 0)


opened = []
sys.addaudithook(note_opening)
loop = torchgang_loop.Loop({"model": model, "own": own})
print(f"read {sum(opened)} bytes")
for step in loop.steps(10**6):
    for layer in model[3:]:
        layer.weight.data += step % 7
    if dist.get_rank() == 0:
        with (DATA / "steps").open("a") as steps:
            print(step, dist.get_world_size(), file=steps)
    time.sleep(0.11)
    while (DATA / "long-step").exists():
        time.sleep(0.05)
    dist.all_reduce(is_over := torch.tensor(int(not (DATA / "hold").exists())))
    if is_over:
        break
dist.destroy_process_group()
