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
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

from torchgang_runtime import contract

from .warm_imports import NOT_AHEAD, OF_A_RANK, PLAN, ImportsAhead, load, locate, wanted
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
            problem = _import_torch(imports) or _import_others(imports, *json.loads(os.environ[PLAN]))
            launcher.sendall(" ".join(problem.split()).encode() + b"\n")
        except ConnectionError:  # the run has ended meanwhile
            os._exit(0)
        # Or each rank's collector would touch, and so copy, every page.
        gc.freeze()
        gc.enable()
        # Held back until the fork is ready to pass them on.
        signal.pthread_sigmask(signal.SIG_BLOCK, [*STOP_SIGNALS, signal.SIGCHLD])
        for line in _until_closed(requests):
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


def _until_closed(requests: BinaryIO) -> Iterator[bytes]:
    with contextlib.suppress(ConnectionResetError):  # the launcher has ended with an answer unread
        yield from iter(requests.readline, b"")


def _import_torch(imports: ImportsAhead) -> str:
    """What keeps this process from being forked, if anything does."""
    os.environ[_NO_DRIVER] = "1"
    try:
        imports.add(*_MODULES)
    except Exception as error:
        return f"importing PyTorch ahead has failed: {error}"
    if _has_started_a_gpu():
        return "something starts the GPU's driver when PyTorch is imported"
    return "" if sys.modules["torch.distributed"].is_available() else "this PyTorch has no torch.distributed"


def _import_others(imports: ImportsAhead, words: list[str], refused: list[str]) -> str:
    """No import can be undone, so the launcher is told which package to leave out of the next warm process."""
    (source, home), asked = locate(words), os.environ.get(contract.PRELOAD, "").split()
    for name in OF_A_RANK:  # or a package that lists the environment would seem to have read them
        os.environ.pop(name, None)
    for package, names in ({} if imports.obstacle(source, home) else wanted(source, home, asked)).items():
        if package in refused or not find_spec(package):
            continue
        try:
            imports.add(*names, load=load)
            variables = sorted(imports.read[package].intersection(OF_A_RANK))
            problem = f"it reads {variables[0]}." if variables else imports.obstacle(source, home)
        except (Exception, SystemExit) as error:
            problem = f"that fails: {error!s:.200}"
        if problem := "it starts the GPU's driver." if _has_started_a_gpu() else problem:
            return f"{package}{NOT_AHEAD}{problem}"
    return ""


def _has_started_a_gpu() -> bool:
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if link.readlink().name in ("nvidia-uvm", "kfd"):
                return True
    return False
