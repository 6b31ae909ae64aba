"""Looks at this pod's processes. Without /proc (a local run on macOS) it knows only whether one exists."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from torchgang_runtime import contract

_PROC = Path("/proc")
_PR_SET_CHILD_SUBREAPER = 36


def state(pid: int) -> str | None:
    """The letter that ps shows, or None once the process has ended."""
    try:
        if not _PROC.is_dir():
            os.kill(pid, 0)
            return "S"
        fields = _stat(str(pid))
        return None if _has_ended(fields) else fields[0]
    except (OSError, IndexError):
        return None


def adopt_orphans() -> None:
    """As PID 1 does anyway. A process can then change its session or its environment, but it stays our descendant."""
    if sys.platform == "linux" and os.getpid() != 1:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    """The living ones."""
    children: dict[int, list[int]] = {}
    ended = set()
    for name in filter(str.isdecimal, os.listdir(_PROC) if _PROC.is_dir() else ()):  # noqa: PTH208
        with contextlib.suppress(OSError, IndexError):
            fields = _stat(name)
            children.setdefault(int(fields[1]), []).append(int(name))
            if _has_ended(fields):
                ended.add(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in found if pid not in ended]


def is_a_visitor(pid: int) -> bool:
    """Left to us by a postStart hook or by `kubectl exec`: it has the container's variables, and not a worker's."""
    with contextlib.suppress(OSError):
        names = {each.partition(b"=")[0] for each in (_PROC / f"{pid}/environ").read_bytes().split(b"\0")}
        return contract.REVISION.encode() in names and contract.STATUS_DIR.encode() not in names
    return False


class OpenFiles:
    """Those that this pod's processes write to, looked up when they are first asked for."""

    @functools.cached_property
    def _paths(self) -> set[str]:
        found = set()
        for pid in descendants():
            with contextlib.suppress(OSError), os.scandir(f"{_PROC}/{pid}/fd") as links:
                for link in links:
                    with contextlib.suppress(OSError):
                        if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                            found.add(os.readlink(link.path))  # noqa: PTH115
        return found

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def _has_ended(fields: list[str]) -> bool:
    """It shows as a zombie once its first thread has ended. Its memory and its GPUs are freed by the last."""
    return fields[0] in "ZX" and int(fields[17]) <= 1


def _stat(pid: str) -> list[str]:
    with open(f"{_PROC}/{pid}/stat", errors="replace") as file:  # noqa: PTH123
        return file.read().rpartition(")")[2].split()


def group_of(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.getpgid(pid)
    return None


def send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def signal_group(leader: int, number: int) -> None:
    send(-leader, number)


def reap_orphans(own_child: int) -> None:
    """Orphans stay zombies until we ask. `own_child` is left to its Popen."""
    with contextlib.suppress(ChildProcessError):
        while sys.platform == "linux":
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if ended is None or ended.si_pid == own_child:
                return
            os.waitpid(ended.si_pid, 0)


def memory_kills() -> int:
    """How many processes the kernel has killed in this container for lack of memory."""
    for file in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            words = Path(file).read_text().split()
            return int(words[words.index("oom_kill") + 1])
    return 0
