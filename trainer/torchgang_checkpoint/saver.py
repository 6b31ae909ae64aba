"""Saves the ranks' files: to their pods' memory where there is room, and else to the volume."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent import futures
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from torchgang_runtime import checkpoints, contract, volume
from torchgang_runtime.checkpoints import UNCHANGED, Content, Manifest, StoredFile
from torchgang_runtime.lease import exit_if_superseded, own_generation
from torchgang_runtime.snapshots import FLUSHING, STORED, USABLE_SHARE, PodMemory, Share, Snapshot

from .control_group import ControlGroup
from .storage import Places

# Of the training time, what snapshots take, and what saves to the volume do unless an interval is set.
MEMORY_SHARE, VOLUME_SHARE = 0.03, 1 / 60
LEAST_SECONDS = 2.0
POLL_SECONDS = 0.05
PATIENCE_SECONDS = 30.0  # for the launchers to make room


class Occasion(Enum):
    TIMER = "timer"
    ASKED = "the script's own, which is flushed at once"
    STOP = "as before, and there is no time for the volume"
    HELD = "the ranks are about to write it to the volume themselves"


_URGENCY = {Occasion.TIMER: 0, Occasion.HELD: -1}


class Unsaved(NamedTuple):
    """One rank's share of a save."""

    name: str
    step: int
    about: dict[str, Any]
    contents: dict[str, Content]
    sizes: Mapping[str, int]  # as far as they are known
    began: float


