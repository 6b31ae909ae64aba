"""The same loop with PyTorch alone. It saves with torch.distributed.checkpoint, on SIGTERM and every minute."""

import itertools
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import work
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

signalled = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: signalled.set())
dist.init_process_group("gloo")
model = work.distribute(work.build())
optimizer = work.optimizer_of(model)
output = Path(os.environ["TORCHGANG_OUTPUT_DIR"])


def state() -> dict[str, object]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


if first := max((int(each.parent.name) for each in output.glob("*/.metadata")), default=0):
    state_dict_loader.load(loaded := state(), checkpoint_id=output / str(first))
    set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])  # type: ignore[arg-type]
saved_at = time.monotonic()
for step in itertools.count(first):
    optimizer.zero_grad()
    work.backward(model)
    optimizer.step()
    work.record(step, dist.get_rank(), dist.get_world_size())
    dist.all_reduce(vote := torch.tensor([signalled.is_set(), time.monotonic() - saved_at > 60], dtype=torch.int))
    if vote.any():
        state_dict_saver.save(state(), checkpoint_id=output / str(step + 1))
        saved_at = time.monotonic()
    if vote[0]:
        sys.exit(1)
