"""The device, the process group and the precision that this process trains with."""

import contextlib
import ctypes
import os
import platform
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from torchgang_loop import SettingsError
from torchgang_runtime.contract import NodeFault

RANK = int(os.environ.get("RANK", "0"))
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
# Another node of the same kind would say the same. Any other error of CUDA's at the start is this node's own.
_WRONG_FOR_ALL = re.compile(
    r"not compiled with|no NVIDIA driver|too old|insufficient|no kernel image|fewer than its|No \w+ GPUs"
)


def choose_device(kind: str) -> torch.device:
    if kind == "cpu":
        _keep_freed_memory()
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the error says the same
            torch.cuda.init()
        if device.index >= torch.cuda.device_count():
            raise RuntimeError(f"it sees {torch.cuda.device_count()}, which is fewer than its processes")
        torch.cuda.set_device(device)
        # A card that this build has no kernels for fails only when one runs.
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        problem = f"this pod cannot use GPU {device.index}: {str(error).strip().splitlines()[0].rstrip('.')}."
        if not _WRONG_FOR_ALL.search(str(error)):
            raise NodeFault(problem) from None
        raise SettingsError(
            f"{problem} "
            f"Check that it was given a GPU and that the node's driver suits PyTorch {torch.__version__}. "
            "To train on the CPU on purpose, set the hyperparameter device=cpu."
        ) from None
    return device


def _keep_freed_memory() -> None:
    """glibc gives each step's activations back to the kernel, and the next step faults them in again, page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 1 << 30)


@contextlib.contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join torchrun's group. A plain script has none."""
    if "RANK" not in os.environ:
        yield
        return
    on_gpu = device.type == "cuda"
    dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    # Only when all ranks leave together: after one rank's error, NCCL would wait here for the others.
    try:
        yield
    except SystemExit:
        if not on_gpu:
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()


def total(tensor: torch.Tensor) -> torch.Tensor:
    """The sum over all ranks."""
    tensor = tensor.clone()
    if RANKS > 1:
        dist.all_reduce(tensor)
    return tensor


def has_fast_bf16(device: torch.device) -> bool:
    """By what the hardware is, never by a timing, which would let two equal runs choose differently."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # True where the CPU has matrix units (AMX) and the kernel lets us use them. Without them the casts cost more.
    return torch.cpu._init_amx()


class Precision:
    """Mixed precision. It is part of the checkpoint, so that a resumed run keeps the choice it started with."""

    def __init__(self, wanted: str, device: torch.device) -> None:
        self._device = device
        if wanted == "auto":
            # One old machine decides for all: ranks must agree on whether the loss is scaled.
            lacking = total(torch.tensor([not has_fast_bf16(device)], dtype=torch.int32, device=device)).item()
            wanted = "bf16" if not lacking else "fp16" if device.type == "cuda" else "fp32"
        self._choose(wanted)

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.name == "fp16" else torch.bfloat16
        return torch.autocast(self._device.type, dtype, enabled=self.name != "fp32")

    def state_dict(self) -> dict[str, Any]:
        return {"name": self.name, "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choose(state["name"])
        self.scaler.load_state_dict(state["scaler"])

    def _choose(self, name: str) -> None:
        self.name = name
        self.scaler = torch.amp.GradScaler(self._device.type, enabled=name == "fp16")
