"""For copies of the trainer of 0.1, which import these from here."""

from torchgang_runtime.lease import exit_if_superseded, own_generation

__all__ = ["exit_if_superseded", "own_generation"]
