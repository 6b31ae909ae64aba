"""Chooses the checkpoint that a script goes on from, and clears the way to it."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from torchgang_runtime import volume
from torchgang_runtime.events import LOGS_DIR
from torchgang_runtime.lease import GENERATIONS_DIR

from .files import Files, files_of, is_torn, version_of, without_numbers
from .save_watcher import Matches, in_order, lacks_files, newest_time, triggers
from .saves import ON_VOLUME, SavedFile, Saves, ScriptSave
from .working_folder import KEPT_IN, put_in_place


class Choice(NamedTuple):
    """The first pod to ask makes it for all."""

    job: str = ""
    save: ScriptSave = ScriptSave()  # with no files if the script starts afresh
    beside_code: tuple[ScriptSave, ...] = ()  # what each pod had saved there at that time
    rejected: int = 0  # when the checkpoint was written that the script has failed on
    in_the_way: tuple[ScriptSave, ...] = ()  # on the volume, and newer
    warnings: tuple[str, ...] = ()

    @property
    def needs_arranging(self) -> bool:
        return bool(self.in_the_way) or (self.save.place == ON_VOLUME and any(each.copy for each in self.save.files))


def find(root: Path, pattern: str) -> Matches:
    """What is ours in an experiment's directory is left out."""
    ours = (f"{GENERATIONS_DIR}/", f"{LOGS_DIR}/pod-", KEPT_IN)
    names: list[str] = []
    with contextlib.suppress(FileNotFoundError):  # the script has just removed a directory
        names += (path.relative_to(root).as_posix() for path in root.glob(pattern))
    found = {name: files_of(root, name) for name in names if not f"{name}/".startswith(ours)}
    return {name: files for name, files in found.items() if any(not each.link for each in files.values())}


def choose(saves: Saves, on_volume: Matches, kept: Matches, last: Choice, *, has_failed: bool) -> Choice:
    """`kept` are the matches in the working folder's results. `last` is this Job's, and `has_failed` its verdict.

    At most one checkpoint that looks whole is passed over: if the one before fails too, it was not at fault.
    """
    stored, warnings = saves.read(), list[str]()
    unfinished: list[ScriptSave] = []
    beside = _beside_code(stored, warnings) or _from_results(saves.experiment / KEPT_IN, kept)
    candidates = [*itertools.islice(_on_volume(saves.experiment, on_volume, stored, unfinished), 3)]
    candidates += [each for each in stored if each.place == ON_VOLUME and each.is_copied and not each.is_unfinished]
    candidates += [cut[0] for cut in beside]
    # Of two that are the same, the one that is in its place.
    distinct = {each.written_at: each for each in sorted(candidates, key=lambda each: not _is_displaced(saves, each))}
    ordered = sorted(distinct.values(), key=lambda each: -each.written_at)
    newest, rejected = ordered[0] if ordered else ScriptSave(), last.rejected
    if has_failed:
        rejected = 0 if rejected == newest.written_at else last.save.written_at
    is_only = newest.is_first or not any(each.written_at < newest.written_at for each in stored)
    if ordered and rejected == newest.written_at and (ordered[1:] or is_only):
        ordered = ordered[1:]
        warnings.append(f"the script has failed on {newest.match} before any progress, so that one is passed over")
    chosen = ordered[0] if ordered else ScriptSave()
    if names := [each.match for each in unfinished if each.written_at > chosen.written_at]:
        warnings.append(f"not resumed from, as it is unfinished: {', '.join(names[:3])}")
    in_the_way = [
        _as_save(match, files, is_unfinished=any(each.match == match for each in unfinished))
        for match, files in on_volume.items()
        if newest_time(files) > chosen.written_at and chosen.place == ON_VOLUME
    ]
    cut = next((cut for cut in beside if cut[0].written_at <= chosen.written_at), [])
    if not _is_displaced(saves, chosen) and chosen.place == ON_VOLUME:
        chosen = chosen._replace(files=tuple(each._replace(copy="") for each in chosen.files))
    return Choice(last.job, chosen, tuple(cut), rejected, tuple(in_the_way), tuple(warnings))


