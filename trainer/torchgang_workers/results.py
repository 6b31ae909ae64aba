"""Keeps a pod's results on the volume: before its workers start, while they run, and when they have ended."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from torchgang_gang.protocol import Assignment
from torchgang_gang.settings import Settings
from torchgang_runtime import contract, volume
from torchgang_runtime.codec import decode, encode
from torchgang_runtime.lease import GENERATIONS_DIR, Kind
from torchgang_runtime.log import Log

from . import processes, resume
from .files import files_below, holds_weights, listed, version_of
from .resume import Choice
from .saves import Saves
from .script_files import MOST_SECONDS, ScriptFiles, matches_in
from .working_folder import WorkingFolder, gather, kept_in, put_in_place

WATCH_SECONDS = 0.25
REST_SECONDS = 20.0  # for which the next generation waits for files that are no models
STRAYS = "elsewhere"


class _Dropped(Exception):
    pass


@dataclass
class PodGeneration:
    """What the threads share about this pod's part in one generation."""

    generation: int = 0
    assignment: Assignment = Assignment()
    files: ScriptFiles | None = None  # once it is prepared
    fence_at: float = math.inf
    open_files: Collection[str] = ()  # at the last look
    stopped: threading.Event = field(default_factory=threading.Event)  # the workers are stopped, or have ended
    may_signal: threading.Event = field(default_factory=threading.Event)  # no save is in progress
    dropped: threading.Event = field(default_factory=threading.Event)  # nothing more may be written

    @property
    def place(self) -> int:
        """Rank 0's pod is 0. Under MPI that need not be the first."""
        return 0 if self.assignment.has_rank_0 else self.assignment.node_rank or self.assignment.nodes

    def checked(self, until: threading.Event, on_block: Callable[[], None] = lambda: None) -> Callable[[], None]:
        def advance() -> None:
            # By the clock too: when a frozen pod wakes up, this thread may run before the one that would tell it.
            if until.is_set() or time.monotonic() > self.fence_at:
                raise _Dropped
            on_block()

        return advance


