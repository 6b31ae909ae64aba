"""Finds the checkpoint that a script with a resume flag of its own is to go on from.

Rank 0's pod keeps a record of the matches that it knows to be whole, as the pod that chooses next may be another.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torchgang_runtime import volume
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.events import LOGS_DIR
from torchgang_runtime.lease import GENERATIONS_DIR

from .whole_files import Version, Writes, files_below, is_whole_by_format, version_of
from .working_folder import KEPT_IN, WorkingFolder

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16


class Match(NamedTuple):
    name: str  # from the experiment's directory
    written_at: int
    size: int


class Verdicts(NamedTuple):
    whole: tuple[Match, ...] = ()
    torn: tuple[Match, ...] = ()
    is_open: bool = False  # its writer is running, or has died: a match that is not listed may be unfinished


class Choice(NamedTuple):
    name: str = ""
    passed_over: tuple[str, ...] = ()  # newer, and unfinished


class ScriptCheckpoints:
    def __init__(self, pattern: str, experiment: Path, folder: WorkingFolder | None) -> None:
        self._pattern, self._experiment, self._folder = pattern, experiment, folder
        self._record = experiment / GENERATIONS_DIR / "checkpoints"
        self._verdicts = Verdicts()
        self._newest: tuple[Match | None, int] = None, 0  # and its content
        self._beside_code: list[Match] = []

    def choose(self, generation: int) -> Choice | None:
        """The first pod to ask decides for all. None while that one is still writing its answer."""
        file = self._experiment / GENERATIONS_DIR / f"{generation}.resume"
        if file.name not in volume.names_in(file.parent):
            matches = self._matches()
            trusted = self._trusted(matches)
            # Better a script that fails on it aloud than one that overwrites it with step 0.
            usable = trusted or [each for each in matches if is_whole_by_format(self._experiment / each.name)]
            newer = tuple(each.name for each in matches if not usable or each.written_at > usable[-1].written_at)
            volume.create(file, encode(Choice(usable[-1].name if usable else "", newer[-3:])).encode())
        return decode(Choice, file.read_bytes())

    def begin_watching(self) -> None:
        matches = self._matches()
        trusted = self._trusted(matches)
        self._newest = (trusted[-1], self._content(trusted[-1])) if trusted else (None, 0)
        self._write(Verdicts(tuple(trusted), tuple(each for each in matches if each not in trusted), is_open=True))

    def is_new_beside_code(self) -> bool:
        before, self._beside_code = self._beside_code, _find(self._folder.code, self._pattern) if self._folder else []
        return self._beside_code != before

    def watch(self, writes: Writes, advance: Callable[[], None], *, has_ended: bool) -> bool:
        """Whether the script has saved a new checkpoint."""
        matches, known = self._matches(), self._verdicts
        whole: list[Match] = []
        for match in matches:
            is_new = match not in known.whole and match not in known.torn
            if match in known.whole or (is_new and self._is_whole(match, whole, writes)):
                whole.append(match)
        torn = tuple(each for each in matches if each not in whole and (has_ended or each in known.torn))
        if (verdicts := Verdicts(tuple(whole), torn, is_open=not has_ended)) != known:
            advance()
            self._write(verdicts)
        last, content = self._newest
        if not whole or whole[-1] == last:
            return False
        # A script that saves what it has just loaded, and then crashes, has got nowhere.
        self._newest = whole[-1], self._content(whole[-1])
        return self._newest[1] != content and whole[-1] not in known.whole

    def _is_whole(self, match: Match, earlier: list[Match], writes: Writes) -> bool:
        path = written = self._experiment / match.name
        if self._folder and path.is_relative_to(self._folder.kept):
            if not path.is_dir():
                return True  # only whole files are copied
            written = self._folder.code / path.relative_to(self._folder.kept)
        files = _files(written)
        sizes = [{name: version.size for name, version in each.items()} for each in (files, _files(path))]
        if sizes[0] != sizes[1] or not all(writes.is_whole(written / name, each) for name, each in files.items()):
            return False
        if not path.is_dir():
            return True
        like = _files(self._experiment / earlier[-1].name).keys() if earlier else set()
        if files.keys() < like:
            return False
        return files.keys() == like or writes.is_complete(match.written_at)

    def _trusted(self, matches: list[Match]) -> list[Match]:
        known = Verdicts()
        with contextlib.suppress(FileNotFoundError):
            known = decode(Verdicts, self._record.read_bytes()) or Verdicts(is_open=True)

        def is_trusted(match: Match) -> bool:
            path = self._experiment / match.name
            if match in known.whole or match in known.torn:
                return match in known.whole
            if path.is_dir():
                verdicts = (is_whole_by_format(path / name) for name in _files(path))
                return not known.is_open and False not in verdicts
            verdict = is_whole_by_format(path)
            return (not known.is_open or match.name.startswith(f"{KEPT_IN}/")) if verdict is None else verdict

        return list(filter(is_trusted, matches))

    def _matches(self) -> list[Match]:
        """The newest last."""
        ours = (f"{GENERATIONS_DIR}/", f"{LOGS_DIR}/pod-")
        patterns = (self._pattern, f"{KEPT_IN}/{self._pattern}")
        found = {each for pattern in patterns for each in _find(self._experiment, pattern)}
        return sorted((each for each in found if not each.name.startswith(ours)), key=lambda each: (each[1], each[0]))

    def _content(self, match: Match) -> int:
        checksum = match.size
        for name, version in sorted(_files(path := self._experiment / match.name).items()):
            with contextlib.suppress(FileNotFoundError), (path / name).open("rb") as file:
                for offset in range(0, version.size, max(version.size // _SAMPLES, _SAMPLE_BYTES)):
                    file.seek(offset)
                    checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum & 0xFFFFFFFF)
        return checksum

    def _write(self, verdicts: Verdicts) -> None:
        self._record.parent.mkdir(parents=True, exist_ok=True)
        volume.replace_file(self._record, encode(verdicts).encode())
        self._verdicts = verdicts


def _find(root: Path, pattern: str) -> list[Match]:
    found = []
    for path in root.glob(pattern):
        if (versions := _files(path).values()) and not path.name.endswith(".partial"):
            written_at, size = max(versions).written_at, sum(each.size for each in versions)
            found.append(Match(path.relative_to(root).as_posix(), written_at, size))
    return sorted(found)


def _files(path: Path) -> dict[Path, Version]:
    """Of a directory, or the file itself."""
    if path.is_dir():
        return files_below(path)
    return {Path(): version} if (version := version_of(path)) else {}
