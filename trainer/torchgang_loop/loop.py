"""The loop that stops, saves and resumes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import nn

from torchgang_runtime import contract
from torchgang_runtime.progress import ProgressFile

from .checkpoints import CheckpointStore
from .control_group import ControlGroup
from .exact import derive_seed, seed_generators, settle_buckets, use_exact_kernels
from .order import Order
from .profiling import profiling
from .state import State, Stateful
from .vote import Vote


class Loop:
    """Restores `state` from the newest checkpoint, and yields the steps that are left.

    Create it on every rank, after the process group, the DDP or FSDP wrapper and the optimizer. `state` names
    everything that has state_dict and load_state_dict. `folder` is by default the experiment's, or ./output.
    With `exact`, a resumed run ends with the bits of an undisturbed one; without, it takes the fastest kernels.
    """

    def __init__(
        self, state: Mapping[str, Stateful], *, folder: Path | str | None = None, seed: int = 0, exact: bool = True
    ) -> None:
        self.folder = Path(folder or os.environ.get(contract.OUTPUT_DIR) or "output")
        self._seed = seed
        self._control = ControlGroup()
        self._vote = Vote(self._control)
        self._state = State(state, CheckpointStore(self.folder / "checkpoints", self._control), self._control)
        self._progress: ProgressFile | None = None
        self.step = self._last_copied = self._state.restore()
        if self.step:
            self._control.say(f"resumed from step {self.step}")
        if exact:
            use_exact_kernels()
            for part in state.values():
                if isinstance(model := getattr(part, "_orig_mod", part), nn.parallel.DistributedDataParallel):
                    settle_buckets(model)

    def order(self, size: int, batch_size: int, *, device: torch.device | str = "cpu") -> Order:
        """This rank's share of each global batch of a data set with `size` samples."""
        return Order(
            size, batch_size, seed=self._seed, rank=self._control.rank, ranks=self._control.size, device=device
        )

    def steps(self, total: int, *, save_every: int | None = None) -> Iterator[int]:
        """Yield each step up to `total`. Saves on a timer, every `save_every` steps, at the end and on SIGTERM."""
        self._progress = ProgressFile(self.step, total)
        with self._vote.listening(), profiling(self.folder / "profile", self._control.rank, self.step) as end_of_step:
            self.stop_if_asked()
            while self.step < total:
                seed_generators(derive_seed("step", self._seed, self.step, self._control.rank))
                yield self.step
                self.step += 1
                end_of_step()
                self._note_progress()
                decision = self._vote.after_step()
                if decision.stop:
                    self._save_and_exit()
                if decision.save or (save_every and self.step % save_every == 0):
                    self._start_saving()
            self._save_durably()

    def stop_if_asked(self) -> None:
        """Call this now and then, on every rank, in a long evaluation that comes before the step's training."""
        self._note_progress()
        if self._vote.stop_now():
            self._save_and_exit()

    def _note_progress(self) -> None:
        self._state.raise_if_failed()
        if self._progress:
            self._progress.write(self.step, self._state.saved_step)

    def _start_saving(self) -> None:
        self._vote.restart_timer()
        if self.step != self._last_copied:
            self._state.start_saving(self.step)
            self._last_copied = self.step

    def _save_durably(self) -> None:
        self._start_saving()
        self._state.wait()
        # torchrun gives a worker only 30 s once its sibling has exited, so nobody leaves before the save is done.
        self._control.barrier()
        self._note_progress()

    def _save_and_exit(self) -> None:
        self._save_durably()
        self._control.say(
            f"told to stop: step {self.step} is saved" if self.step else "told to stop before the first step"
        )
        raise SystemExit(contract.EXIT_STOPPED)
