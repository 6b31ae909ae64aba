"""File operations that hold on shared volumes, where locks, renames or fsync may be missing."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from .contract import SettingsError

LOCK_STALE_SECONDS = 30.0

# The last two are how SMB refuses to replace a file that is open elsewhere.
_UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV, errno.EINVAL, errno.EACCES, errno.EBUSY}
_FULL = "Free some space or enlarge the volume"
_READ_ONLY = "Make the volume writable by this user"
_FIXES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EROFS: _READ_ONLY,
    errno.EACCES: _READ_ONLY,
}


@contextlib.contextmanager
def writing_to(directory: Path) -> Iterator[None]:
    """Turn a full or read-only volume into a SettingsError, since retrying fixes neither."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save hides the OSError behind a RuntimeError from closing its archive.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or cause.errno not in _FIXES:
            raise
        raise SettingsError(
            f"cannot write to {directory} as uid {os.getuid()}: {cause.strerror}. "
            f"{_FIXES[cause.errno]}, then start the run again. What was stored before is intact."
        ) from None


def write_durably(path: Path, content: bytes, *, mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def open_replacing(path: Path, content: bytes) -> Iterator[BinaryIO]:
    """Put `content` at `path` whole, or leave what is there, and keep the file open to append to.

    A volume that cannot rename is written in place.
    """
    temporary = path.with_name(f".{os.urandom(4).hex()}.partial")
    with contextlib.ExitStack() as stack:
        try:
            write_durably(temporary, content)
            if _renamed(temporary, path):
                file = stack.enter_context(path.open("ab"))
            else:
                # One sequential write, since such volumes cannot reopen a file to append either.
                file = stack.enter_context(path.open("wb"))
                file.write(content)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
        yield file


def replace_file(path: Path, content: bytes) -> None:
    with open_replacing(path, content):
        pass


def create(path: Path, content: bytes) -> bool:
    """False if the name is taken. A failure, or a kill, can leave the file empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_durably(path, content, mode="xb")
    except FileExistsError:
        return False
    return True


def check_writable(directory: Path) -> None:
    probe = directory / f".probe-{os.urandom(4).hex()}"
    try:
        create(probe, b"\n")
    finally:
        with contextlib.suppress(OSError):
            probe.unlink()


def copy_whole(source: BinaryIO, path: Path, on_block: Callable[[], None]) -> None:
    """As replace_file, for a file of any size. `on_block` may raise, to give up."""

    def write(target: Path) -> None:
        source.seek(0)
        with target.open("wb") as file:
            while block := source.read(1 << 20):
                file.write(block)
                on_block()
            file.flush()
            os.fsync(file.fileno())
        on_block()

    path.parent.mkdir(parents=True, exist_ok=True)
    # The same name each time, so that the next try takes away what a killed one has left.
    temporary = path.with_name(f".{path.name[:50]}.partial")
    try:
        write(temporary)
        if not _renamed(temporary, path):
            temporary.unlink()
            temporary = path
            write(path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def move_whole(source: Path, path: Path) -> None:
    if not _renamed(source, path):
        with source.open("rb") as file:
            copy_whole(file, path, lambda: None)
        source.unlink()


def flush(directory: Path) -> None:
    """Have the node write out all that it holds for this volume. Few scripts sync the model that they save."""
    if sys.platform != "linux":
        return
    import ctypes

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) and (code := ctypes.get_errno()) not in _UNSUPPORTED:
            raise OSError(code, os.strerror(code))
    finally:
        os.close(descriptor)


def _renamed(temporary: Path, path: Path) -> bool:
    try:
        temporary.replace(path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def names_in(directory: Path) -> set[str]:
    """List rather than stat: NFS may remember for a minute that a name was not there."""
    try:
        return {path.name for path in directory.iterdir()}
    except FileNotFoundError:
        return set()


def once(lock: Path, is_done: Callable[[], bool], work: Callable[[], None], on_wait: Callable[[], None]) -> None:
    """Do `work` in one of all the processes that share a volume, while the others wait for `is_done`.

    The lock only saves effort: a holder that freezes loses it, so `work` must publish its result atomically.
    It is a file that its holder keeps rewriting, because flock does not reach other nodes on SMB or FUSE.
    """
    seen: bytes | None = None
    seen_at = time.monotonic()
    while not is_done():
        if create(lock, _token()):
            with _holding(lock):
                if not is_done():
                    work()
            return
        if seen is None:
            on_wait()
        with contextlib.suppress(FileNotFoundError):
            # Timed by this process alone, as the nodes' clocks may differ.
            if (pulse := lock.read_bytes()) != seen:
                seen, seen_at = pulse, time.monotonic()
            elif time.monotonic() - seen_at > LOCK_STALE_SECONDS:
                _break_lock(lock, pulse)
                seen_at = time.monotonic()
        time.sleep(0.2)


def _token() -> bytes:
    """Without one from the start, a new lock would look like the stale one before it."""
    return os.urandom(8).hex().encode()


def _break_lock(lock: Path, stale: bytes) -> None:
    """All the waiters find it stale at once. Only one may remove it, or the second would remove the first's own."""
    turn = lock.with_name(f"{lock.name}.breaking")
    if create(turn, b""):
        with contextlib.suppress(FileNotFoundError):
            if lock.read_bytes() == stale:
                lock.unlink()
    else:
        time.sleep(LOCK_STALE_SECONDS / 10)  # if it is still there then, its maker was killed
    turn.unlink(missing_ok=True)


@contextlib.contextmanager
def _holding(lock: Path) -> Iterator[None]:
    released = threading.Event()

    def pulse() -> None:
        while not released.wait(LOCK_STALE_SECONDS / 10):
            with contextlib.suppress(OSError):
                lock.write_bytes(_token())

    thread = threading.Thread(target=pulse, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        lock.unlink(missing_ok=True)
