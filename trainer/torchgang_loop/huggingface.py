"""The same stop, save and resume for Hugging Face's Trainer, which has a loop and a checkpoint layout of its own."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Any, cast

from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torchgang_checkpoint.store import MANIFEST, Checkpoint, CheckpointStore, checksums
from transformers import Trainer, TrainerCallback

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.first_weights import BY_ITSELF, find_source
from torchgang_checkpoint.values import checksum
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.progress import ProgressFile
from torchgang_runtime.volume import names_in, writing_to

from .exact import settle_buckets, use_exact_kernels
from .folder_use import FolderUse
from .reports import numbers_among
from .vote import Vote

_INCOMPLETE = "it lacks a whole trainer_state.json or the optimizer's state"
_STOPPED_EARLY_OF = "stopped_early_of"  # the steps that the run was to take


def train(trainer: Trainer, *, exact: bool = True) -> Any:
    """Call this in place of trainer.train(). Checkpoints go to the Trainer's output_dir."""
    if trainer.args.save_total_limit or trainer.args.load_best_model_at_end:
        raise SettingsError(
            "torchgang prunes the checkpoints, so leave out save_total_limit and load_best_model_at_end. "
            "Set checkpoints.keep in the Run instead."
        )
    if exact:
        use_exact_kernels(print)
    control = ControlGroup()
    if trainer.args.save_only_model:
        control.say("warning: save_only_model leaves the optimizer out of the checkpoints, so a resume is not exact")
    if exact and getattr(trainer.data_collator, "mlm", False):
        control.say(
            "warning: the collator masks at random, and the Trainer does not restore its numbers, so a resume is not "
            "exact. Mask the data set beforehand, or pass exact=False."
        )
    checkpoints = CheckpointStore(Path(str(trainer.args.output_dir)), control, named_by_trainer=True)
    newest = _newest(checkpoints, control)
    if newest:
        control.say(f"resumed from step {newest.step}")
    elif source := find_source(checkpoints.directory, "", control, named_by_trainer=True):
        _load_first_weights(trainer, source.path, control)
    folder_use = FolderUse(checkpoints.directory, [cast(Module, trainer.model)])
    with contextlib.ExitStack() as training, writing_to(checkpoints.directory):
        stop_and_save, save = _StopAndSave(control, checkpoints, folder_use, training), trainer._save_checkpoint
        for callback in [stop_and_save, _StayFinished(trainer, newest, training), *[_SettleBuckets(trainer)] * exact]:
            trainer.add_callback(callback)
            training.callback(trainer.remove_callback, callback)

        # No callback comes before every save.
        def mark_and_save(*args: Any, **kwargs: Any) -> None:
            stop_and_save.before_save(trainer.state.global_step)
            save(*args, **kwargs)

        vars(trainer)["_save_checkpoint"] = mark_and_save
        training.callback(vars(trainer).pop, "_save_checkpoint")
        return trainer.train(resume_from_checkpoint=str(newest.path) if newest else None)


def _newest(checkpoints: CheckpointStore, control: ControlGroup) -> Checkpoint | None:
    """Ours, unless the Trainer has got further without us. Its own checkpoints are never pruned."""
    ours = checkpoints.newest()
    foreign = control.gather(checkpoints.foreign() if control.rank == 0 else [])[0]
    newer = [each for each in foreign if not ours or each.step > ours.step]
    for each in newer[::-1]:
        if _can_be_resumed(each.path):
            control.say(f"going on from {each.path}, which torchgang did not write and will not prune")
            return each
        if ours or each is not newer[0]:
            control.say(f"warning: skipping {each.path}: {_INCOMPLETE}")
    if newer and not ours:
        raise SettingsError(
            f"cannot resume from {newer[-1].path}: {_INCOMPLETE}. To start from step 0, move it away or choose "
            "another output_dir. It was left as it is."
        )
    return ours


