"""A profiler trace of a few steps, when TORCHGANG_PROFILE_STEPS asks for one."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from torchgang_runtime import contract
from torchgang_runtime.volume import writing_to

# The first steps of a process choose kernels and grow caches, and say little about the rest.
SKIPPED_STEPS, WARM_UP_STEPS = 8, 2


@contextlib.contextmanager
def profiling(directory: Path, rank: int, first_step: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. One rank of each pod records, since a slow node is a common cause."""
    steps = int(contract.setting(contract.PROFILE_STEPS))
    if not steps or os.environ.get("LOCAL_RANK", "0") != "0":
        yield lambda: None
        return

    def store(profiler: torch.profiler.profile) -> None:
        trace = directory / f"step-{first_step + SKIPPED_STEPS + WARM_UP_STEPS}-rank-{rank}.json.gz"
        # The profiler renames its file, which not every volume can.
        with tempfile.TemporaryDirectory() as scratch, writing_to(directory):
            profiler.export_chrome_trace(f"{scratch}/{trace.name}")
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(f"{scratch}/{trace.name}", trace)
        print(f"profiler trace: {trace}", flush=True)

    activities = [torch.profiler.ProfilerActivity.CPU]
    if torch.cuda.is_initialized():
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    schedule = torch.profiler.schedule(wait=SKIPPED_STEPS, warmup=WARM_UP_STEPS, active=steps, repeat=1)
    with torch.profiler.profile(
        activities=activities, schedule=schedule, on_trace_ready=store, record_shapes=True
    ) as run:
        yield run.step
