"""Directories that a command fills on this machine."""

import os
from pathlib import Path


def make_ignored_directory(directory: Path) -> None:
    """Or, inside code.dir, what it holds would count as a change of code and start a new experiment."""
    directory.mkdir(parents=True, exist_ok=True)
    if os.access(directory, os.W_OK) and not any(directory.iterdir()):
        (directory / ".gitignore").write_text("*\n")
