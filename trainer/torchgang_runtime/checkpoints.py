"""A directory of checkpoints, each whole or absent. Ranks write to it, and so do launchers.

A checkpoint is a directory with a fresh name. It counts once it has a manifest, written last, that lists the size and
CRC-32 of every file. No file is renamed or overwritten, so this holds on object-store mounts too. A file that several
checkpoints have lies beside them, in `unchanged/`. Only what has a name from `fresh_name` is ever read or removed.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from . import contract, volume
from .contract import SettingsError
from .lease import own_generation

FORMAT = 3
MANIFEST, DAMAGED, UNCHANGED, WHOLE = "manifest.json", "damaged", "unchanged", "state.pt"
_NAME = re.compile(r"step-(\d{9,})-g(\d+)-[0-9a-f]{6}")
_SYNC_BYTES = 1 << 25  # or the lease's small writes would queue behind gigabytes

Content = Callable[[Callable[[Any], object]], object]  # writes a file's bytes, block by block, to what it is given


class StoredFile(NamedTuple):
    name: str  # begins with UNCHANGED if it is named after its content
    size: int = 0
    crc: int = 0
    path: str = ""  # on the volume, from the checkpoint's directory


class Manifest(NamedTuple):
    path: Path  # the checkpoint's directory
    step: int
    about: dict[str, Any]
    files: dict[str, StoredFile]
    format: int = FORMAT
    seconds: float = 0.0  # that writing it took


def fresh_name(step: int) -> str:
    return f"step-{step:09d}-g{own_generation()}-{os.urandom(3).hex()}"


def committed(directory: Path) -> list[Path]:
    """The oldest first."""
    return [path for path in _all(directory) if MANIFEST in volume.names_in(path)]


def read_manifest(path: Path) -> Manifest | None:
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, FileNotFoundError):
        found = json.loads((path / MANIFEST).read_bytes())
        if found["format"] > FORMAT:
            raise SettingsError(
                f"the checkpoint {path} has format {found['format']}, and this torchgang reads up to {FORMAT}. "
                "Upgrade torchgang. The checkpoint was left as it is."
            )
        files = [StoredFile(at.rpartition("~")[2], size, crc, at) for at, (size, crc) in found["files"].items()]
        by_name, seconds = {each.name: each for each in files}, found.get("seconds", 0.0)
        return Manifest(path, int(found["step"]), dict(found["about"]), by_name, found["format"], seconds)
    return None


def write_files(
    path: Path, contents: dict[str, Content], on_block: Callable[[int], None], *, mark: str = ""
) -> list[StoredFile]:
    """One writer's share of a checkpoint. `mark` tells its files from those of another that writes the same share."""
    earlier = _sound(path.parent) if any(name.startswith(UNCHANGED) for name in contents) else []
    newest = next(filter(None, map(read_manifest, reversed(earlier))), None)
    there, files = volume.names_in(path.with_name(UNCHANGED)) if newest else (), []
    known = {name: file for name, file in (newest.files if newest else {}).items() if Path(file.path).name in there}
    for name, content in contents.items():
        if not name.startswith(UNCHANGED):
            files.append(write_file(path, StoredFile(name, path=f"{mark}~{name}" if mark else name), content, on_block))
        else:
            new = StoredFile(name, path=f"../{UNCHANGED}/{path.name}{mark}~{name}")
            files.append(known.get(name) or write_file(path, new, content, on_block))
    return files


def write_file(directory: Path, file: StoredFile, content: Content, on_block: Callable[[int], None]) -> StoredFile:
    path, size, crc = place_of(directory, file), 0, 0
    path.parent.mkdir(parents=True, exist_ok=True)

    def write(data: Any) -> None:
        nonlocal size, crc
        whole = memoryview(data).cast("B")
        for block in (whole[start : start + (1 << 20)] for start in range(0, len(whole), 1 << 20)):
            on_block(len(block))
            stream.write(block)
            size, crc = size + len(block), zlib.crc32(block, crc)
            if size % _SYNC_BYTES < len(block) and not volume.is_on_bucket(path):
                os.fsync(stream.fileno())

    try:
        with path.open("wb") as stream:
            content(write)
            stream.flush()
            os.fsync(stream.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    return file._replace(size=size, crc=crc)


def place_of(directory: Path, file: StoredFile) -> Path:
    return Path(os.path.normpath(directory / file.path))


def commit(manifest: Manifest, generation: int, *, has_rivals: bool = False) -> bool:
    """Makes a written checkpoint count, and prunes. Only the newest generation may, whose number is given.

    False if a rival has come first.
    """
    path, files = manifest.path, {each.path: [each.size, each.crc] for each in manifest.files.values()}
    fields = {"format": FORMAT, "step": manifest.step, "about": manifest.about, "files": files}
    content = json.dumps(fields | {"seconds": manifest.seconds}, indent=1).encode()
    if not volume.create(path / MANIFEST, content, has_rivals=has_rivals):
        return False
    for directory in (path.with_name(UNCHANGED), path, path.parent):
        # Object stores cannot sync a directory, and have no need to.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            os.fsync(descriptor)
    _prune(manifest, generation)
    return True


def checksum(file: Path) -> tuple[int, int]:
    size = crc = 0
    with file.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 20):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return size, crc


def _prune(newest: Manifest, generation: int) -> None:
    def is_ours_and_before(name: str, horizon: int) -> bool:
        return (found := _NAME.match(name)) is not None and int(found[1]) < horizon and int(found[2]) <= generation

    directory, keep = newest.path.parent, max(2, int(contract.setting(contract.KEEP_CHECKPOINTS)))
    sound = {each.path: each for each in filter(None, map(read_manifest, _sound(directory)))}
    # Of two of one step, the later stays, unless only the earlier has state.pt.
    by_step = {each.step: each for each in sorted([*sound.values(), newest], key=lambda each: WHOLE in each.files)}
    kept = [by_step[step] for step in sorted(by_step) if step <= newest.step][-keep:]
    for path in set(_all(directory)) - {each.path for each in kept}:
        # A damaged one stays until it is older than all that are kept, in case someone wants to look at it.
        is_damaged = path not in sound and MANIFEST in volume.names_in(path)
        is_over = path in sound or f"-g{generation}-" not in path.name
        if is_ours_and_before(path.name, kept[0].step if is_damaged else newest.step + is_over):
            # The manifest goes first, so that a kill in the middle leaves no damaged checkpoint.
            with contextlib.suppress(OSError):
                (path / MANIFEST).unlink()
            shutil.rmtree(path, ignore_errors=True)
    if unchanged := volume.names_in(directory / UNCHANGED):
        manifests = filter(None, map(read_manifest, committed(directory)))
        for name in unchanged - {Path(file.path).name for each in manifests for file in each.files.values()}:
            if is_ours_and_before(name, newest.step):
                (directory / UNCHANGED / name).unlink(missing_ok=True)


def _all(directory: Path) -> list[Path]:
    found: Iterable[re.Match[str]] = filter(None, map(_NAME.fullmatch, volume.names_in(directory)))
    paths = (directory / each[0] for each in sorted(found, key=lambda each: (int(each[1]), int(each[2]), each[0])))
    return [path for path in paths if path.is_dir()]


def _sound(directory: Path) -> list[Path]:
    return [path for path in _all(directory) if volume.names_in(path) & {MANIFEST, DAMAGED} == {MANIFEST}]
