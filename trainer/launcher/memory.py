"""How much of the pod's memory snapshots may take. Passing the limit would kill every process of the pod."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
from pathlib import Path

from torchgang_runtime import contract
from torchgang_runtime.snapshots import USABLE_SHARE
from torchgang_workers import processes

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class MemoryBudget:
    def __init__(self, root: Path) -> None:
        self._root, self._peak = root, 0
        self._limit = int(os.environ.get(contract.MEMORY_LIMIT) or 0) or math.inf
        self._stat = None
        for file in _limit_files():
            # A group with a higher limit is not the pod's own, as in a local run.
            if (text := file.read_text().strip()).isdecimal() and int(text) <= min(self._limit, 1 << 60):
                self._limit, self._stat = int(text), file.with_name("memory.stat")

    def room(self, taken: int) -> int:
        """What the workers have once needed is left to them for good."""
        self._peak = max(self._peak, self._used_by_others(taken))
        bounds = [USABLE_SHARE * self._limit - self._peak, taken + shutil.disk_usage(self._root).free]
        if machine := _figures(Path("/proc/meminfo")):
            # Where the limit is above the request, the node may not have that much.
            spare = (machine["MemAvailable"] - machine["MemTotal"] // 20) << 10
            bounds.append(taken + min(spare, spare // 2))
        return max(0, int(min(bounds)))

    def _used_by_others(self, taken: int) -> int:
        """Without the cached files, which the kernel gives up in time."""
        if self._stat:
            found = _figures(self._stat)
            kinds = ("anon", "shmem", "kernel") if "anon" in found else ("total_rss", "total_shmem")
            return sum(found.get(kind, 0) for kind in kinds) - taken
        return sum(_figures(Path(f"/proc/{pid}/status")).get("RssAnon", 0) for pid in processes.descendants()) << 10


def _limit_files() -> list[Path]:
    """Of cgroup v2 or v1, with a namespace for groups or without."""
    files = []
    with contextlib.suppress(FileNotFoundError):
        for _, kind, path in (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()):
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(kind):
                files += [_GROUPS / kind / name, _GROUPS / kind / path.lstrip("/") / name]
    return [file for file in files if file.exists()]


def _figures(file: Path) -> dict[str, int]:
    with contextlib.suppress(OSError):
        rows = (line.split() for line in file.read_text(errors="replace").splitlines())
        return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
    return {}
