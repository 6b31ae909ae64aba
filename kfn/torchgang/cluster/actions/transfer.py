"""Both ends of a copy to or from a pod. In the pod this file runs alone, on Python 3.9 or later.

The stream is lines of JSON: the total, then each directory and file, a file followed by its bytes, then the end.
Unlike a tar archive, it cannot be cut short and still look whole.
"""

import contextlib
import json
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

BLOCK_BYTES = 1 << 20
REFUSED = 3  # an exit status, after a message for the user
CUT_SHORT = "the copy was cut short"

OnProgress = Callable[[int, int], None]  # the bytes that are done, and all


class TransferError(Exception):
    pass


class FileChoice(NamedTuple):
    """Which of a directory's files are sent."""

    skip: str = "(?!)"  # matches the whole of a path below it. A directory's ends in a slash
    follows_links: bool = True  # to directories


class Receipt(NamedTuple):
    files: int
    size: int
    left_out: list[str]  # broken links, loops, sockets and the like


def _walk(
    path: Path, name: str, choice: FileChoice, below: str, above: Sequence[Path]
) -> Iterator[tuple[Path, str, str]]:
    """Each with its name in the stream, and its kind."""
    if below and re.fullmatch(choice.skip, below + "/" * path.is_dir()):
        return
    if not path.is_dir():
        yield path, name, "file" if path.is_file() else "other"
    elif below and path.is_symlink() and not choice.follows_links:
        return
    elif any(each.is_relative_to(path.resolve()) for each in above):
        yield path, name, "other"
    else:
        yield path, name, "directory"
        # A run that is still going replaces its checkpoints.
        with contextlib.suppress(FileNotFoundError):
            above = [*above, path.resolve()]
            for child in sorted(each.name for each in path.iterdir()):
                yield from _walk(path / child, posixpath.join(name, child), choice, posixpath.join(below, child), above)


def send(sources: Sequence[tuple[Path, str]], stream: IO[bytes], choice: FileChoice, on_progress: OnProgress) -> None:
    """Each source goes under the name beside it."""

    def write(**record: object) -> None:
        stream.write(json.dumps(record).encode() + b"\n")

    def walk() -> Iterator[tuple[Path, str, str]]:
        """Done twice, since a list of a data set's files might not fit the pod's memory."""
        return (each for path, name in sources for each in _walk(path, name, choice, "", ()))

    done, total, left_out = 0, 0, []
    for path in (path for path, _, kind in walk() if kind == "file"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    write(total=total)
    for path, name, kind in walk():
        if kind == "other":
            left_out.append(posixpath.normpath(name))
        elif kind == "directory":
            write(name=name)
        else:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                status = os.fstat(file.fileno())
                write(name=name, size=status.st_size, time=status.st_mtime, runs=bool(status.st_mode & 0o100))
                for block in _blocks(file, status.st_size, f"{path} has shrunk while it was copied"):
                    stream.write(block)
                    on_progress(done := done + len(block), total)
    write(left_out=left_out)
    stream.flush()


def _blocks(stream: IO[bytes], size: int, if_short: str) -> Iterator[bytes]:
    while size > 0:
        if not (block := stream.read(min(size, BLOCK_BYTES))):
            raise TransferError(if_short)
        size -= len(block)
        yield block


def receive(stream: IO[bytes], staging: Path, on_progress: OnProgress) -> Receipt:
    """Into the directory that holds `staging`. Nothing is put in place until all has arrived."""

    def read() -> Any:
        if not (line := stream.readline(BLOCK_BYTES * 64)).endswith(b"\n"):
            raise TransferError(CUT_SHORT)
        return json.loads(line)

    files, done, total = 0, 0, read()["total"]
    staging.mkdir()
    try:
        while "left_out" not in (record := read()):
            if not (path := Path(os.path.normpath(staging / record["name"]))).is_relative_to(staging):
                raise TransferError(f"{record['name']!r} is outside the directory")
            (path.parent if "size" in record else path).mkdir(parents=True, exist_ok=True)
            if "size" not in record:
                continue
            with path.open("xb") as file:
                for block in _blocks(stream, record["size"], CUT_SHORT):
                    file.write(block)
                    on_progress(done := done + len(block), total)
            files += 1
            # SMB and FUSE refuse both.
            with contextlib.suppress(OSError):
                os.utime(path, (record["time"], record["time"]))
                if record["runs"]:
                    path.chmod(0o755)
        for source, target in list(_moves(staging, staging.parent)):
            _move(source, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return Receipt(files, done, record["left_out"])


def _moves(directory: Path, home: Path) -> Iterator[tuple[Path, Path]]:
    for source in sorted(directory.iterdir()):
        target = home / source.name
        if source.is_dir() and target.is_dir():
            yield from _moves(source, target)
        elif target.is_dir() or (source.is_dir() and os.path.lexists(target)):
            kinds = ("a directory", "a file") if target.is_dir() else ("a file", "a directory")
            raise TransferError(f"{target} is {kinds[0]}, and {kinds[1]} cannot replace it. Remove it first")
        else:
            yield source, target


def _move(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):
        source.replace(target)
        return
    # A bucket's mount cannot rename, but shows a file only once it is closed.
    if source.is_dir():
        target.mkdir(exist_ok=True)
        for child in sorted(source.iterdir()):
            _move(child, target / child.name)
        return
    with source.open("rb") as original:
        copy = target.open("wb")
        try:
            with copy:
                shutil.copyfileobj(original, copy, BLOCK_BYTES)
        except BaseException:
            target.unlink(missing_ok=True)
            raise


def main(request: Any) -> None:
    if "sources" in request:
        sources = [(Path(path), name) for path, name in request["sources"]]
        send(sources, sys.stdout.buffer, FileChoice(*request["choice"]), lambda *_: None)
    else:
        print(json.dumps(receive(sys.stdin.buffer, Path(request["staging"]), lambda *_: None)))


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except (OSError, TransferError) as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)