class Results:
    def __init__(self, settings: Settings, env: dict[str, str], unpack: Callable[[], None], log: Log) -> None:
        self._settings, self._env, self._log = settings, env, log
        self._experiment, self._started_at = Path(env[contract.OUTPUT_DIR]), time.time_ns()
        # Any other code directory is read-only, or the user's own volume.
        code = Path(env[contract.CODE_DIR]) if settings.has_own_code else None
        self._folder = WorkingFolder(code, self._experiment, unpack) if code else None
        self._saves = Saves(self._experiment)
        self._lock = threading.Lock()
        self._warnings: set[str] = set()

    def prepare(self, current: PodGeneration, on_block: Callable[[], None]) -> str:
        """The checkpoint to resume from, if there is one."""
        checkpoint = ""

        def attempt(advance: Callable[[], None]) -> None:
            nonlocal checkpoint
            files = ScriptFiles(self._settings.resume, self._saves, self._folder, self._say_once)
            with volume.writing_to(self._experiment):
                choice = self._choose(current, advance) if self._settings.watches_files else Choice()
                checkpoint = files.begin(choice, current.generation, current.place, current.assignment.nodes, advance)
            current.files = files

        self._warnings.clear()
        self._persist(attempt, current, current.stopped, on_block)
        return checkpoint

    def tend(self, current: PodGeneration, on_checkpoint: Callable[[], None]) -> float | None:
        """While the workers run. Returns how soon to call it again."""
        if current.files is None or current.stopped.is_set() or not self._settings.watches_files:
            return None
        began, advance = time.thread_time(), current.checked(current.stopped)
        try:
            with self._lock, volume.writing_to(self._experiment):
                current.open_files = processes.OpenFiles()
                current.files.watch(current.open_files, advance, on_checkpoint)
                current.files.mirror_if_due(advance, on_checkpoint)
        except _Dropped:
            return WATCH_SECONDS
        except (OSError, contract.SettingsError) as error:
            self._say_once(f"warning: the script's files are not being kept: {error}")
            return 10.0
        # Looking takes at most a fiftieth of a core.
        return max(WATCH_SECONDS, min(50 * (time.thread_time() - began), MOST_SECONDS / 6))

    def await_save(self, current: PodGeneration, until: float) -> None:
        """SIGTERM in the middle of a save would cost that checkpoint, and perhaps the one that it writes over."""
        with contextlib.suppress(OSError):
            while current.files and time.monotonic() < until and not current.dropped.is_set():
                current.open_files = set(processes.OpenFiles())
                if not current.files.is_saving(current.open_files):
                    break
                self._say_once("letting the script finish its save before it is told to stop")
                time.sleep(0.02)
        current.may_signal.set()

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
            if (files := current.files) and self._settings.watches_files:
                with volume.writing_to(self._experiment):
                    if not has_succeeded:
                        files.watch(None, advance, on_checkpoint)
                    left_out = (
                        files.mirror(None, advance)
                        if has_succeeded
                        else files.mirror(current.open_files, advance, REST_SECONDS)
                    )
                if left_out and has_succeeded:
                    raise contract.SettingsError(f"{listed(left_out)} changed after the workers had ended.")
                if left_out:
                    self._log.say(f"warning: not kept, as they are unfinished or there was no time: {listed(left_out)}")
            if has_succeeded:
                self._keep_strays(current.place, advance)
                self._flush()

        try:
            is_whole = self._persist(attempt, current, current.dropped, on_block)
        except contract.SettingsError as error:
            if not has_succeeded:
                self._say_once(f"warning: the script's files are not being kept: {error}")
            return str(error)
        if not is_whole and not has_succeeded:
            self._log.say("warning: there was no time to copy all that the script wrote. Its checkpoints went first.")
        return "" if is_whole else "the copy was cut short"

    def conclude(self) -> None:
        """For the leader, when every pod has succeeded."""
        if self._settings.watches_files:
            gather(self._experiment)
            self._saves.clear()

    def _choose(self, current: PodGeneration, advance: Callable[[], None]) -> Choice:
        experiment, rule, saves = self._experiment, self._settings.resume, self._saves
        records, kept = experiment / GENERATIONS_DIR, kept_in(experiment, 0)
        if not (rule or kept.exists() or volume.names_in(saves.directory)):
            return Choice()
        file, names = records / Kind.RESUME.file(current.generation), volume.names_in(records)
        if file.name not in names:
            earlier = Kind.RESUME.newest(names)
            last = decode(Choice, (records / Kind.RESUME.file(earlier)).read_bytes()) if earlier else None
            last = last if last and last.job == self._settings.job else Choice(self._settings.job)
            shipped = self._folder.shipped if self._folder else ()
            results = matches_in(kept, rule, lambda: files_below(kept), shipped) if self._folder else {}
            on_volume = resume.find(experiment, rule.checkpoint) if rule else {}
            has_failed = current.assignment.has_failed_at_start and earlier == current.generation - 1
            advance()
            volume.create(file, encode(resume.choose(saves, on_volume, results, last, has_failed=has_failed)).encode())
        while (choice := decode(Choice, file.read_bytes())) is None:
            current.checked(current.stopped)()
            time.sleep(0.02)
        if not current.place:
            resume.arrange(saves, choice, advance)
            self._explain(choice, current.generation)
        arranged = file.with_suffix(".arranged")
        if choice.needs_arranging and not current.place:
            volume.create(arranged, b"\n", has_rivals=False)
        while choice.needs_arranging and arranged.name not in volume.names_in(records):
            advance()  # rank 0's pod has a deadline of its own
            time.sleep(0.05)
        return choice

    def _explain(self, choice: Choice, generation: int) -> None:
        for warning in choice.warnings:
            self._say_once(f"warning: {warning}")
        if choice.in_the_way:
            moved = listed(each.match for each in choice.in_the_way)
            self._say_once(f"{moved}: moved out of the script's way, to {self._saves.directory}")
        if choice.save.files:
            self._say_once(f"resuming from {choice.save.match}")
        elif generation > 1 and (rule := self._settings.resume):
            self._say_once(f"warning: no whole checkpoint matches {rule.checkpoint}, so the script starts afresh")

    def _keep_strays(self, place: int, advance: Callable[[], None]) -> None:
        """Models that were written where nothing outlives the pod: the home directory, /tmp, or above the code."""
        env, scratch = self._env, Path(tempfile.gettempdir())
        roots = {"home": Path(env.get("HOME", scratch)), "tmp": scratch}
        if self._folder:
            roots["above-code"] = self._folder.code.parent
        elif Path.cwd() == Path(env.get(contract.CODE_DIR, "/")):
            roots["code"] = Path.cwd()
        kept = [
            self._settings.output_root,
            Path(env.get(contract.DATA_DIR, "/")),
            *([self._folder.code] if self._folder else []),
        ]
        seen, own_disks = {each.resolve() for each in kept}, {each.stat().st_dev for each in (scratch, Path("/"))}
        for label, root in roots.items():
            for directory, below, names in os.walk(root.resolve()):
                if Path(directory) in seen or Path(directory).stat().st_dev not in own_disks or directory == "/":
                    below.clear()
                    continue
                seen.add(Path(directory))
                below[:] = [name for name in below if not name.startswith((".", "torchinductor"))]
                for path in (Path(directory, name) for name in names if holds_weights(name)):
                    version = version_of(path.parent, path.name)
                    if version and not version.link and version.written_at >= self._started_at:
                        name = Path(f"{STRAYS}-{place}" if place else STRAYS, label, path.relative_to(root.resolve()))
                        put_in_place(path, self._experiment / name, version, advance, volume.copy_whole)
                        self._say_once(
                            f"warning: {path.parent} goes with this pod, so the model there is copied to "
                            f"{name.parent}/ of the results. Write to ${contract.OUTPUT_DIR}."
                        )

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
        self,
        attempt: Callable[[Callable[[], None]], None],
        current: PodGeneration,
        until: threading.Event,
        on_block: Callable[[], None],
    ) -> bool:
        """A network volume has bad moments. The agent gives up once nothing has advanced for too long."""
        while not until.is_set():
            try:
                with self._lock:
                    attempt(current.checked(until, on_block))
            except _Dropped:
                until.wait(0.05)  # the leader may have answered just in time
            except OSError as error:
                self._say_once(f"warning: the output volume fails, and is tried again: {error}")
                # Or a copy that always fails at its end would seem to advance for ever.
                on_block = lambda: None  # noqa: E731
                until.wait(1)
            else:
                return True
        return False

    def _say_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self._log.say(message)
