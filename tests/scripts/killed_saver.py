"""Trains in forked children that the kernel kills at a seeded byte of a save, by a limit on file size."""

import json
import os
import random
import resource
import signal
import sys
from pathlib import Path

import torch
import torch._dynamo  # imported once, here, and not by each child's optimizer

from torchgang_loop import Loop


def train(folder, die_after=None, at_byte=None):
    torch.manual_seed(0)
    model = torch.nn.Linear(100, 100)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for step in Loop({"model": model, "optimizer": optimizer}, folder=folder).steps(100, save_every=5):
        if step == die_after:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (at_byte, at_byte))
        optimizer.zero_grad()
        model(torch.rand(4, 100)).square().mean().backward()
        optimizer.step()
    torch.save(model.weight.detach(), folder / "weights.pt")


def in_child(*arguments):
    if (pid := os.fork()) == 0:
        train(*arguments)
        os._exit(0)
    return -os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


root, chance = Path(sys.argv[1]), random.Random(0)
signals, torn_files = [], 0
for round_number in range(1, 9):
    at_byte = chance.randrange(5_000, 80_000)
    signals.append(in_child(root / "rough", 11 * round_number, at_byte))
    torn_files += any(file.stat().st_size == at_byte for file in root.glob("rough/checkpoints/*/*"))
for name in ("rough", "calm"):
    assert in_child(root / name) == 0
print(json.dumps({"signals": signals, "torn_files": torn_files}))
