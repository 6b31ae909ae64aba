"""Writes a pod's shares of a snapshot to the volume, where they become a checkpoint.

A share is there once its listing is. Whoever finds all the listings commits, so no pod needs to know of another.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import shutil
import time
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from torchgang_gang.keeper import ANSWER_SECONDS
from torchgang_gang.protocol import Orders
from torchgang_gang.settings import Settings
from torchgang_runtime import checkpoints, contract, lease, volume
from torchgang_runtime.checkpoints import MANIFEST, UNCHANGED, WHOLE, Manifest
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.log import Log
from torchgang_runtime.snapshots import FLUSHING, STORED, PodMemory, Share

RETRY_SECONDS = 0.5
RECHECK_SECONDS = 10.0  # for a share that is written. Only the first one's pod keeps looking for the others
FENCE_SECONDS = 1.0  # between two looks at the lease
SLOW_FLUSH_SECONDS = 60.0
_LISTING = ".listing"


class _Withdrawn(Exception):
    pass


class Flusher:
    """Only its own thread calls `work`."""

    def __init__(
        self, settings: Settings, experiment: Path, memory: PodMemory, log: Log, on_change: Callable[[], None]
    ) -> None:
        self._settings, self._experiment, self._memory = settings, experiment, memory
        self._log, self._on_change = log, on_change
        self.orders = Orders()
        self.flushed: frozenset[str] = frozenset()  # keys of shares
        self._error, self._is_lasting = "", False
        self._advanced_at: float | None = None
        self._began_at, self._checked_at, self._fenced_at = 0.0, 0.0, -math.inf
        self._torn_since: dict[Path, float] = {}

    def problem(self) -> tuple[str, bool]:
        """And whether it is time to give up."""
        advanced_at = self._advanced_at
        stuck = 0.0 if advanced_at is None else time.monotonic() - advanced_at
        is_slow = stuck > min(SLOW_FLUSH_SECONDS, self._settings.meet_seconds)
        problem = self._error or ("the output volume takes no data of a checkpoint" if is_slow else "")
        return problem, self._is_lasting or stuck > self._settings.meet_seconds

    def work(self) -> float | None:
        shares, stored = {each.key: each for each in self._memory.shares()}, self._memory.marked(STORED)
        self.flushed = self.flushed.intersection(shares)
        due = [shares[key] for key in self.orders.flushes if key in shares and shares[key].snapshot.name not in stored]
        for name in self._memory.marked(FLUSHING) - {share.snapshot.name for share in due}:
            (self._memory.root / f"{name}{FLUSHING}").unlink(missing_ok=True)
        if not due or self._is_lasting:
            self._advanced_at, self._error = None, self._error if self._is_lasting else ""
            return None
        if self._advanced_at is None:
            self._advanced_at = self._began_at = time.monotonic()
        if time.monotonic() - self._checked_at < RECHECK_SECONDS:
            due = [share for share in due if share.key not in self.flushed or not share.number]
        else:
            self._checked_at = time.monotonic()
        try:
            with contextlib.suppress(_Withdrawn), volume.writing_to(self._experiment):
                for share in due:
                    self._flush(share)
                self._advanced_at, self._error = time.monotonic(), ""
        except contract.SettingsError as error:
            self._error, self._is_lasting = str(error), True
            for path in map(self._path_of, due):  # or the next start would find the volume as full
                with contextlib.suppress(OSError):
                    shutil.rmtree(path) if MANIFEST not in volume.names_in(path) else None
        except OSError as error:
            self._error = f"the output volume fails: {error}"
        self._on_change()
        return RETRY_SECONDS

    def _path_of(self, share: Share) -> Path:
        return Path(os.path.normpath(self._experiment.resolve() / share.snapshot.directory / share.snapshot.name))

    def _flush(self, share: Share) -> None:
        snapshot, path = share.snapshot, self._path_of(share)
        self._go_on(share)
        self._memory.mark(snapshot.name, FLUSHING)
        names = volume.names_in(path)
        if MANIFEST not in names and not self._listed(path, names, {share.number}):
            self._write(share, path)
            names = volume.names_in(path)
        if self._commit(share, path, names):
            self._memory.mark(snapshot.name, STORED)
        self.flushed |= {share.key}

    def _write(self, share: Share, path: Path) -> None:
        def content(name: str, write: Callable[[Any], object]) -> None:
            with contextlib.suppress(FileNotFoundError), (self._memory.root / share.key / name).open("rb", 0) as source:
                while count := source.readinto(buffer):
                    write(buffer[:count])

        def on_block(_: int) -> None:
            self._go_on(share)
            self._advanced_at, self._error = time.monotonic(), ""

        buffer, mark = memoryview(bytearray(1 << 20)), os.urandom(3).hex()
        contents = {file.name: functools.partial(content, file.name) for file in share.files}
        files = checkpoints.write_files(path, dict(contents), on_block, mark=mark)
        if damaged := [own.name for own, new in zip(share.files, files) if own[:3] != new[:3]]:
            if share in self._memory.shares():
                step = share.snapshot.step
                self._log.say(f"warning: dropping the damaged snapshot of step {step}: {damaged[0]} has changed")
            self._memory.drop([share.snapshot.name])
            raise _Withdrawn
        self._go_on(share)
        listing = encode(share._replace(files=tuple(files))).encode()
        volume.create(path / f"{share.number}~{mark}{_LISTING}", listing, has_rivals=False)

    def _listed(self, path: Path, names: set[str], numbers: Container[int]) -> dict[int, Share]:
        """Those whose files are all there: the commit of a later step may have pruned some."""
        there = names | {f"../{UNCHANGED}/{name}" for name in volume.names_in(path.with_name(UNCHANGED))}
        shares: dict[int, Share] = {}
        for name in sorted(name for name in names if name.endswith(_LISTING) and int(name.split("~")[0]) in numbers):
            with contextlib.suppress(FileNotFoundError):
                if (share := decode(Share, (path / name).read_bytes())) and there >= {f.path for f in share.files}:
                    shares.setdefault(share.number, share)
        return shares

    def _commit(self, own: Share, path: Path, names: set[str]) -> bool:
        """Whether it is a checkpoint by now."""
        if MANIFEST in names:
            if checkpoints.read_manifest(path):
                return True
            # Its writer has been killed in the middle of it.
            if time.monotonic() - self._torn_since.setdefault(path, time.monotonic()) > self._settings.silence_seconds:
                (path / MANIFEST).unlink(missing_ok=True)
                del self._torn_since[path]
            return False
        snapshot = own.snapshot
        if len({name.partition("~")[0] for name in names if name.endswith(_LISTING)}) < snapshot.shares:
            return False
        shares = self._listed(path, names, range(snapshot.shares))
        if len(shares) < snapshot.shares:
            return False
        files = {file.name: file for share in shares.values() for file in share.files}
        seconds = round(time.monotonic() - self._began_at, 3)
        self._fenced_at -= FENCE_SECONDS
        self._go_on(own)
        manifest = Manifest(path, snapshot.step, json.loads(shares[0].about), files, seconds=seconds)
        if not checkpoints.commit(manifest, self.orders.token, has_rivals=True):
            return False
        for name in names - {WHOLE, *(file.path for file in files.values())}:
            with contextlib.suppress(OSError):
                (path / name).unlink()
        return True

    def _go_on(self, share: Share) -> None:
        """Nothing is written beside a newer generation, unless its leader says that the flush still stands."""
        asked_at = time.monotonic()
        while share.key in self.orders.flushes:
            if time.monotonic() - self._fenced_at < FENCE_SECONDS:
                return
            looked_at, names = time.monotonic(), volume.names_in(self._experiment / lease.GENERATIONS_DIR)
            if lease.Kind.HOLDS.newest(names) <= self.orders.token and lease.FINISHED not in names:
                self._fenced_at = looked_at
                return
            if looked_at - asked_at > ANSWER_SECONDS:
                self._error = "a newer generation has the experiment, so this pod writes no checkpoint"
            self._advanced_at = looked_at
            time.sleep(RETRY_SECONDS / 5)
        raise _Withdrawn
