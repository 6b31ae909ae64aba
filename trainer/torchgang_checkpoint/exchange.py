"""Gives each rank the bytes that it wants of a checkpoint or a snapshot.

A rank reads what its own pod has. Any other file is read by one rank of the gang, which checks it and passes it on.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist

from torchgang_runtime.checkpoints import Manifest, StoredFile, place_of

from .control_group import ControlGroup

BLOCK_BYTES = 1 << 23


class Damaged(Exception):
    """On every rank."""


class Wanted(NamedTuple):
    offset: int
    size: int
    take: Callable[[int, torch.Tensor], object]  # is given a place within this range, and bytes that it must copy


class Saved(NamedTuple):
    manifest: Manifest
    local: Mapping[str, Path] | None = None  # the files that this pod has, if not all pods see the same
    is_snapshot: bool = False


def fetch(
    saved: Saved, wanted: Mapping[str, Sequence[Wanted]], control: ControlGroup, pulse: Callable[[], None]
) -> None:
    ranges = collections.defaultdict(list)
    for name, each in ((name, each) for name, own in wanted.items() for each in own if each.size):
        for block in range(each.offset // BLOCK_BYTES, (each.offset + each.size - 1) // BLOCK_BYTES + 1):
            ranges[name, block].append(each)
    needs, holdings = zip(*control.gather((set(ranges), set(saved.local or ()))))
    queues, faults = _deal(saved, needs, holdings), list[str]()
    if not any(queues):
        return
    largest = min(BLOCK_BYTES, max(file.size for queue in queues for file, _, _ in queue))
    memory = [bytearray(largest), bytearray(largest)]
    own, received = (torch.frombuffer(each, dtype=torch.uint8) for each in memory)
    reading = _read(
        saved, [file for file, block, _ in queues[control.rank] if not block], memoryview(memory[0]), faults
    )
    for tasks in itertools.zip_longest(*queues):
        next(reading, None)
        for reader, (file, block, receivers) in ((reader, task) for reader, task in enumerate(tasks) if task):
            start = block * BLOCK_BYTES
            content = (own if reader == control.rank else received)[: file.size - start]
            _pass_on(content, reader, receivers, control)
            for each in ranges[file.name, block] if control.rank in (reader, *receivers) else ():
                first, end = max(each.offset, start), min(each.offset + each.size, start + len(content))
                each.take(first - each.offset, content[first - start : end - start])
        pulse()
    if faults := [fault for theirs in control.gather(faults) for fault in theirs]:
        raise Damaged(faults[0])


def _deal(
    saved: Saved, needs: Sequence[set[tuple[str, int]]], holdings: Sequence[set[str]]
) -> list[list[tuple[StoredFile, int, list[int]]]]:
    """For each rank: the blocks that it reads, each with the ranks to send it to."""
    queues: list[list[tuple[StoredFile, int, list[int]]]] = [[] for _ in needs]
    needers = collections.defaultdict(set)
    for rank, name in ((rank, name) for rank, own in enumerate(needs) for name, _ in own):
        needers[name].add(rank)
    for name, ranks in sorted(needers.items()):
        holders = {rank for rank, own in enumerate(holdings) if name in own}
        if name not in saved.manifest.files or (saved.local is not None and not holders):
            raise Damaged(f"{name} is missing")
        file, lacking = saved.manifest.files[name], sorted(ranks - holders)
        sender = min(sorted(holders & ranks or holders or ranks), key=lambda rank: len(queues[rank])) if lacking else -1
        for reader, block in itertools.product(
            (ranks & holders | {sender}) - {-1}, range(-(-file.size // BLOCK_BYTES))
        ):
            receivers = [rank for rank in lacking if reader == sender != rank and (name, block) in needs[rank]]
            queues[reader].append((file, block, receivers))
    return queues


def _read(saved: Saved, files: list[StoredFile], buffer: memoryview, faults: list[str]) -> Iterator[None]:
    """Stops after each block, whatever is wrong, so that the ranks stay in step."""
    for file in files:
        path, crc, size = (saved.local or {}).get(file.name) or place_of(saved.manifest.path, file), 0, 0
        with contextlib.ExitStack() as stack:
            try:
                stream = stack.enter_context(path.open("rb"))
            except FileNotFoundError:
                stream = None
            for start in range(0, file.size, BLOCK_BYTES):
                count = stream.readinto(buffer[: file.size - start]) if stream else 0
                crc, size = zlib.crc32(buffer[:count], crc), size + count
                if start + BLOCK_BYTES >= file.size and (size, crc) != (file.size, file.crc):
                    faults.append(f"{file.name} {'does not match its checksum' if stream else 'is missing'}")
                yield


def _pass_on(content: torch.Tensor, sender: int, receivers: list[int], control: ControlGroup) -> None:
    if len(receivers) > 2 and 2 * len(receivers) >= control.size:
        dist.broadcast(content, sender, group=control.group)
    elif control.rank == sender:
        for receiver in receivers:
            dist.send(content, receiver, group=control.group)
    elif control.rank in receivers:
        dist.recv(content, sender, group=control.group)
