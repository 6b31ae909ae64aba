"""Sees a script's checkpoints change, and tells when a save is over."""

from __future__ import annotations

import contextlib
import re
import time
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from .files import Files, is_named_as_log, is_torn, without_numbers
from .saves import SavedFile, ScriptSave

# A doubt about a save ends once its files have not changed for so long.
PATIENCE_SECONDS = 30.0
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16

Matches = dict[str, Files]


class Look(NamedTuple):
    matches: Matches
    fresh: Files  # since the last save
    is_saving: bool


class SaveWatcher:
    def __init__(self, root: Path, find: Callable[[], Matches], last: ScriptSave, generation: int) -> None:
        """`last` is the save that the script goes on from."""
        self.root, self.last, self._find, self._generation = root, last, find, generation
        self._before = triggers(find())
        self._content = self._fingerprint({name: self._before[name] for name in last.fresh if name in self._before})
        self._seen: tuple[Files, float] = {}, 0.0
        self._open: Files = {}
        self._short: Files = {}

    def look(self, open_files: Collection[str] | None) -> Look:
        """With no `open_files` the workers are gone, and a file that was left open and unchanged was cut short."""
        matches, now = self._find(), time.monotonic()
        fresh = {name: version for name, version in triggers(matches).items() if self._before.get(name) != version}
        if fresh != self._seen[0]:
            self._seen = fresh, now
        if open_files is not None:
            self._open = {name: each for name, each in fresh.items() if str((self.root / name).resolve()) in open_files}
        # What has been outlived by other files is not a part of this save.
        since = newest_time(fresh) - int(PATIENCE_SECONDS * 1e9)
        if any(is_torn(self.root / name) for name, each in fresh.items() if each.written_at > since):
            return Look(matches, fresh, is_saving=True)
        is_open = any(fresh.get(name) == each and each.written_at > since for name, each in self._open.items())
        # If it is written once more and still has no more files, that is how the script saves now.
        is_usual = any(each.size and fresh.get(name, each) != each for name, each in self._short.items())
        is_short = lacks_files(fresh, self.last, by_name=self.last.is_watched) and not is_usual
        self._short = fresh if is_short and not is_open else {}
        return Look(matches, fresh, (is_open or is_short) and now - self._seen[1] < PATIENCE_SECONDS)

    def describe(self, look: Look, *, whole_set: bool) -> ScriptSave:
        match = newest_match(look.matches)
        files = {name: each for own in look.matches.values() for name, each in own.items()}
        fresh = {*look.fresh}
        # A save whose files come with pauses between them is seen in parts.
        if self.last.is_watched and self._continues(look.fresh):
            fresh |= files.keys() & self.last.fresh
        names = files if whole_set else {*fresh, *look.matches[match]}
        return ScriptSave(
            match,
            newest_time(look.fresh),
            tuple(SavedFile(name, files[name]) for name in sorted(names)),
            tuple(sorted(fresh)),
            generation=self._generation,
            is_first=not self.last.files
            or (self.last.is_first and fresh >= {*self.last.fresh} and fresh > {*look.fresh}),
            is_watched=True,
            is_unfinished=look.is_saving,
        )

    def accept(self, look: Look, save: ScriptSave) -> bool:
        """Whether it is progress. A script that saves what it has just loaded, and then crashes, has got nowhere."""
        before, self._content = self._content, self._fingerprint(look.fresh)
        self.last, self._before, self._short = save, triggers(look.matches), {}
        return self._content != before

    def _continues(self, fresh: Files) -> bool:
        earlier = set(self.last.fresh)
        in_one_directory = {Path(name).parent for name in fresh} <= {Path(name).parent for name in earlier}
        numbered = in_one_directory and all(re.search(r"\d", str(Path(name).parent)) for name in fresh)
        are_new_kinds = set(map(without_numbers, fresh)).isdisjoint(map(without_numbers, earlier))
        return earlier.isdisjoint(fresh) and (numbered or are_new_kinds)

    def _fingerprint(self, files: Files) -> int:
        checksum = 0
        for name, version in sorted(files.items()):
            with contextlib.suppress(FileNotFoundError, IsADirectoryError), (self.root / name).open("rb") as file:
                for offset in range(0, version.size, max(version.size // _SAMPLES, _SAMPLE_BYTES)):
                    file.seek(offset)
                    checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
        return checksum


def triggers(matches: Matches) -> Files:
    """The files whose change is a save. A log in a directory of checkpoints is none."""
    return {
        name: version
        for match, files in matches.items()
        for name, version in files.items()
        if name == match or not is_named_as_log(name)
    }


def lacks_files(fresh: Files, last: ScriptSave, *, by_name: bool) -> bool:
    """Whether a save has written only a part of what the `last` one did. On another number of ranks, names differ."""

    def kinds(files: Files) -> set[str]:
        # Of several numbered directories, only the newest can be unfinished.
        newest = {
            without_numbers(str(Path(name).parent)): Path(name).parent for name in sorted(files, key=files.__getitem__)
        }
        counted = (Path(name) for name, each in files.items() if each.size and Path(name).parent in newest.values())
        return {
            f"{without_numbers(str(path.parent))}/{path.name}"
            if by_name and re.search(r"\d", str(path.parent))
            else without_numbers(str(path))
            for path in counted
        }

    usual = {name: each for name, each in last.versions.items() if name in last.fresh}
    return bool(fresh) and (kinds(fresh) < kinds(usual) or (by_name and fresh.keys() < usual.keys()))


def newest_time(files: Files) -> int:
    return max((each.written_at for each in files.values()), default=0)


def in_order(matches: Matches) -> list[str]:
    """The oldest first. Where a volume's times are coarse, the numbers in the names decide."""
    return sorted(
        matches, key=lambda name: (newest_time(matches[name]), list(map(int, re.findall(r"\d+", name))), name)
    )


def newest_match(matches: Matches) -> str:
    return in_order(matches)[-1]
