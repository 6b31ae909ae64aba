"""For scripts written against 0.1, which import this from here."""

from torchgang_runtime.progress import ProgressFile

__all__ = ["ProgressFile"]