class Saver(Places):
    def __init__(self, directory: Path, control: ControlGroup, pulse: Callable[[], None]) -> None:
        super().__init__(directory, control, pulse)
        self._saved_at = self._taken_at = time.monotonic()
        self._memory_seconds = 0.0
        self._snapshots, self.attempts, self.has_room = 0, 0, bool(self.memory)
        self._sealing: threading.Thread | None = None

    def is_due(self) -> bool:
        interval, is_set = (
            float(contract.setting(contract.CHECKPOINT_SECONDS)),
            contract.is_set(contract.CHECKPOINT_SECONDS),
        )
        if self.has_room:
            interval = min(max(LEAST_SECONDS, self._memory_seconds / MEMORY_SHARE), interval if is_set else math.inf)
        elif not is_set:
            interval = max(interval, self._volume_seconds / VOLUME_SHARE)
        return time.monotonic() - self._saved_at >= interval

    def save(self, draft: Unsaved, occasion: Occasion) -> bool:
        """Returns whether it has. The timer's is left out while the last ones are still being copied."""
        if (is_done := self.to_memory(draft, occasion)) is None:
            return self.to_volume(draft)
        return is_done

    def to_memory(self, draft: Unsaved, occasion: Occasion) -> bool | None:
        """None if there is no room for snapshots at all."""
        self.wait()
        self.attempts += 1
        if not (memory := self.memory) or (fits := self._make_room(memory, draft, occasion)) is None:
            return None
        self._saved_at = time.monotonic()
        if not fits:
            return False
        taken_at, urgency = self.control.gather(time.monotonic_ns())[0], _URGENCY.get(occasion, 1)
        snapshot = Snapshot(
            own_generation(), taken_at, draft.name, draft.step, self.control.size, self._relative, urgency
        )
        files = tuple(StoredFile(name, draft.sizes.get(name, 0)) for name in draft.contents)
        share, began, has_failed = (
            Share(snapshot, self.control.rank, files, json.dumps(draft.about)),
            time.monotonic(),
            0,
        )
        try:
            for file in memory.begin(share):
                memory.write(share, file, draft.contents[file.name])
                self.pulse()
            if occasion is not Occasion.TIMER:
                _seal(memory, share)
        except OSError:  # it is full after all, or the launcher has had to empty it
            has_failed = 1
        if self.control.largest(has_failed)[0]:
            self._drop([draft.name])
            return None
        if occasion is Occasion.TIMER:
            self._sealing = threading.Thread(target=_try_to_seal, args=(memory, share))
            self._sealing.start()
        self._saved_at = self._taken_at = time.monotonic()
        self._snapshots += 1
        # Only the first ones must fill fresh pages.
        writing = self._saved_at - began
        writing = min(writing, sum(each.size for each in files) / 3e9) if self._snapshots <= 3 else writing
        self._memory_seconds = began - draft.began + writing
        return True

    def to_volume(self, draft: Unsaved, is_told_to_stop: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether it is committed. It is given up for a stop only if it would not end in time."""
        exit_if_superseded()
        control, path, began, written = self.control, self.directory / draft.name, time.monotonic(), [0]
        given_up, grace = threading.Event(), float(contract.setting(contract.SAVE_SECONDS))

        def on_block(size: int) -> None:
            written[0] += size
            if given_up.is_set():
                raise futures.CancelledError

        def write() -> list[StoredFile] | Exception:
            try:
                with volume.writing_to(self.directory):
                    return checkpoints.write_files(path, draft.contents, on_block)
            except Exception as error:
                return error

        with futures.ThreadPoolExecutor(1) as thread:
            writing, is_busy, seen = thread.submit(write), True, 0
            while is_busy:
                futures.wait([writing], POLL_SECONDS)
                self.pulse() if seen < (seen := written[0]) else None
                elapsed = time.monotonic() - began
                is_late = elapsed > 1 and elapsed * (sum(draft.sizes.values()) / max(seen, 1) - 1) > 0.8 * grace
                is_busy, stop, is_late = map(bool, control.largest(not writing.done(), is_told_to_stop(), is_late))
                given_up.set() if stop and is_late else None
        results = control.gather(writing.result())
        if errors := [each for each in (writing.result(), *results) if isinstance(each, Exception)]:
            shutil.rmtree(path, ignore_errors=True) if control.rank == 0 else None
            if given_up.is_set():
                return False
            raise errors[0]
        files = {file.name: file for each in results if isinstance(each, list) for file in each}
        manifest = Manifest(path, draft.step, draft.about, files, seconds=round(time.monotonic() - draft.began, 3))
        self._from_rank_0(lambda: self._commit(manifest, grace))
        self.saved_step, self._saved_at, self._volume_seconds = draft.step, time.monotonic(), manifest.seconds
        self.wait()
        for share in self._own_shares():
            if self.memory and share.snapshot.step == draft.step:
                self.memory.mark(share.snapshot.name, STORED)
        self._drop({share.snapshot.name for share in self._own_shares() if share.snapshot.step < draft.step})
        return True

    def describe_stop(self, step: int) -> str:
        where = "" if step == self.saved_step else " in memory"
        return f"told to stop: step {step} is saved{where}" if step else "told to stop before the first step"

    def wait(self) -> None:
        """Until the last snapshot is sealed."""
        if self._sealing:
            self._sealing.join()

    def files_at_hand(self) -> list[str]:
        """Those that need not be written again if this rank is their writer, in this rank's own shares first."""
        own = sorted(self._own_shares(), key=lambda each: (each.snapshot, each.number == self.control.rank))
        newest = [each for each in own[-1:] if each.snapshot.generation == own_generation()] or own
        return [file.name for share in newest for file in share.files if file.name.startswith(UNCHANGED)]

    def _make_room(self, memory: PodMemory, draft: Unsaved, occasion: Occasion) -> bool | None:
        """A pod holds its own shares and a partner's, and of what changes the last snapshot's and the next one's."""
        still = sum(size for name, size in draft.sizes.items() if name.startswith(UNCHANGED))
        unit = int(os.environ.get("LOCAL_WORLD_SIZE", "1")) * (1 + (int(os.environ.get(contract.NODES, "1")) > 1))
        changing, still = (unit * each for each in self.control.largest(sum(draft.sizes.values()) - still, still))
        new = changing + still * (not self.files_at_hand())
        short, has_waited = self.control.largest(
            2 * changing + still - memory.room(), time.monotonic() - self._taken_at > PATIENCE_SECONDS
        )
        if short > 0 and self.has_room:
            self.control.say(
                "warning: the pods have no room for snapshots, so the state is saved to the volume, and a lost pod "
                f"costs more. {math.ceil(short / USABLE_SHARE / 2**30)}Gi more in resources.limits.memory would do."
            )
        self.has_room = short <= 0
        if not self.has_room:
            return None
        turns = self._dispensable(memory, occasion) if has_waited or occasion is not Occasion.TIMER else ()
        for names in itertools.chain([None], turns):
            if names is not None:
                self._drop(names)
                self.control.barrier()
            if not self.control.largest(memory.size(with_spares=False) + new > memory.room())[0]:
                return True
        return False if occasion is Occasion.TIMER else None

    def _dispensable(self, memory: PodMemory, occasion: Occasion) -> Iterator[Collection[str]]:
        """Names of snapshots, from those that are missed the least."""
        stored, flushing = (set[str]().union(*self.control.gather(memory.marked(each))) for each in (STORED, FLUSHING))
        own = [each.snapshot.name for each in self._own_shares()]
        yield set(own) - (flushing - stored or set(own[-1:]))
        yield stored
        if occasion is Occasion.STOP:
            yield own

    def _commit(self, manifest: Manifest, grace: float) -> None:
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, manifest.path, ignore_errors=True)
            exit_if_superseded()
            undo.pop_all()
        with volume.writing_to(self.directory):
            checkpoints.commit(manifest, own_generation() or 1 << 62)
        if manifest.seconds > grace and not self.has_room:
            self.control.say(
                f"warning: saving took {manifest.seconds:.1f} s, and a pod that is told to stop has {grace:g} s. "
                "An eviction will lose the steps since the last checkpoint: raise terminationGracePeriodSeconds, "
                "or on spot capacity use a faster volume or a shorter checkpoint interval."
            )


def _seal(memory: PodMemory, share: Share) -> None:
    known = {file.name: file for each in memory.shares() for file in each.files if file.name.startswith(UNCHANGED)}
    files = (
        known.get(f.name) or StoredFile(f.name, *checkpoints.checksum(memory.root / share.key / f.name))
        for f in share.files
    )
    memory.seal(share._replace(files=tuple(files)))


def _try_to_seal(memory: PodMemory, share: Share) -> None:
    with contextlib.suppress(OSError):  # the launcher has needed the memory
        _seal(memory, share)
