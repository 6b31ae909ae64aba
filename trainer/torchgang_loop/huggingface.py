"""What torchgang does unasked for Hugging Face's Trainer, with exact kernels, `initFrom` and a last checkpoint-N."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.exchange import Damaged
from torchgang_checkpoint.first_weights import BY_ITSELF, from_source
from torchgang_checkpoint.storage import verify
from torchgang_checkpoint.values import checksum
from torchgang_runtime.checkpoints import MANIFEST, read_manifest
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.volume import names_in, writing_to
from torchgang_trainers.attachment import Attachment, Method, wrap
from torchgang_trainers.generators import read_generators, set_generators
from torchgang_trainers.hooks import left_alone
from torchgang_trainers.transformers_state import TRAINER_STATE, step_in, untested
from torchgang_trainers.transformers_training import TrainerCall

from .exact import settle_buckets, use_exact_kernels
from .folder_use import FolderUse

_MARK = ".torchgang"  # in a checkpoint-N that was written under this adapter, whose own state is the more exact
_INCOMPLETE = "it lacks a whole trainer_state.json or the optimizer's state"


def train(trainer: Any, *, exact: bool = True) -> Any:
    """Call this in place of trainer.train(). Checkpoints go to the Trainer's output_dir."""
    if exact:
        use_exact_kernels(print)
    control, directory = ControlGroup(), Path(str(trainer.args.output_dir))
    with left_alone(), writing_to(directory):
        if set_up := untested(trainer, is_asked_for=True):
            control.say(f"warning: torchgang cannot save a Trainer with {set_up}, so only its own checkpoints count")
            return trainer.train(resume_from_checkpoint=_newest(directory, control, 0))
        if exact and (leak := _leak(trainer)):
            control.say(f"warning: a resume is not exact: {leak}, or pass exact=False.")
        attachment = Attachment(directory, control, is_asked_for=True)
        theirs = _newest(directory, control, attachment.newest.step if attachment.newest else 0)
        if not theirs and not attachment.newest:
            source = from_source(directory, "", lambda each: _newest(each, control, 0, for_weights=True))
            _load_first_weights(trainer, source, control) if source else None
        return _AskedCall(trainer, attachment, exact=exact).run(trainer.train, theirs)


class _AskedCall(TrainerCall):
    def __init__(self, trainer: Any, attachment: Attachment, *, exact: bool) -> None:
        super().__init__(trainer, attachment)
        self._exact, self._folder_use = exact, FolderUse(attachment.saver.directory, [trainer.model])
        self._own_save, self._has_finished = -1, False
        wrap(self._stack, trainer, "_save_checkpoint", self._save_checkpoint)

    def begin(self) -> None:
        trainer, step = self.trainer, self.trainer.state.global_step
        if self._exact and isinstance(trainer.model_wrapped, DistributedDataParallel):
            settle_buckets(trainer.model_wrapped)
        # Earlier releases kept this beside the Trainer's files. From its last step, the Trainer would take another.
        manifest = read_manifest(self._checkpoint(step))
        ends = step, manifest and manifest.about.get("stopped_early_of")
        self._has_finished = not self._saved and (trainer.state.max_steps in ends or step > trainer.state.max_steps)
        has_work = self._reader.epoch < self._epochs and not self._has_finished
        if warning := self._folder_use.begin(has_resumed=bool(step or self._saved), has_work=has_work):
            self._control.say(warning)
        if self._has_finished:
            self._is_epoch_read = self._should_stop = True
            self._own_save = step

    def end(self) -> None:
        trainer = self.trainer
        if self._own_save != trainer.state.global_step:
            trainer._save_checkpoint(trainer.model_wrapped, None)
            trainer.control = trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
        self._folder_use.end()

    def _save_checkpoint(self, save: Method, *args: Any, **named: Any) -> None:
        exit_if_superseded()
        self._own_save = self.trainer.state.global_step
        if self._control.rank == 0:
            (path := self._checkpoint(self._own_save)).mkdir(parents=True, exist_ok=True)
            (path / _MARK).touch()
            (path / MANIFEST).unlink(missing_ok=True)
        save(*args, **named)

    def _checkpoint(self, step: int) -> Path:
        return self.attachment.saver.directory / f"checkpoint-{step}"


def _leak(trainer: Any) -> str:
    args = trainer.args
    if getattr(args, "num_iterations", 1) * (getattr(args, "steps_per_generation", 0) or 0) > (
        args.gradient_accumulation_steps
    ):
        return "generations serve several steps, and a resume makes them anew. Generate for each step"
    if not args.dataloader_num_workers or isinstance(trainer.train_dataset, torch.utils.data.IterableDataset):
        return ""
    before = read_generators()
    try:
        trainer.data_collator([trainer.train_dataset[0]])
        is_random = checksum(before) != checksum(read_generators())
    except Exception:  # the Trainer may take columns away first
        is_random = bool(getattr(trainer.data_collator, "mlm", False))
    set_generators(before)
    return "the loader's workers draw random numbers. Set dataloader_num_workers=0" * is_random


def _newest(directory: Path, control: ControlGroup, after: int, *, for_weights: bool = False) -> str | None:
    """Of the Trainer's own checkpoints: one written without us, or one to which an earlier release added a manifest."""
    steps = (int(found[1]) for name in names_in(directory) if (found := re.fullmatch(r"checkpoint-(\d+)", name)))
    refused = None
    for step in control.gather(sorted((each for each in steps if each > after), reverse=True))[0]:
        names = names_in(path := directory / f"checkpoint-{step}")
        is_whole = TRAINER_STATE in names if for_weights else step_in(path) is not None and _MARK not in names
        manifest, is_marked, is_whole = control.gather((read_manifest(path), _MARK in names, is_whole))[0]
        try:
            verify(manifest, control, lambda: None) if manifest else None
        except Damaged as fault:
            control.say(f"warning: skipping the damaged checkpoint {path}: {fault}")
            continue
        if manifest or is_whole:
            return str(path)
        if not is_marked:
            refused = refused or path
            control.say(f"warning: skipping {path}: {_INCOMPLETE}")
    if refused and not after:
        raise SettingsError(
            f"cannot resume from {refused}: {_INCOMPLETE}. To start from step 0, move it away or choose "
            "another output_dir. It was left as it is."
        )
    return None


def _load_first_weights(trainer: Any, path: str, control: ControlGroup) -> None:
    fix = f"Give it to from_pretrained instead. {BY_ITSELF}"
    if trainer.model_init is not None or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise SettingsError(f"initFrom cannot load {path} under model_init, FSDP or DeepSpeed. {fix}")
    before = checksum(trainer.model.state_dict())
    try:
        trainer._load_from_checkpoint(path)
    except RuntimeError as error:
        raise SettingsError(f"initFrom's checkpoint {path} does not fit this model: {error!s:.300} {fix}") from None
    # The Trainer passes over weights whose names it does not know.
    if checksum(trainer.model.state_dict()) == before:
        control.say(f"warning: initFrom's checkpoint {path} has changed no weight. Is it from another model?")
    else:
        control.say(f"the first weights are those of {path}")
