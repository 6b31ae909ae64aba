"""Keeps a pod's results on the volume: before its workers start, while they run, and when they have ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from torchgang_gang.settings import Settings
from torchgang_runtime import contract, volume
from torchgang_runtime.log import Log

from .resume import ScriptCheckpoints
from .whole_files import Writes
from .working_folder import KEPT_IN, WorkingFolder

WATCH_SECONDS = 1.0
# Between two copies of what is written beside the code. Within these bounds, copying takes a tenth of the time.
LEAST_SECONDS, MOST_SECONDS = 10.0, 180.0
CHOICE_SECONDS = 30.0


class _Dropped(Exception):
    pass


@dataclass
class PodGeneration:
    """What the threads share about this pod's part in one generation."""

    generation: int = 0
    has_rank_0: bool = False
    writes: Writes | None = None  # once it is prepared, if its files are watched
    stopped: threading.Event = field(default_factory=threading.Event)  # the workers are stopped, or have ended
    dropped: threading.Event = field(default_factory=threading.Event)  # nothing more may be written


class Results:
    """Only the files of rank 0's pod are kept: each of a hundred pods may have downloaded the same data set."""

    def __init__(self, settings: Settings, env: dict[str, str], log: Log) -> None:
        self._settings, self._experiment, self._log = settings, Path(env[contract.OUTPUT_DIR]), log
        # Any other code directory is read-only, or the user's own volume.
        self._folder = WorkingFolder(Path(env[contract.CODE_DIR]), self._experiment) if settings.has_own_code else None
        self._checkpoints = settings.resume and ScriptCheckpoints(
            settings.resume.checkpoint, self._experiment, self._folder
        )
        self._lock = threading.Lock()
        self._had_rank_0 = False
        self._save_at = 0.0
        self._warnings: set[str] = set()

    def prepare(self, current: PodGeneration) -> str:
        """The checkpoint to resume from, if there is one."""
        checkpoint = ""

        def attempt(advance: Callable[[], None]) -> None:
            nonlocal checkpoint
            if self._folder:
                self._folder.restore(advance, had_rank_0=self._had_rank_0)
            if self._checkpoints:
                with volume.writing_to(self._experiment):
                    checkpoint = self._choose(self._checkpoints, current)
                    if current.has_rank_0:
                        advance()
                        self._checkpoints.begin_watching()
            self._had_rank_0, self._save_at = current.has_rank_0, time.monotonic() + LEAST_SECONDS
            current.writes = Writes() if current.has_rank_0 else None

        if self._settings.watches_files:
            self._persist(attempt, current.stopped, lambda: None)
        return checkpoint

    def tend(self, current: PodGeneration, on_checkpoint: Callable[[], None]) -> float | None:
        """While the workers run. Returns how soon to call it again."""
        if current.writes is None or current.stopped.is_set():
            return None
        began, advance = time.monotonic(), _checked(current.stopped, lambda: None)
        try:
            with self._lock:
                is_urgent = self._checkpoints and self._checkpoints.is_new_beside_code()
                if self._folder and (is_urgent or began >= self._save_at):
                    is_behind = self._folder.save(current.writes.is_whole, advance)
                    pause = max(10 * (time.monotonic() - began), 0 if is_behind else LEAST_SECONDS)
                    self._save_at = time.monotonic() + min(pause, MOST_SECONDS)
                began = time.monotonic()
                self._watch(current, advance, on_checkpoint, has_ended=False)
        except _Dropped:
            return None
        except (OSError, contract.SettingsError) as error:
            self._warn(f"the script's files are not being kept: {error}")
            return LEAST_SECONDS
        return max(WATCH_SECONDS, min(20 * (time.monotonic() - began), MOST_SECONDS))

    def keep(
        self,
        current: PodGeneration,
        on_block: Callable[[], None],
        on_checkpoint: Callable[[], None],
        *,
        has_succeeded: bool,
    ) -> str:
        """Why they are not whole, or nothing. It tries until it knows, or until it is dropped."""

        def attempt(advance: Callable[[], None]) -> None:
            if self._folder and current.writes:
                left_out = self._folder.save((lambda *_: True) if has_succeeded else current.writes.is_whole, advance)
                if left_out and has_succeeded:
                    raise contract.SettingsError(f"{_listed(left_out)} changed after the workers had ended.")
                if left_out:
                    self._log.say(f"warning: not kept, as the script may not have finished them: {_listed(left_out)}")
            elif self._folder and has_succeeded and (lost := list(self._folder.unsaved())):
                self._warn(
                    f"files were written beside the code ({_listed(lost)}), and are lost with this pod: only rank 0's "
                    f"are kept in {KEPT_IN}/. Write to ${contract.OUTPUT_DIR}."
                )
            self._watch(current, advance, on_checkpoint, has_ended=True)
            if has_succeeded:
                self._flush()

        try:
            return "" if self._persist(attempt, current.dropped, on_block) else "the copy was cut short"
        except contract.SettingsError as error:
            if not has_succeeded:
                self._warn(f"the script's files are not being kept: {error}")
            return str(error)

    def _choose(self, checkpoints: ScriptCheckpoints, current: PodGeneration) -> str:
        give_up_at = time.monotonic() + CHOICE_SECONDS
        while (choice := checkpoints.choose(current.generation)) is None:
            if current.stopped.wait(0.02):
                raise _Dropped
            if time.monotonic() > give_up_at:
                raise contract.SettingsError(f"the record of generation {current.generation}'s checkpoint stays empty.")
        if current.has_rank_0:
            assert self._settings.resume
            if choice.passed_over:
                self._log.say(f"warning: not resumed from, as it may be unfinished: {', '.join(choice.passed_over)}")
            if choice.name:
                self._log.say(f"resuming from {choice.name}")
            elif current.generation > 1:
                pattern = self._settings.resume.checkpoint
                self._log.say(f"warning: no whole checkpoint matches {pattern}, so the script starts afresh")
        return str(self._experiment / choice.name) if choice.name else ""

    def _watch(
        self, current: PodGeneration, advance: Callable[[], None], on_checkpoint: Callable[[], None], *, has_ended: bool
    ) -> None:
        with volume.writing_to(self._experiment):
            checkpoints, writes = self._checkpoints, current.writes
            if checkpoints and writes and checkpoints.watch(writes, advance, has_ended=has_ended):
                on_checkpoint()

    def _flush(self) -> None:
        """A disk holds writes back on the one node that has it. A network volume has taken them as each file closed."""
        with volume.writing_to(self._experiment):
            self._experiment.mkdir(parents=True, exist_ok=True)
        try:
            volume.flush(self._experiment)
        except OSError as error:
            # The kernel reports a lost write only once, so a second try would succeed.
            raise contract.SettingsError(f"the output volume has lost a write: {error.strerror}.") from None

    def _persist(
        self, attempt: Callable[[Callable[[], None]], None], until: threading.Event, on_block: Callable[[], None]
    ) -> bool:
        """A network volume has bad moments."""
        while not until.is_set():
            try:
                with self._lock:
                    attempt(_checked(until, on_block))
            except _Dropped:
                break
            except OSError as error:
                self._warn(f"the output volume fails, and is tried again: {error}")
                # Or a copy that always fails at its end would seem to advance for ever.
                on_block = lambda: None  # noqa: E731
                until.wait(1)
            else:
                return True
        return False

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._log.say(f"warning: {message}")


def _checked(until: threading.Event, on_block: Callable[[], None]) -> Callable[[], None]:
    def advance() -> None:
        if until.is_set():
            raise _Dropped
        on_block()

    return advance


def _listed(names: list[Path]) -> str:
    return ", ".join(map(str, sorted(names)[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")