def _load_first_weights(trainer: Trainer, path: Path, control: ControlGroup) -> None:
    fix = f"Give it to from_pretrained instead. {BY_ITSELF}"
    if trainer.model_init is not None or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise SettingsError(f"initFrom cannot load {path} under model_init, FSDP or DeepSpeed. {fix}")
    model: Any = trainer.model
    before = checksum(model.state_dict())
    try:
        trainer._load_from_checkpoint(str(path))
    except RuntimeError as error:
        raise SettingsError(f"initFrom's checkpoint {path} does not fit this model: {error!s:.300} {fix}") from None
    # The Trainer passes over weights whose names it does not know.
    if checksum(model.state_dict()) == before:
        control.say(f"warning: initFrom's checkpoint {path} has changed no weight. Is it from another model?")
    else:
        control.say(f"the first weights are those of {path}")


def _can_be_resumed(path: Path) -> bool:
    # The Trainer writes its state last. DeepSpeed keeps the optimizer in global_step<N>.
    names = names_in(path)
    try:
        json.loads((path / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    return any("optimizer" in name or name.startswith("global_step") for name in names)


class _SettleBuckets(TrainerCallback):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if isinstance(self._trainer.model_wrapped, DistributedDataParallel):
            settle_buckets(self._trainer.model_wrapped)


class _StayFinished(TrainerCallback):
    """Resumed from its last step, the Trainer would take another before it looks whether it has finished."""

    def __init__(self, trainer: Trainer, resumed: Checkpoint | None, training: contextlib.ExitStack) -> None:
        self._trainer, self._training = trainer, training
        self._stopped_early_of = resumed and resumed.about.get(_STOPPED_EARLY_OF)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= state.max_steps or self._stopped_early_of == state.max_steps:
            control.should_training_stop = True
            vars(self._trainer)["_run_epoch"] = lambda *_, **__: None
            self._training.callback(vars(self._trainer).pop, "_run_epoch")


class _StopAndSave(TrainerCallback):
    def __init__(
        self, control: ControlGroup, checkpoints: CheckpointStore, folder_use: FolderUse, training: contextlib.ExitStack
    ) -> None:
        self._control, self._checkpoints, self._training = control, checkpoints, training
        self._folder_use, self._vote = folder_use, Vote(control, checkpoints)
        self._save_began = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        has_work = state.global_step < state.max_steps
        if warning := self._folder_use.begin(has_resumed=state.global_step > 0, has_work=has_work):
            self._control.say(warning)
        self._saved = state.global_step
        self._progress = ProgressFile(state.global_step, state.max_steps)
        self._training.enter_context(self._vote.listening())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress.write(state.global_step, self._saved)
        stop, timer = self._vote.after_step()
        if stop:
            control.should_evaluate = False  # it would come before the save
        if stop or timer or control.should_training_stop or state.global_step >= state.max_steps:
            control.should_save = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self._control.rank == 0:
            publish_metrics(numbers_among(logs or {}))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._progress.total = state.global_step
        self._progress.write(state.global_step, self._saved)
        self._folder_use.end()

    def before_save(self, step: int) -> None:
        exit_if_superseded()
        self._save_began = time.monotonic()
        if self._control.rank == 0:
            self._checkpoints.mark(self._checkpoints.directory / f"checkpoint-{step}")
        self._control.barrier()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._control.barrier()  # each rank writes its own generator's state
        if self._control.rank == 0:
            path = self._checkpoints.directory / f"checkpoint-{state.global_step}"
            files = checksums(path, (file for file in path.rglob("*") if file.is_file() and file.name != MANIFEST))
            about = {_STOPPED_EARLY_OF: state.max_steps} if control.should_training_stop else {}
            self._checkpoints.commit(Checkpoint(path, state.global_step, about), files, started=self._save_began)
        self._control.barrier()
        self._saved = state.global_step
        self._progress.write(state.global_step, self._saved)
        self._vote.restart_timer()
        if self._vote.stop_now():  # also for a signal that came during this save, or it would take a second
            self._control.exit_stopped(f"told to stop: step {state.global_step} is saved")
