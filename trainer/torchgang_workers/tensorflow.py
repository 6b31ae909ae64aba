"""TensorFlow needs a list of all the pods, which torchrun would otherwise see to."""

from __future__ import annotations

import json
from pathlib import Path

from torchgang_gang.protocol import Assignment

from .runner import CommandRunner


class TensorFlowRunner(CommandRunner):
    def adapt(self, command: list[str], env: dict[str, str], assignment: Assignment, directory: Path) -> list[str]:
        workers = [
            f"[{peer.address}]:{peer.peer_port}" if ":" in peer.address else f"{peer.address}:{peer.peer_port}"
            for peer in assignment.peers
        ]
        task = {"type": "worker", "index": assignment.node_rank}
        env["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": task})
        return command
