"""A script's files: listing them, and what their names and their formats tell."""

from __future__ import annotations

import contextlib
import json
import os
import pickletools
import re
import stat
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from torchgang_runtime.volume import is_a_copy_in_progress

_WEIGHTS = r"\.(pt|pth|ckpt|safetensors|pkl|pickle|bin|tar|npz|h5|keras|gguf|onnx|joblib|distcp)"
_CHECKPOINT = re.compile(
    rf"(ckpt|checkpoint|snapshot|latest).*|last(\..*)?|.*[._-](ckpt|checkpoint)s?([_-]?\d+)?"
    rf"|(.*(ckpt|checkpoint|snapshot)|last|model|state|epoch|step|iter|resume).*{_WEIGHTS}",
    re.IGNORECASE,
)
_LOG = re.compile(r".*\.(log|out|txt|csv|tsv|jsonl)|.*tfevents.*")
_TELLING_LOG = re.compile(r"(^|[/._-])(logs?|history|metrics?|loss(es)?|results?|reports|progress|tfevents)([/._-]|$)")
_TEMPORARY = re.compile(r"(^|[/._-])(tmp|temp|part|partial|incomplete|lock)([/._-]|\d*$)")
_LONGEST_PARSED = 1 << 24


class Version(NamedTuple):
    written_at: int  # nanoseconds
    size: int
    link: str = ""


Files = dict[str, Version]  # by the path from some root


def version_of(root: Path, name: str) -> Version | None:
    """None for a directory too. A link that stays below `root` is made relative, so that it holds in a copy."""
    path = root / name
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        found = path.lstat()
        if stat.S_ISLNK(found.st_mode):
            link = path.readlink()
            is_inside = link.is_absolute() and link.is_relative_to(root)
            return Version(found.st_mtime_ns, 0, os.path.relpath(link, path.parent) if is_inside else str(link))
        return Version(found.st_mtime_ns, found.st_size) if stat.S_ISREG(found.st_mode) else None
    return None


def files_below(root: Path, start: str = "") -> Files:
    """With links, and without Python's caches and our own unfinished copies."""
    found = {}
    for directory, below, names in os.walk(root / start):
        below[:] = [name for name in below if name != "__pycache__"]
        for name in (os.path.relpath(f"{directory}/{each}", root) for each in (*names, *below)):
            if not is_a_copy_in_progress(name) and (version := version_of(root, name)):
                found[name] = version
    return found


def files_of(root: Path, name: str) -> Files:
    """A file or a directory, with all that its links lead to below `root`."""
    parts = name.split("/")
    prefixes = ("/".join(parts[: length + 1]) for length in range(len(parts)))
    found: Files = {}
    waiting = [next((each for each in prefixes if (root / each).is_symlink()), name)]
    for each in waiting:
        version = version_of(root, each)
        for member, version in ({each: version} if version else files_below(root, each)).items():  # noqa: B020
            target = os.path.normpath(Path(member).parent / version.link)
            if version.link and member not in found and not target.startswith(("/", "..")) and target != ".":
                waiting.append(target)
            found[member] = version
    return found


def checkpoint_part(name: str) -> str:
    """The outermost part of a path that has a name such as checkpoints commonly have, or nothing."""
    parts = name.split("/")
    found = (length for length, part in enumerate(parts, 1) if _CHECKPOINT.fullmatch(part) and part[0] != ".")
    return "/".join(parts[: next(found, 0)])


def holds_weights(name: str) -> bool:
    return bool(re.search(rf"{_WEIGHTS}$", name))


def may_be_log(name: str) -> bool:
    """Then any first part of it is of use."""
    return bool(_LOG.fullmatch(name))


def is_named_as_log(name: str) -> bool:
    return may_be_log(name) and bool(_TELLING_LOG.search(name.lower()))


def is_temporary(name: str) -> bool:
    return bool(_TEMPORARY.search(name.lower()))


def without_numbers(name: str) -> str:
    return re.sub(r"\d+(\.\d+)?", "#", name)


def listed(names: Iterable[str]) -> str:
    ordered: Collection[str] = sorted(names)
    return ", ".join(list(ordered)[:3]) + (f" and {len(ordered) - 3} more" if len(ordered) > 3 else "")


def is_torn(path: Path) -> bool:
    """Whether its format proves that it was cut short. torch.save, Keras and numpy.savez all write zip archives."""
    with contextlib.suppress(FileNotFoundError, PermissionError, IsADirectoryError), path.open("rb") as file:
        head, size = file.read(8), os.fstat(file.fileno()).st_size
        file.seek(max(size - 1024, 0))
        tail = file.read()
        if head.startswith(b"PK\x03\x04"):
            return b"PK\x05\x06" not in tail
        if path.suffix == ".safetensors":
            return size < _safetensors_size(file, int.from_bytes(head, "little"))
        if size < _LONGEST_PARSED and re.match(b"\x80[\x02-\x05]", head) and not tail.endswith(b"."):
            return _ends_within_a_pickle(file)
        return path.suffix == ".json" and head[:1] in (b"{", b"[") and not tail.rstrip().endswith((b"}", b"]"))
    return False


def _safetensors_size(file: BinaryIO, header: int) -> int:
    if header > _LONGEST_PARSED:  # it is something else
        return 0
    file.seek(8)
    try:
        tensors = json.loads(file.read(header))
        ends = (each["data_offsets"][1] for name, each in tensors.items() if name != "__metadata__")
        return int(8 + header + max(ends, default=0))
    except (ValueError, LookupError, TypeError, AttributeError):
        return 8 + header


def _ends_within_a_pickle(file: BinaryIO) -> bool:
    file.seek(0)
    try:
        for _ in pickletools.genops(file):
            pass
    except ValueError:
        return not file.read(1)
    return False
