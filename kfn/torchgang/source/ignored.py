"""Directories that a command fills on this machine."""

import os
from pathlib import Path

from torchgang_runtime import contract, lease


def make_ignored_directory(directory: Path) -> None:
    """Or, inside code.dir, what it holds would count as a change of code and start a new experiment."""
    directory.mkdir(parents=True, exist_ok=True)
    if os.access(directory, os.W_OK) and not any(directory.iterdir()):
        (directory / ".gitignore").write_text("*\n")


def is_written_by_a_run(path: Path) -> bool:
    """For where data/ or output/ already held the user's own files, and so could not be ignored whole."""
    if path.parts[-3:] in (("data", ".cache", "huggingface"), ("data", ".cache", "torch")):
        return True
    if sign := {contract.CODE_STORE: "*.tar.gz", contract.PACKAGE_STORE: "*/*.done"}.get(path.name):
        return any(path.glob(sign))
    return os.path.isdir(path / lease.GENERATIONS_DIR)  # noqa: PTH112 - never raises
