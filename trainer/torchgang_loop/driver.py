"""Takes a script's steps: seeds each, votes after it, saves and stops. `Loop` and the adapters drive it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.first_weights import find_source, load_weights
from torchgang_checkpoint.state import STATE_FILE, State
from torchgang_checkpoint.store import CheckpointStore
from torchgang_runtime import contract
from torchgang_runtime.progress import ProgressFile

from .batches import Position
from .calls import Source
from .exact import derive_seed, seed_generators, settle_buckets, use_exact_kernels, wrappers_of
from .iterator import Break, is_enumerated
from .loaders import is_a_loader_read_directly
from .profiling import profiling
from .replay import Replay
from .reports import Reports
from .vote import Vote

# How long a wait for a save in the background goes without looking for a stop.
POLL_SECONDS = 0.05


class Driver:
    """Its arguments are `Loop`'s."""

    def __init__(
        self, state: Mapping[str, Any], folder: Path | str | None, seed: int, exact: bool, bookkeeping: Collection[str]
    ) -> None:
        self.folder = Path(folder or os.environ.get(contract.OUTPUT_DIR) or "output")
        self.seed, self.control, self.position = seed, ControlGroup(), Position()
        checkpoints = CheckpointStore(self.folder / "checkpoints", self.control)
        self._vote = Vote(self.control, checkpoints)
        self.state = State(state, self.position, bookkeeping, checkpoints, self.control)
        if exact:
            use_exact_kernels()
            for wrapper in wrappers_of(state.values()):
                self.state.gradients.bucket_views |= settle_buckets(wrapper)
        checkpoint = self.state.restore()
        if not checkpoint and (source := find_source(checkpoints.directory, "checkpoints", self.control)):
            load_weights(self.state.models, source, source.path / STATE_FILE, self.control)
        self.replay = Replay(checkpoint, self.state, self.folder, self.control)
        self.is_in_call = False
        self.step = self._resumed = self._last_copied = checkpoint.step if checkpoint else 0
        self._progress = ProgressFile(self.step, 0)
        self.reports = Reports(self.folder, self.step)
        if self.step:
            self.control.say(f"resumed from step {self.step}")

    def stop_if_asked(self) -> None:
        self._note_progress()
        if self._vote.stop_now():
            self._save_and_exit()

    def run(
        self, source: Source, save_every: int | None = None, after_break: bool = False
    ) -> Generator[Any, None, bool]:
        """One call of `steps` or `batches`. Returns whether it was left by a break."""
        self.is_in_call = True
        try:
            if self.replay.enter(source):
                with self._vote.listening():
                    try:
                        yield from self._train(source, save_every, after_break)
                    except Break:
                        self.replay.calls.note_break()
                        self._last_copied = -1  # the step has begun, so a checkpoint of its start will not do
                    self.replay.calls.has_steps_left = False
                    self._save_at_the_end()
        except GeneratorExit:
            self._note_end(has_left=True)
            raise
        self._note_end()
        self.replay.leave()
        # The code after a call then draws the same numbers, whether the call has trained or was passed over.
        self.seed_generators("after", source.goal, self.replay.calls.ended_in_break and self.replay.calls.number)
        return self.replay.calls.ended_in_break

    def _train(self, source: Source, save_every: int | None, after_break: bool) -> Iterator[Any]:
        with profiling(self.folder / "profile", self.control.rank, self.step) as end_of_step:
            if after_break:
                self._end_step(source, save_every)
            self._note_total(source)
            if self.replay.calls.number == self.replay.calls.unfinished_at_resume and is_enumerated():
                self.control.say(
                    "warning: enumerate counts from 0 again after a resume. If its count decides anything, such as "
                    "when the optimizer steps, the resume is not exact: use loop.step instead."
                )
            self.stop_if_asked()
            with contextlib.closing(source.items()) as items:
                for item in items:
                    if not self._progress.total:  # a loader's length is known only once it is being read
                        self._note_total(source)
                        self._note_progress()
                    self.seed_generators("step", self.step)
                    yield item
                    end_of_step()
                    self._end_step(source, save_every)

    def _end_step(self, source: Source, save_every: int | None) -> None:
        self.step += 1
        source.advance()
        self._note_total(source)
        self._note_progress()
        decision = self._vote.after_step(is_saving=self.state.writer.is_busy())
        if decision.stop:
            self._save_and_exit()
        if decision.save or (save_every and self.step % save_every == 0):
            if self._wait_for_save_or_stop():
                self._save_and_exit()
            self._save(in_background=True)
        is_time_to_look = self.step == self._resumed + 2 and isinstance(source, Steps) and self.control.rank == 0
        if is_time_to_look and is_a_loader_read_directly(self._seed_for("step", self._resumed)):
            self.control.say(
                "warning: a DataLoader is read beside loop.steps, so a resume will not be exact if it feeds the "
                "training. Write `for batch in loop.batches(loader, epochs=N)`."
            )

    def _seed_for(self, kind: str, *place: int) -> int:
        return derive_seed(kind, self.seed, *place, self.control.rank)

    def seed_generators(self, kind: str, *place: int) -> None:
        seed_generators(self._seed_for(kind, *place))

    def _note_end(self, *, has_left: bool = False) -> None:
        """From here on the launcher takes printing for progress too."""
        self.is_in_call = False
        self._progress.total = self._progress.total if has_left else self.step
        self._progress.write(self.step, self.state.writer.saved_step, has_left=has_left)

    def _note_total(self, source: Source) -> None:
        left = source.steps_left()
        self._progress.total = 0 if left is None else self.step + left
        self.replay.calls.has_steps_left = left != 0

    def _note_progress(self) -> None:
        self.state.writer.is_busy()  # raises the error of a failed save
        self._progress.write(self.step, self.state.writer.saved_step)

    def _wait_for_save_or_stop(self) -> bool:
        """Until no rank is saving in the background, or, with the answer True, until one is told to stop."""
        while True:
            stop, is_busy = self._vote.poll(is_busy=self.state.writer.is_busy(wait=POLL_SECONDS))
            if stop or not is_busy:
                return stop

    def _save(self, *, in_background: bool) -> None:
        self._vote.restart_timer()
        self.reports.upload()
        self.state.save(self.step, self.replay.calls.state(), in_background=in_background)
        self._last_copied = self.step

    def _save_durably(self) -> None:
        if self.step != self._last_copied:
            self._save(in_background=False)
        while self.state.writer.is_busy(wait=POLL_SECONDS):
            pass
        # torchrun gives a worker only 30 s once its sibling has exited, so nobody leaves before the save is done.
        self.control.barrier()
        self._note_progress()

    def _save_at_the_end(self) -> None:
        self._wait_for_save_or_stop()
        self._save_durably()
        self.stop_if_asked()

    def _save_and_exit(self) -> NoReturn:
        self._save_durably()
        self.control.exit_stopped(
            f"told to stop: step {self.step} is saved" if self.step else "told to stop before the first step"
        )


class Steps:
    def __init__(self, driver: Driver, total: int) -> None:
        self._driver, self.goal = driver, total

    def distance(self) -> int:
        return self.goal - self._driver.step

    def steps_left(self) -> int:
        return max(0, self.distance())

    def items(self) -> Generator[int, None, None]:
        while self._driver.step < self.goal:
            yield self._driver.step

    def advance(self) -> None:
        pass
