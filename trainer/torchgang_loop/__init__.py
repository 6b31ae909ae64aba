"""Stop, save and resume for any PyTorch loop. docs/your-loop.md shows how.

torch is imported only when Loop is, so that any script can read its params.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .batch_shards import BatchShards
    from .loop import Loop

__all__ = ["BatchShards", "Loop", "SettingsError", "params"]


def params() -> dict[str, Any]:
    """The run's `params`, or none outside a pod."""
    path = os.environ.get(contract.PARAMS)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def __getattr__(name: str) -> Any:
    if name == "Loop":
        from .loop import Loop

        return Loop
    if name == "BatchShards":
        from .batch_shards import BatchShards

        return BatchShards
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
