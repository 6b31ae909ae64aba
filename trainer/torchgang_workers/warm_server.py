"""Imports PyTorch once, under the workers' own Python, and forks a generation's processes whenever the launcher asks.

It makes no tensor and never touches CUDA: a fork would inherit neither the thread pool nor the driver's state.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import socket
import sys
from pathlib import Path

from .warm_imports import ImportsAhead
from .warm_ranks import STOP_SIGNALS, fork, start_ranks
from .warm_script import run_script

# DDP and the optimizers import the compiler, whether or not anything is compiled.
_MODULES = ("torch", "torch.distributed", "torch._dynamo")
_NO_DRIVER = "PYTORCH_NVML_BASED_CUDA_CHECK"  # or torch.cuda.is_available() would initialise CUDA


def main(descriptor: int) -> None:
    """It returns only in a rank, whose script has then run."""
    del sys.path[0]
    imports = ImportsAhead()
    with socket.socket(fileno=descriptor) as launcher, launcher.makefile("rb") as requests:
        # The imports make a million objects that stay. Searching them for garbage takes a quarter of their time.
        gc.disable()
        try:
            launcher.sendall(_import_torch(imports).encode() + b"\n")
        except BrokenPipeError:  # the run has ended meanwhile
            os._exit(0)
        # Or each rank's collector would touch, and so copy, every page.
        gc.freeze()
        gc.enable()
        # Held back until the fork is ready to pass them on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [*STOP_SIGNALS, signal.SIGCHLD])
        for line in requests:
            if (pid := fork()) == 0:
                os.setsid()
                launcher.sendall(b"%d\n" % os.getpid())
                words, env, first_rank = json.loads(line)
                break
            launcher.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.kill(os.getppid(), signal.SIGCHLD)
        else:
            os._exit(0)
    os.environ.clear()
    os.environ.update(env)
    start_ranks(first_rank)
    run_script(words, imports)


def _import_torch(imports: ImportsAhead) -> str:
    """What keeps this process from being forked, if anything does."""
    os.environ[_NO_DRIVER] = "1"
    try:
        imports.add(*_MODULES)
    except Exception as error:
        return " ".join(f"importing PyTorch ahead has failed: {error}".split())
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().name in ("nvidia-uvm", "kfd"):
                return "something starts the GPU's driver when PyTorch is imported"
    return "" if sys.modules["torch.distributed"].is_available() else "this PyTorch has no torch.distributed"