def arrange(saves: Saves, choice: Choice, advance: Callable[[], None]) -> None:
    """On the volume. A script may look for its checkpoint by itself, and will write the next one where the last was."""
    root, chosen = saves.experiment, choice.save.versions
    for save in choice.in_the_way:
        advance()
        files = [each for each in save.files if chosen.get(each.name) != each.version == version_of(root, each.name)]
        if files:
            saves.set_aside(save._replace(files=tuple(files)))
    for entry in choice.save.files if choice.save.place == ON_VOLUME else ():
        if (entry.copy or entry.version.link) and version_of(root, entry.name) != entry.version:
            put_in_place(root / entry.copy, root / entry.name, entry.version, advance, volume.copy_whole)


def _is_displaced(saves: Saves, save: ScriptSave) -> bool:
    return any(version_of(saves.experiment, each.name) != each.version for each in save.files)


def _as_save(match: str, files: Files, *, is_unfinished: bool = False) -> ScriptSave:
    entries = tuple(SavedFile(name, version) for name, version in sorted(files.items()))
    return ScriptSave(match, newest_time(files), entries, tuple(sorted(files)), is_unfinished=is_unfinished)


def _on_volume(
    root: Path, matches: Matches, stored: list[ScriptSave], unfinished: list[ScriptSave]
) -> Iterator[ScriptSave]:
    """Those that are not known to be unfinished, the newest first. The pod that watched them may have died."""
    order, own = in_order(matches), [each for each in stored if each.place == ON_VOLUME and not each.is_set_aside]
    doubted = {entry[:2] for each in own if each.is_unfinished for entry in each.files if entry.name in each.fresh}
    watched = [each for each in own if not each.is_unfinished]
    if last := watched[-1] if watched else _as_save(order[-2], matches[order[-2]]) if order[1:] else None:
        fresh = {name: each for name, each in triggers(matches).items() if each.written_at > last.written_at}
        if lacks_files(fresh, last, by_name=last.is_watched):
            doubted |= {item for item in fresh.items() if item[0] in matches[order[-1]]}
    for match in reversed(order):
        files = matches[match]
        if doubted.intersection(files.items()) or any(is_torn(root / name) for name in files):
            unfinished.append(_as_save(match, files))
        else:
            yield _as_save(match, files)


def _from_results(kept: Path, matches: Matches) -> list[list[ScriptSave]]:
    """After the run has finished, or under an earlier release, those are the only copies."""
    if not matches:
        return []
    files = {name: version for own in matches.values() for name, version in own.items()}
    entries = tuple(SavedFile(name, version, f"{kept.name}/{name}") for name, version in sorted(files.items()))
    newest = in_order(matches)[-1]
    return [[_as_save(newest, matches[newest])._replace(files=entries, place=0)]]


def _beside_code(stored: list[ScriptSave], warnings: list[str]) -> list[list[ScriptSave]]:
    """For each save of the first pod, the newest first, it and the same save of each other pod that makes any."""
    own = [each for each in stored if each.place != ON_VOLUME]
    cuts, first = [], min((each.place for each in own), default=0)
    anchors = [each for each in reversed(own) if each.place == first]
    for anchor in anchors:
        others: dict[int, list[ScriptSave]] = {}
        for each in (each for each in own if each.generation == anchor.generation and each.place != first):
            others.setdefault(each.place, []).append(each)
        partners = [_same_save(anchor, anchors, theirs) for theirs in others.values()]
        if all(partners):
            cuts.append([anchor, *filter(None, partners)])
    if anchors and not cuts:
        warnings.append("the pods have no save in common beside their code, so each gets its newest")
        cuts.append(list({each.place: each for each in sorted(own, key=lambda each: each.place)}.values()))
    return cuts


def _same_save(anchor: ScriptSave, anchors: list[ScriptSave], theirs: list[ScriptSave]) -> ScriptSave | None:
    def kinds(save: ScriptSave) -> set[str]:
        return set(map(without_numbers, save.fresh))

    def directories(save: ScriptSave) -> set[Path]:
        return {Path(name).parent for name in save.fresh}

    if kinds(anchor).isdisjoint(kinds(theirs[-1])):
        return theirs[-1]
    if any(directories(each) != directories(anchor) for each in anchors):
        return next((each for each in reversed(theirs) if directories(each) & directories(anchor)), None)
    # The parts of one save are written at about the same time. The gap may span saves that were too quick to see.
    times = (sorted({each.written_at for each in saves}) for saves in (anchors, theirs))
    gap = min((late - early for own in times for early, late in zip(own, own[1:])), default=math.inf)
    nearest = min(theirs, key=lambda each: abs(each.written_at - anchor.written_at))
    return nearest if abs(nearest.written_at - anchor.written_at) < gap / 5 else None
