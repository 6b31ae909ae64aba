"""python -m torchgang_loop.compare A B: whether two runs have saved the same bits below these directories.

It compares their newest checkpoints, and the tensors in the script's own files. It exits 0 if they are the same, 1 if
they differ, and 2 if there is nothing to compare.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from torchgang_checkpoint import export, values
from torchgang_runtime import checkpoints
from torchgang_runtime.checkpoints import MANIFEST, Manifest
from torchgang_runtime.contract import SettingsError

_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors")
_CHECKPOINT = re.compile(r"step-\d")


def compare(first: Path, second: Path) -> tuple[bool, str]:
    """Whether they are the same, and a sentence that says so or names the first entry that differs."""
    ours, theirs = _newest_checkpoints(first), _newest_checkpoints(second)
    if lonely := ours.keys() ^ theirs.keys():
        return False, f"only one of the runs has a checkpoint in {min(lonely)}"
    count, unread = 0, []
    for folder, one in ours.items():
        other, where = theirs[folder], f" in {folder}" if len(ours) > 1 else ""
        if one.step != other.step:
            return False, f"the runs ended at steps {one.step} and {other.step}{where}"
        entries = dict(_entries(one))
        if difference := _first_difference(entries, dict(_entries(other)), f"{where} at step {one.step}"):
            return False, difference
        count += len(entries)
    for name in sorted(_own_files(first) & _own_files(second)):
        try:
            entries, others = _tensors(first / name), _tensors(second / name)
        except Exception:  # a script's file can hold anything
            unread.append(str(name))
            continue
        if difference := _first_difference(entries, others, f" in {name}"):
            return False, difference
        count += len(entries)
    left_out = f"; not compared, since it holds more than plain data: {', '.join(unread)}" if unread else ""
    if not count:
        raise SettingsError(f"the runs have saved neither a checkpoint of torchgang_loop nor any tensor{left_out}")
    return True, f"all {count} entries of the saved state are the same, bit for bit{left_out}"


def _first_difference(entries: dict[str, Any], others: dict[str, Any], where: str) -> str | None:
    for name in entries | others:
        if name not in entries or name not in others:
            return f"only one of the runs has {name}{where}"
        if values.checksum(entries[name]) != values.checksum(others[name]):
            return f"{name or 'the tensor'} differs{where}{_how(entries[name], others[name])}"
    return None


def _files(root: Path) -> Iterator[Path]:
    """Outside hidden directories, which hold packages and leases."""
    for directory, below, names in os.walk(root):
        below[:] = [name for name in below if not name.startswith(".")]
        yield from (Path(directory, name) for name in names)


def _own_files(root: Path) -> set[Path]:
    files = list(_files(root))
    checkpoints = {file.parent for file in files if file.name == MANIFEST and _CHECKPOINT.match(file.parent.name)}
    return {file.relative_to(root) for file in files if file.suffix in _SUFFIXES and file.parent not in checkpoints}


def _tensors(file: Path) -> dict[str, torch.Tensor]:
    """The rest of such a file may be paths and times."""
    return {name: value for name, value in values.entries(_load(file)) if isinstance(value, torch.Tensor)}


def _newest_checkpoints(root: Path) -> dict[Path, Manifest]:
    directories = {file.parents[1] for file in _files(root) if file.name == MANIFEST and file.parent != root}
    found = {each: [*filter(None, map(checkpoints.read_manifest, checkpoints.committed(each)))] for each in directories}
    return {each.relative_to(root): own[-1] for each, own in sorted(found.items()) if own and "shape" in own[-1].about}


def _entries(checkpoint: Manifest) -> Iterator[tuple[str, Any]]:
    about = checkpoint.about
    for rank in range(len(about["threads"]) if about.get("per_rank") else 1):
        names = (about["per_rank"] if rank else about["shape"]).keys() - {*about.get("bookkeeping", ())}
        state = {name: value for name, value in export.load(checkpoint.path, rank).items() if name in names}
        yield from ((entry + f" of rank {rank}" * bool(rank), value) for entry, value in values.entries(state) if entry)


def _load(file: Path) -> Any:
    if file.suffix != ".safetensors":
        return values.decoded(values.load(file))
    from safetensors.torch import load_file

    return load_file(file)


def _how(one: Any, other: Any) -> str:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        is_comparable = one.shape == other.shape and one.is_floating_point() and one.numel()
        return f", by up to {(one.double() - other.double()).to_dense().abs().max():.3g}" if is_comparable else ""
    return f": {one!r:.60} against {other!r:.60}"


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 2 or not all(Path(each).is_dir() for each in arguments):
            raise SettingsError("give two directories that exist: python -m torchgang_loop.compare A B")
        with contextlib.redirect_stdout(sys.stderr):
            is_same, sentence = compare(Path(arguments[0]), Path(arguments[1]))
    except SettingsError as error:
        print(error, file=sys.stderr)
        return 2
    print(sentence)
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
