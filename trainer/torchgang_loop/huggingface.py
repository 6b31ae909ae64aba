"""The same stop, save and resume for Hugging Face's Trainer, which has a loop and a checkpoint layout of its own."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer, TrainerCallback

from torchgang_runtime.contract import EXIT_STOPPED, SettingsError
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.progress import ProgressFile
from torchgang_runtime.volume import writing_to

from .checkpoints import MANIFEST, Checkpoint, CheckpointStore, checksums
from .control_group import ControlGroup
from .exact import settle_buckets, use_exact_kernels
from .vote import Vote


def train(trainer: Trainer, *, exact: bool = True) -> Any:
    """Call this in place of trainer.train(). Checkpoints go to the Trainer's output_dir."""
    if trainer.args.save_total_limit or trainer.args.load_best_model_at_end:
        raise SettingsError(
            "torchgang prunes the checkpoints, so leave out save_total_limit and load_best_model_at_end. "
            "Set checkpoints.keep in the Run instead."
        )
    if exact:
        use_exact_kernels()
    control = ControlGroup()
    checkpoints = CheckpointStore(Path(str(trainer.args.output_dir)), control)
    newest = checkpoints.newest()
    if newest:
        control.say(f"resumed from step {newest.step}")
    with contextlib.ExitStack() as training, writing_to(checkpoints.directory):
        trainer.add_callback(_StopAndSave(control, checkpoints, training))
        if exact:
            trainer.add_callback(_SettleBuckets(trainer))
        return trainer.train(resume_from_checkpoint=str(newest.path) if newest else None)


class _SettleBuckets(TrainerCallback):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if isinstance(self._trainer.model_wrapped, DistributedDataParallel):
            settle_buckets(self._trainer.model_wrapped)


class _StopAndSave(TrainerCallback):
    def __init__(self, control: ControlGroup, checkpoints: CheckpointStore, training: contextlib.ExitStack) -> None:
        self._control, self._checkpoints, self._training = control, checkpoints, training
        self._vote = Vote(control)
        self._stopping = False
        self._step_ended = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved = state.global_step
        self._progress = ProgressFile(state.global_step, state.max_steps)
        self._training.enter_context(self._vote.listening())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step_ended = time.monotonic()
        self._progress.write(state.global_step, self._saved)
        self._stopping, timer = self._vote.after_step()
        if self._stopping:
            control.should_evaluate = False  # it would come before the save
        if self._stopping or timer or state.global_step >= state.max_steps:
            control.should_save = True
        if control.should_save:
            exit_if_superseded()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._control.barrier()  # each rank writes its own generator's state
        if self._control.rank == 0:
            path = self._checkpoints.directory / f"checkpoint-{state.global_step}"
            files = checksums(path, (file for file in path.rglob("*") if file.is_file() and file.name != MANIFEST))
            self._checkpoints.commit(Checkpoint(path, state.global_step, {}), files, started=self._step_ended)
        self._control.barrier()
        self._saved = state.global_step
        self._progress.write(state.global_step, self._saved)
        self._vote.restart_timer()
        if self._stopping:
            self._control.say(f"told to stop: step {state.global_step} is saved")
            raise SystemExit(EXIT_STOPPED)
