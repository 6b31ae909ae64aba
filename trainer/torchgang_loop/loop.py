"""The loop that stops, saves and resumes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import torch

from torchgang_runtime import contract
from torchgang_runtime.progress import ProgressFile

from .batches import Batches, Position
from .calls import Calls, Source
from .checkpoints import CheckpointStore
from .control_group import ControlGroup
from .exact import derive_seed, seed_generators, settle_buckets, use_exact_kernels, wrappers_of
from .first_weights import find_source, load_weights
from .folder_use import FolderUse
from .iterator import Break, BreakableIterator, is_enumerated
from .loaders import is_a_loader_read_directly
from .order import Order
from .profiling import profiling
from .reports import Reports
from .state import STATE_FILE, State
from .vote import Vote

T = TypeVar("T")

# How long a wait for a save in the background goes without looking for a stop.
POLL_SECONDS = 0.05


class Loop:
    """Restores `state` from the newest checkpoint, and yields the steps or the batches that are left.

    Create it on every rank, after the process group, the DDP or FSDP wrapper and the optimizer. `state` names all that
    changes: objects with state_dict and load_state_dict, dicts, lists, tensors and random generators. `bookkeeping`
    names those of them that do not affect training, such as timings: every rank gets rank 0's copy.
    `folder` is by default the experiment's, or ./output.
    With `exact`, a resumed run ends with the bits of an undisturbed one; without, it takes the fastest kernels.
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        *,
        folder: Path | str | None = None,
        seed: int = 0,
        exact: bool = True,
        bookkeeping: Collection[str] = (),
    ) -> None:
        self.folder = Path(folder or os.environ.get(contract.OUTPUT_DIR) or "output")
        self._seed = seed
        self._control = ControlGroup()
        checkpoints = CheckpointStore(self.folder / "checkpoints", self._control)
        self._vote = Vote(self._control, checkpoints)
        self._position = Position()
        self._state = State(state, self._position, bookkeeping, checkpoints, self._control)
        self._folder_use = FolderUse(self.folder, self._state.models.values())
        if exact:
            use_exact_kernels()
            for wrapper in wrappers_of(state.values()):
                self._state.gradients.bucket_views |= settle_buckets(wrapper)
        # Kept until the script has reached the call in which it was saved.
        self._checkpoint = self._state.restore()
        if not self._checkpoint and (source := find_source(checkpoints.directory, "checkpoints", self._control)):
            load_weights(self._state.models, source, source.path / STATE_FILE, self._control)
        self._code_has_run_again = self._is_in_call = False
        self._calls = Calls(self._checkpoint.about.get("calls", {}) if self._checkpoint else {})
        self.step = self._resumed = self._last_copied = self._checkpoint.step if self._checkpoint else 0
        self._progress = ProgressFile(self.step, 0)
        self._reports = Reports(self.folder, self.step)
        if self.step:
            self._control.say(f"resumed from step {self.step}")

    @property
    def epoch(self) -> int:
        """The epoch that `batches` is in, from 0. After a call, the epochs that are done."""
        return self._position.epoch if self._is_in_call else self._calls.last_epoch_goal

    def order(self, size: int, batch_size: int, *, device: torch.device | str = "cpu") -> Order:
        """This rank's share of each global batch of a data set with `size` samples."""
        return Order(
            size, batch_size, seed=self._seed, rank=self._control.rank, ranks=self._control.size, device=device
        )

    def steps(self, total: int, *, save_every: int | None = None) -> Iterator[int]:
        """Yield each step up to `total`. Saves on a timer, every `save_every` steps, at the end and on SIGTERM."""
        return BreakableIterator(functools.partial(self._run, _Steps(self, total), save_every))

    def batches(self, loader: Iterable[T], *, epochs: int = 1, save_every: int | None = None) -> Iterator[T]:
        """Yield the batches of one more epoch, or up to the end of `epochs` in all. Each is a step, as in `steps`."""
        done = self._calls.last_epoch_goal
        if not isinstance(epochs, int) or (epochs != 1 and epochs <= done):
            raise contract.SettingsError(
                f"epochs is {epochs!r}, and must be a whole number above the {done} that earlier calls of batches "
                "have covered. Leave it out to train one more epoch."
            )
        goal = self._calls.last_epoch_goal = done + 1 if epochs == 1 else epochs
        self._state.leave_out(loader)
        source = Batches(loader, range(done, goal), self._position, self._seed, self._control)
        return BreakableIterator(functools.partial(self._run, source, save_every))

    def epochs(self, total: int) -> Iterator[int]:
        """As range(total) around `steps` or `batches`, except that a resume leaves out the finished epochs' code."""
        with contextlib.closing(self._calls.epochs(total)) as epochs:
            for epoch in epochs:
                self._code_has_run_again = True
                self._seed_generators("epoch", epoch)
                yield epoch

    def report(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Record rank 0's numbers at this step, for `status`, `compare` and TensorBoard. Other ranks need not call."""
        # Until a resumed script has reached its checkpoint's call, it repeats what it has reported before.
        if self._control.rank == 0 and self._checkpoint is None:
            self._reports.add(self.step, {**(metrics or {}), **named})

    def stop_if_asked(self) -> None:
        """Call this now and then, on every rank, in a long evaluation that comes before the step's training."""
        self._note_progress()
        if self._vote.stop_now():
            self._save_and_exit()

    def _run(self, source: Source, save_every: int | None, after_break: bool) -> Generator[Any, None, bool]:
        """One call of `steps` or `batches`. Returns whether it was left by a break."""
        self._calls.begin(source.goal)
        self._is_in_call = True
        has_work = source.distance() > 0 and not self._calls.ended_in_break
        if warning := self._folder_use.begin(has_resumed=self._checkpoint is not None, has_work=has_work):
            self._control.say(warning)
        try:
            if self._catch_up(source):
                with self._vote.listening():
                    try:
                        yield from self._train(source, save_every, after_break)
                    except Break:
                        self._calls.note_break()
                        self._last_copied = -1  # the step has begun, so a checkpoint of its start will not do
                    self._calls.has_steps_left = False
                    self._save_at_the_end()
        except GeneratorExit:
            self._note_end()
            raise
        self._note_end()
        if self._checkpoint is None:
            self._folder_use.end()
        # The code after a call then draws the same numbers, whether the call has trained or was passed over.
        self._seed_generators("after", source.goal, self._calls.ended_in_break and self._calls.number)
        return self._calls.ended_in_break

    def _catch_up(self, source: Source) -> bool:
        """Whether the call is to train. A resumed script first repeats the calls before its checkpoint's.

        The code between those has had its effect on the checkpoint already, so what it does now is undone.
        """
        checkpoint = self._checkpoint
        if checkpoint is None:
            return True
        if self._calls.is_before_checkpoint(source.distance()):
            if self._calls.number < self._calls.unfinished_at_resume:
                self._folder_use.expect_another_call(self.step)
            self._state.load_light_parts(checkpoint)
            self._code_has_run_again = True
            return False
        if self._code_has_run_again or self._state.has_a_scheduler_moved():
            self._state.load(checkpoint)
        self._checkpoint = None
        if self._calls.has_another_goal():
            self._control.say(
                f"warning: step {self.step} was saved in a call of steps or batches that ended elsewhere than this "
                "one, so the resume may not be exact. Make the same calls in every start, or use loop.epochs."
            )
        if self._calls.ended_in_break:
            self._control.say(f"the loop was left by a break in step {self.step}, and is not entered again")
        return not self._calls.ended_in_break

    def _train(self, source: Source, save_every: int | None, after_break: bool) -> Iterator[Any]:
        with profiling(self.folder / "profile", self._control.rank, self.step) as end_of_step:
            if after_break:
                self._end_step(source, save_every)
            self._note_total(source)
            if self._calls.number == self._calls.unfinished_at_resume and is_enumerated():
                self._control.say(
                    "warning: enumerate counts from 0 again after a resume. If its count decides anything, such as "
                    "when the optimizer steps, the resume is not exact: use loop.step instead."
                )
            self.stop_if_asked()
            with contextlib.closing(source.items()) as items:
                for item in items:
                    if not self._progress.total:  # a loader's length is known only once it is being read
                        self._note_total(source)
                        self._note_progress()
                    self._seed_generators("step", self.step)
                    yield item
                    end_of_step()
                    self._end_step(source, save_every)

    def _end_step(self, source: Source, save_every: int | None) -> None:
        self.step += 1
        source.advance()
        self._note_total(source)
        self._note_progress()
        decision = self._vote.after_step(is_saving=self._state.writer.is_busy())
        if decision.stop:
            self._save_and_exit()
        if decision.save or (save_every and self.step % save_every == 0):
            if self._wait_for_save_or_stop():
                self._save_and_exit()
            self._save(in_background=True)
        is_time_to_look = self.step == self._resumed + 2 and isinstance(source, _Steps) and self._control.rank == 0
        if is_time_to_look and is_a_loader_read_directly(self._seed_for("step", self._resumed)):
            self._control.say(
                "warning: a DataLoader is read beside loop.steps, so a resume will not be exact if it feeds the "
                "training. Write `for batch in loop.batches(loader, epochs=N)`."
            )

    def _seed_for(self, kind: str, *place: int) -> int:
        return derive_seed(kind, self._seed, *place, self._control.rank)

    def _seed_generators(self, kind: str, *place: int) -> None:
        seed_generators(self._seed_for(kind, *place))

    def _note_end(self) -> None:
        """From here on the launcher takes printing for progress too."""
        self._is_in_call = False
        self._progress.total = self.step
        self._progress.write(self.step, self._state.writer.saved_step)

    def _note_total(self, source: Source) -> None:
        left = source.steps_left()
        self._progress.total = 0 if left is None else self.step + left
        self._calls.has_steps_left = left != 0

    def _note_progress(self) -> None:
        self._state.writer.is_busy()  # raises the error of a failed save
        self._progress.write(self.step, self._state.writer.saved_step)

    def _wait_for_save_or_stop(self) -> bool:
        """Until no rank is saving in the background, or, with the answer True, until one is told to stop."""
        while True:
            stop, is_busy = self._vote.poll(is_busy=self._state.writer.is_busy(wait=POLL_SECONDS))
            if stop or not is_busy:
                return stop

    def _save(self, *, in_background: bool) -> None:
        self._vote.restart_timer()
        self._reports.upload()
        self._state.save(self.step, self._calls.state(), in_background=in_background)
        self._last_copied = self.step

    def _save_durably(self) -> None:
        if self.step != self._last_copied:
            self._save(in_background=False)
        while self._state.writer.is_busy(wait=POLL_SECONDS):
            pass
        # torchrun gives a worker only 30 s once its sibling has exited, so nobody leaves before the save is done.
        self._control.barrier()
        self._note_progress()

    def _save_at_the_end(self) -> None:
        self._wait_for_save_or_stop()
        self._save_durably()
        self.stop_if_asked()

    def _save_and_exit(self) -> NoReturn:
        self._save_durably()
        self._control.exit_stopped(
            f"told to stop: step {self.step} is saved" if self.step else "told to stop before the first step"
        )


class _Steps:
    def __init__(self, loop: Loop, total: int) -> None:
        self._loop, self.goal = loop, total

    def distance(self) -> int:
        return self.goal - self._loop.step

    def steps_left(self) -> int:
        return max(0, self.distance())

    def items(self) -> Generator[int, None, None]:
        while self._loop.step < self.goal:
            yield self._loop.step

    def advance(self) -> None:
        pass
