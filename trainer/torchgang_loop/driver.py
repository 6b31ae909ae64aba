"""Takes a script's steps: seeds each, votes after it, saves and stops. `Loop` and the adapters drive it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch

from torchgang_checkpoint import export
from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.first_weights import load_first_weights
from torchgang_checkpoint.parts import parameters_of
from torchgang_checkpoint.saver import Occasion, Saver
from torchgang_checkpoint.state import BATCHES, STREAM, OtherSize, State
from torchgang_checkpoint.vote import Decision, Vote, wait_for_size
from torchgang_runtime import contract
from torchgang_runtime.progress import ProgressFile

from .batches import Position
from .calls import Source
from .exact import derive_seed, seed_generators, settle_buckets, use_exact_kernels, wrappers_of
from .iterator import Break
from .mistakes import mistakes
from .parallel import data_parallel
from .profiling import profiling
from .replay import Replay, Where
from .reports import Reports
from .streams import Stream

_LOOKS_AFTER = {8**power for power in range(10)}  # steps. A script may make its scheduler, say, in a later phase


class Driver:
    """Its arguments are `Loop`'s."""

    def __init__(
        self,
        state: Mapping[str, Any],
        folder: Path | str | None,
        seed: int,
        exact: bool,
        bookkeeping: Collection[str],
        group: Any = None,
    ) -> None:
        self.folder = Path(folder or os.environ.get(contract.OUTPUT_DIR) or "output")
        self.seed, self.control, self.progress = seed, ControlGroup(), ProgressFile(0, 0)
        self.position, self.stream = Position(), Stream()
        self._saver = Saver(self.folder / "checkpoints", self.control, self.progress.beat)
        self._vote, self._wanted, self._is_asked = Vote(self._saver), Decision(), False
        self.state = State(state, {BATCHES: self.position, STREAM: self.stream}, bookkeeping, self._saver)
        wrappers = wrappers_of(state.values())
        self.data = data_parallel(group, self.state.objects, wrappers, self.state.shapes, self.control)
        # After a pass under no_sync, DDP leaves out its broadcast of the buffers.
        self.state.settings.flags += [(each, "require_forward_param_sync") for each in wrappers]
        if exact:
            use_exact_kernels(self.control.say)
            for wrapper in wrappers:
                self.state.gradients.bucket_views |= settle_buckets(wrapper)
        try:
            checkpoint = self.state.restore()
        except OtherSize as error:
            wait_for_size(error, self.progress, self.control)
        if not checkpoint:
            load_first_weights(self.state, self._saver)
        self.replay = Replay(checkpoint, self.state, self.folder, self.control)
        self.is_in_call = self.counts_from_step = False
        self._said: set[str] = set()
        self.step = self._resumed = checkpoint.step if checkpoint else 0
        self.progress.note(resumed=self.step)
        self.reports = Reports(self.folder, self.step)
        parameters = [
            each for part in self.state.objects.values() for each in parameters_of(part) if each.requires_grad
        ]
        self._watched = parameters[:: len(parameters) // 8 + 1]
        if self.step:
            self.control.say(f"resumed from step {self.step}")

    def stop_if_asked(self) -> None:
        self._note_progress()
        if self._vote.stop_now():
            self._act(Decision(stop=True))

    def run(self, source: Source, save_every: int | None = None) -> Generator[Any, None, bool]:
        """One call of `steps` or `batches`. Returns whether it was left by a break."""
        self.is_in_call, calls = True, self.replay.calls
        try:
            has_work = self.replay.enter(source)
            if self.replay.where is Where.LIVE:
                export.cancel(self._saver.directory)
                with self._vote.listening():
                    yield from self._train(source, save_every) if has_work else ()
                    self._end_call()
        except GeneratorExit:
            self._note_end(has_left=True)
            raise
        self._note_end()
        self.replay.leave()
        # The code after a call then draws the same numbers, whether the call has trained or was passed over.
        self.seed_generators("after", source.goal, calls.ended_in_break and calls.number)
        return calls.ended_in_break

    def seed_generators(self, kind: str, *place: int) -> None:
        seed_generators(self._seed_for(kind, *place))

    def _train(self, source: Source, save_every: int | None) -> Iterator[Any]:
        with profiling(self.folder / "profile", self.control.rank, self.step) as end_of_step:
            self._note_total(source)
            self.stop_if_asked()
            with contextlib.closing(source.items()) as items:
                for item in items:
                    if not self.progress.progress.total:  # a loader's length is known only once it is being read
                        self._note_total(source)
                        self._note_progress()
                    self.seed_generators("step", self.step)
                    before = self._traces()
                    try:
                        yield item
                    except Break:
                        self._leave(source, has_trained=not before or before != self._traces())
                        return
                    end_of_step()
                    self._end_step(source, save_every)

    def _traces(self) -> list[int]:
        """What autograd's recording or an update changes. Without that, a loop was left before its step."""
        own = [each._version for each in self._watched]
        return [*own, self.state.gradients.updates, torch._C._autograd._get_sequence_nr()] if own else []

    def _leave(self, source: Source, *, has_trained: bool) -> None:
        self._vote.after_step(is_leaving=True)
        if self.control.largest(has_trained)[0]:
            self.step += 1
            source.advance()
        self.position.note_break()
        self.replay.calls.note_break()

    def _end_step(self, source: Source, save_every: int | None) -> None:
        self.step += 1
        source.advance()
        self._note_total(source)
        self._note_progress()
        if self.step - self._resumed in _LOOKS_AFTER and self.control.rank == 0:
            is_first = isinstance(source, Steps) and self.step == self._resumed + 1
            seed = self._seed_for("step", self._resumed) if is_first else None
            for mistake in mistakes(self.state.objects, seed, counts_from_step=self.counts_from_step):
                if mistake not in self._said:
                    self._said.add(mistake)
                    self.control.say(f"warning: {mistake}")
        self._act(self._vote.after_step(), is_asked=bool(save_every and self.step % save_every == 0))

    def _act(self, decision: Decision, *, is_asked: bool = False) -> None:
        """What cannot be saved now is saved after the first step that allows it."""
        self._wanted = wanted = Decision(
            decision.stop or self._wanted.stop, decision.save or is_asked or self._wanted.save
        )
        self._is_asked = is_asked = is_asked or self._is_asked
        if not any(wanted) or self.control.largest(not self.state.gradients.can_be_saved())[0]:
            return
        self._wanted, self._is_asked = Decision(), False
        if self.step or not wanted.stop:
            self.reports.upload()
            occasion = Occasion.STOP if wanted.stop else Occasion.ASKED if is_asked else Occasion.TIMER
            self.state.save(self.step, self.replay.calls.state(), occasion)
        if wanted.stop:
            self._exit()
        # A signal that came during this save would else take a second one.
        if self._vote.stop_now():
            self._act(Decision(stop=True))

    def _end_call(self) -> None:
        calls = self.replay.calls
        calls.has_steps_left, is_last = False, calls.steps_later(self.step) == 0
        if self.control.largest(not self.state.gradients.can_be_saved())[0]:
            if calls.epoch and not is_last:
                return
            self.control.say(
                f"warning: step {self.step} is saved in the middle of an accumulation that FSDP or Accelerate keeps to "
                "itself, so a resume from here is not exact. Let each call end with an update."
            )
        if self.step or calls.ended_in_break:
            self.reports.upload()
            self.state.end_call(self.step, calls.state(), is_last, lambda: self._vote.is_signalled)
        if self._vote.stop_now():
            self._exit()

    def _exit(self) -> NoReturn:
        self._saver.wait()
        self._note_progress()
        # torchrun gives a worker only so long once its sibling has exited, so nobody leaves before the save is done.
        self.control.barrier()
        self.control.exit_stopped(self._saver.describe_stop(self.step))

    def _seed_for(self, kind: str, *place: int) -> int:
        return derive_seed(kind, self.seed, *place, self.data.rank)

    def _note_end(self, *, has_left: bool = False) -> None:
        """From here on the launcher takes printing for progress too."""
        self.is_in_call = False
        self._saver.wait()
        self.progress.note(**{} if has_left else {"total": self.step})
        self._note_progress(has_left=has_left)

    def _note_total(self, source: Source) -> None:
        left = source.steps_left()
        total = 0 if left is None else self.step + left
        self.progress.note(total=total, later=self.replay.calls.steps_later(total))
        self.replay.calls.has_steps_left = left != 0

    def _note_progress(self, *, has_left: bool = False) -> None:
        is_bound = self.state.fits_only_its_size or self.data.size != self.control.size
        self.progress.write(
            self.step, self._saver.saved_step, has_left=has_left, needs_ranks=is_bound * self.control.size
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
