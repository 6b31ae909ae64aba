"""What a finished run leaves beside its checkpoints: model.pt and, last, summary.json."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.volume import replace_file, writing_to


def write_results(directory: Path, model: nn.Module, summary: dict[str, Any]) -> None:
    # A plain dict of tensors, which torch.load reads with nothing else installed.
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    digest = hashlib.sha256()
    for name, tensor in weights.items():
        digest.update(name.encode())
        digest.update(tensor.numpy().tobytes())
    saved = io.BytesIO()
    torch.save(weights, saved)
    exit_if_superseded()
    with writing_to(directory):
        replace_file(directory / "model.pt", saved.getvalue())
        summary = {"weights_sha256": digest.hexdigest(), **summary}
        replace_file(directory / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
