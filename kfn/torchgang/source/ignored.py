"""Folders that a command fills on this machine."""

import os
from pathlib import Path


def make_ignored_folder(folder: Path) -> None:
    """Or, inside code.dir, what it holds would count as a change of code and start a new experiment."""
    folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK) and not any(folder.iterdir()):
        (folder / ".gitignore").write_text("*\n")
