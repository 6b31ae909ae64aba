"""File operations that hold on shared volumes, where locks, renames or fsync may be missing."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from .contract import BUCKET_DIRS, SettingsError

LOCK_STALE_SECONDS = 30.0
# On a bucket: how long a rival's upload may take and still be seen, and how often a growing file goes up.
SETTLE_SECONDS = 1.0
UPLOAD_SECONDS = 60.0

# The last two are how SMB refuses to replace a file that is open elsewhere.
_UNSUPPORTED = {errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV, errno.EINVAL, errno.EACCES, errno.EBUSY}
_COPY = ".torchgang-copy-"
_FULL = "Free some space or enlarge the volume"
_READ_ONLY = "Make the volume writable by this user"
_FIXES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EROFS: _READ_ONLY,
    errno.EACCES: _READ_ONLY,
}

Copy = Callable[[BinaryIO, Path, Callable[[], None]], None]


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


def is_on_bucket(path: Path) -> bool:
    """There a file is written from start to end, and other pods see it once it is closed."""
    return any(path.absolute().is_relative_to(each) for each in os.environ.get(BUCKET_DIRS, "").split(":") if each)


class GrowingObject(io.BytesIO):
    """A file to append to on a bucket. It goes up whole: when it is flushed and `seconds` have passed, and at close."""

    def __init__(self, path: Path, seconds: float, guard: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._path, self._seconds, self._guard = path, seconds, guard
        self._sent_bytes, self._due_at = 0, 0.0

    def flush(self) -> None:
        if time.monotonic() >= self._due_at:
            self.flush_now()

    def flush_now(self) -> None:
        # Mountpoint refuses while it reads the file for someone else.
        with contextlib.suppress(PermissionError):
            self._upload()

    def close(self) -> None:
        try:
            if not self.closed:
                self._upload()
        finally:
            super().close()

    def _upload(self) -> None:
        if self.tell() > self._sent_bytes:
            self._guard()
            write_durably(self._path, self.getvalue())
            self._sent_bytes, self._due_at = self.tell(), time.monotonic() + self._seconds


def write_durably(path: Path, content: bytes, *, mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def open_replacing(path: Path, content: bytes, guard: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """Put `content` at `path` whole, or leave what is there, and keep the file open to append to.

    A volume that cannot rename is written in place. On a bucket so is each addition, unless `guard` raises.
    """
    if is_on_bucket(path):
        with GrowingObject(path, UPLOAD_SECONDS, guard) as growing:
            # Also an empty one takes the place of what is there.
            if not growing.write(content):
                write_durably(path, b"")
            growing.flush()
            yield growing
        return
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


def create(path: Path, content: bytes, *, has_rivals: bool = True) -> bool:
    """False if the name is taken. A failure, or a kill, can leave the file empty.

    On S3 and Azure two can create one name at once, and the later upload stays. So each waits, and reads it back.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_durably(path, content, mode="xb")
    except OSError as error:
        # The second is how Cloud Storage tells the loser, when it closes the file.
        if error.errno == errno.EEXIST or (error.errno == errno.ESTALE and is_on_bucket(path)):
            return False
        raise
    if has_rivals and is_on_bucket(path):
        time.sleep(SETTLE_SECONDS)
        return _read_unless_changing(path) == content
    return True


def _read_unless_changing(path: Path) -> bytes | None:
    """None if it is gone, or a bucket's mount is just replacing it."""
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE, errno.EPERM):
            raise
        return None


def copy_new(source: BinaryIO, path: Path, on_block: Callable[[], None]) -> None:
    """To a name that nobody reads yet. `on_block` may raise, to give up."""
    path.parent.mkdir(parents=True, exist_ok=True)
    source.seek(0)
    try:
        with path.open("wb") as file:
            while block := source.read(1 << 20):
                file.write(block)
                on_block()
            file.flush()
            os.fsync(file.fileno())
        on_block()
    except BaseException:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


def copy_whole(source: BinaryIO, path: Path, on_block: Callable[[], None]) -> None:
    """As replace_file, for a file of any size. At every moment the volume has the old one or the new one, whole."""
    temporary, marker = _beside(path, "partial"), _beside(path, "whole")
    if marker.exists():
        _finish_copy(marker)
    copy_new(source, temporary, on_block)
    if not _renamed(temporary, path):
        write_durably(marker, os.fsencode(path.name))
        # The bytes are safe now, so a change of the source is no reason to give up.
        _finish_copy(marker)


def finish_copies(directory: Path) -> None:
    """Those of copy_whole that a kill has cut short, on a volume that cannot rename."""
    for marker in directory.rglob(f"{_COPY}*.whole"):
        _finish_copy(marker)


def is_a_copy_in_progress(name: str) -> bool:
    return name.rpartition("/")[2].startswith(_COPY)


def link_whole(source: Path, path: Path, *, is_symbolic: bool = False) -> bool:
    """False if the volume has no such links."""
    temporary = _beside(path, "link")
    try:
        temporary.unlink(missing_ok=True)
        (os.symlink if is_symbolic else os.link)(source, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED and not is_on_bucket(path):
            raise
        return False
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    return True


def move_whole(source: Path, path: Path) -> None:
    """Where nothing can be renamed, it is copied."""
    if not _renamed(source, path):
        with source.open("rb") as file:
            copy_new(file, path, lambda: None)
        source.unlink()


def _beside(path: Path, suffix: str) -> Path:
    """The same name each time, so that the next try takes away what a killed one has left."""
    return path.with_name(f"{_COPY}{zlib.crc32(os.fsencode(path.name)):08x}.{suffix}")


def _finish_copy(marker: Path) -> None:
    temporary = marker.with_suffix(".partial")
    if name := os.fsdecode(marker.read_bytes()):
        with temporary.open("rb") as file:
            copy_new(file, marker.with_name(name), lambda: None)
    marker.unlink()
    temporary.unlink()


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
        if error.errno not in _UNSUPPORTED and not is_on_bucket(path):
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
        if (pulse := _read_unless_changing(lock)) is not None:
            # Timed by this process alone, as the nodes' clocks may differ.
            if pulse != seen:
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
    if create(turn, _token()):
        if _read_unless_changing(lock) == stale:
            lock.unlink(missing_ok=True)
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
