"""Stop, save and resume for any PyTorch loop. docs/your-loop.md shows how.

torch is imported only when Loop is, so that any script can read its params.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from torchgang_checkpoint.export import load

    from .batch_shards import BatchShards
    from .loop import Loop

__all__ = ["BatchShards", "Loop", "SettingsError", "load", "params"]
_HOMES = {"Loop": ".loop", "BatchShards": ".batch_shards", "load": "torchgang_checkpoint.export"}

# NCCL reads this when the process group is made, before any Loop. Sums inside an NVSwitch differ from call to call.
IS_LATE_FOR_NCCL = (
    "NCCL_NVLS_ENABLE" not in os.environ and getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)()
)
os.environ.setdefault("NCCL_NVLS_ENABLE", "0")


def params() -> dict[str, Any]:
    """The run's `params`, or none outside a pod."""
    path = os.environ.get(contract.PARAMS)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
