"""Follows one call of Transformers' `Trainer.train`, saves it, and takes a resumed one to where it was.

The state is that after an update, with what is still due at that step: a log, an evaluation or the script's own save.
The Trainer's own resume is given no files, and only the step from which it works out the right epoch and batch.
"""

from __future__ import annotations

import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers.trainer
from transformers.trainer_utils import get_last_checkpoint

from torchgang_checkpoint.saver import Occasion
from torchgang_runtime.volume import is_on_bucket

from .attachment import Attachment, Method, Sizes, attachment_for, publish, replace, wrap
from .deepspeed_state import FIRST_RANKS
from .generators import read_generators, set_generators
from .hooks import say_left_alone
from .transformers_data import EpochReader, fits_any_size, update_at
from .transformers_state import (
    TRAINER_STATE,
    objects_of,
    ranks_in,
    records_of,
    restore_callbacks,
    restore_counts,
    stateful,
    step_in,
    untested,
)

_BY_STEP = {"use_mtime": False}
_LOADERS = ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_scaler", "_load_rng_state")


def attach(
    trainer: Any,
    train: Method,
    resume_from_checkpoint: Any = None,
    trial: Any = None,
    ignore_keys_for_eval: list[str] | None = None,
    **others: Any,
) -> Any:
    if set_up := "a hyperparameter search" if trial is not None else ", ".join(others) or untested(trainer):
        say_left_alone(set_up)
    if set_up or not (attachment := attachment_for(trainer.args.output_dir)):
        return train(resume_from_checkpoint, trial, ignore_keys_for_eval, **others)
    if resume_from_checkpoint is True and attachment.newest:
        is_there = Path(trainer.args.output_dir).is_dir()
        resume_from_checkpoint = is_there and get_last_checkpoint(trainer.args.output_dir)
    return TrainerCall(trainer, attachment).run(train, resume_from_checkpoint or None, ignore_keys_for_eval)


class TrainerCall:
    def __init__(self, trainer: Any, attachment: Attachment) -> None:
        self.trainer, self.attachment, self._control = trainer, attachment, attachment.control
        args, self._stack = trainer.args, contextlib.ExitStack()
        self._sizes = Sizes(self._control.size, trainer._train_batch_size, args.gradient_accumulation_steps)
        self._first = self._sizes  # whose global batch is kept
        self._goal = [args.max_steps, args.num_train_epochs]
        self._saved: dict[str, Any] = {}  # what it is resumed from, until it is back there
        self._about: dict[str, Any] = {}
        self._own, self._records = attachment.own, dict[str, str]()
        self._loss = torch.zeros((), device=args.device)  # the sum since the last log
        self._logged: list[Any] = [None, None]  # the gradient's norm and the learning rate
        self._is_epoch_over = self._is_epoch_read = self._is_evaluating = self._is_held = False

    def run(self, train: Method, theirs: str | None, ignored_keys: list[str] | None = None) -> Any:
        """`theirs` is the checkpoint that the script resumes from, unless ours is as new."""
        trainer, newest, self._ignored_keys = self.trainer, self.attachment.newest, ignored_keys
        with self._stack as stack:
            if newest and not self._control.gather(self._is_newer(theirs, newest.step, newest.about["calls"]))[0]:
                theirs = self._prepare_resume(newest.about["calls"])
            elif theirs and (ranks := ranks_in(Path(str(theirs)))) not in (0, self._control.size):
                self._control.say(f"warning: {ranks} ranks saved {theirs}, so the Trainer may repeat or skip rows")
            self._do_what_is_due = trainer._maybe_log_save_evaluate
            wrap(stack, trainer, "set_initial_training_values", self._plan)
            wrap(stack, trainer, "_load_optimizer_and_scheduler", self._hold)
            wrap(stack, trainer, "get_batch_samples", self._next_batches)
            wrap(stack, trainer, "_maybe_log_save_evaluate", self._after_update)
            for event in ("train_begin", "epoch_end", "prediction_step", "log"):
                wrap(stack, trainer.callback_handler, f"on_{event}", getattr(self, f"_on_{event}"))
            # A bucket's directories have no true times, so save_total_limit would remove the wrong ones.
            for owner, name in ((transformers.trainer, "rotate_checkpoints"), (trainer, "_rotate_checkpoints")):
                if hasattr(owner, name) and is_on_bucket(Path(trainer.args.output_dir).resolve()):
                    wrap(stack, owner, name, lambda rotate, *args, **named: rotate(*args, **named | _BY_STEP))
            return train(resume_from_checkpoint=theirs, ignore_keys_for_eval=ignored_keys)

    def begin(self) -> None:
        """The model is wrapped and the optimizer made, and nothing of ours is loaded yet."""

    def end(self) -> None:
        """After the last step, and before the best model is loaded."""

    def _is_newer(self, theirs: str | None, step: int, saved: dict[str, Any]) -> bool:
        """The Trainer finds its place in the data only if the size has never changed."""
        if not theirs or saved["first"] != saved["sizes"] or saved["rows"] % Sizes(*saved["sizes"]).batch:
            return False
        return (step_in(Path(theirs)) or 0) > step and ranks_in(Path(theirs)) == saved["sizes"][0] == self._control.size

    def _prepare_resume(self, saved: dict[str, Any]) -> str:
        trainer, stack, self._saved = self.trainer, self._stack, saved
        self._first, self._sizes = self.attachment.keep_batch(saved, self._sizes)
        self.attachment.tell_of_batch(Sizes(*saved["sizes"]), self._sizes, "gradient_accumulation_steps")
        replace(stack, trainer.args, "gradient_accumulation_steps", self._sizes.accumulation)
        for name in (*_LOADERS, "_load_callback_state"):
            replace(stack, trainer, name, lambda *_, **__: None)
        replace(stack, transformers.trainer, "deepspeed_load_checkpoint", lambda *_, **__: None)
        replace(stack, trainer.args, "eval_on_start", False)
        self._stub = Path(stack.enter_context(tempfile.TemporaryDirectory()), TRAINER_STATE)
        self._stub.write_text("{}")
        return str(self._stub.parent)

    def _plan(self, plan: Method, args: Any, loader: Any, *rest: Any, **named: Any) -> tuple[Any, ...]:
        """A change of the global batch changes how many steps the epochs have."""
        epochs, self._updates, *others, total = plan(args, loader, *rest, **named)
        self._reader = reader = EpochReader(self._sizes)
        self.attachment.fits_only_its_size = self.trainer.is_deepspeed_enabled or not fits_any_size(loader)
        if saved := self._saved:
            assert self.attachment.newest
            step, updates = self.attachment.newest.step, self._updates
            reader.epoch, reader.rows = saved["epoch"], saved["rows"] * (not args.ignore_data_skip)
            update = min(updates, update_at(reader.rows, self._sizes, loader, updates))
            if args.max_steps > 0:
                epochs = max(epochs, reader.epoch + 1 + (total - step + update - 1) // updates)
            elif not args.ignore_data_skip:
                total += step - reader.epoch * updates - update
            if saved["has_ended"] and (saved["goal"] == self._goal or step >= total):
                reader.epoch, update = epochs, 0
            elif saved["has_ended"] and update == updates:
                reader.begin(reader.epoch + 1)
                update = 0
            # An epoch that is read to its end is entered once more, for the Trainer to end it.
            self._is_epoch_read = update == updates
            self._write_stub(reader.epoch * updates + update - self._is_epoch_read, total)
        self._epochs = epochs
        return (epochs, self._updates, *others, total)

    def _write_stub(self, step: int, total: int) -> None:
        exported = [*stateful(self.trainer), self.trainer.control]
        state: Any = transformers.TrainerState(0, step, train_batch_size=self._sizes.rows, stateful_callbacks=exported)
        state.compute_steps(self.trainer.args, total)
        state.save_to_json(str(self._stub))

    def _hold(self, load: Method, *args: Any) -> None:
        if not self._is_held:
            bookkeeping = ["records", *[FIRST_RANKS] * self.trainer.is_deepspeed_enabled]
            self.attachment.hold(lambda: objects_of(self.trainer) | {"records": self._records}, bookkeeping)
        self._is_held = True
        load(*args)

    def _on_train_begin(self, tell: Method, *args: Any) -> Any:
        trainer, attachment, reader = self.trainer, self.attachment, self._reader
        self.begin()
        self._hold(lambda: None)
        if self._saved:
            attachment.restore()
            if not trainer.is_deepspeed_enabled:
                attachment.undo_changes()
            restore_counts(trainer, json.loads(self._records["json"]))
        else:
            reader.epoch, update = divmod(trainer.state.global_step, self._updates)
            reader.rows = update * self._sizes.batch * (not trainer.args.ignore_data_skip)
        control = tell(*args)
        if self._saved:
            set_generators(self._own.values["generators"], trainer.args.device)
        step = trainer.state.global_step
        self._stack.enter_context(attachment.training(step, trainer.state.max_steps, has_resumed=step > 0))
        if reader.epoch >= self._epochs:
            attachment.note(step, total=step)
        return control

    def _next_batches(self, fetch: Method, batches: Iterator[Any], *args: Any, **named: Any) -> Any:
        if self._saved:
            self._catch_up()
            control = self.trainer.control
            if self._is_epoch_read or control.should_training_stop or control.should_epoch_stop:
                self._is_epoch_read = True
        return ([], None) if self._is_epoch_read else fetch(self._reader.read(batches), *args, **named)

    def _catch_up(self) -> None:
        trainer, saved, own, records = self.trainer, self._saved, self._own.values, json.loads(self._records["json"])
        self._saved, self._logged = {}, own["logged"]
        if self._reader.rows and not self._is_epoch_read:
            self._reader.generators = own["reader"]
            self._reader.go_on(trainer, trainer.callback_handler.train_dataloader)
        set_generators(own["generators"], trainer.args.device)
        restore_callbacks(trainer, records)
        self._loss += own["loss"].to(self._loss.device)
        vars(trainer.control).update({} if saved["has_ended"] else records["control"])
        trainer.control.should_training_stop |= trainer.state.global_step >= trainer.state.max_steps
        self.attachment.note(trainer.state.global_step)
        norm, rate = self._logged
        arguments = self._loss, norm, trainer.model_wrapped, None, self._reader.epoch, self._ignored_keys, time.time()
        self._finish_step(lambda: self._do_what_is_due(*arguments, learning_rate=rate))
        self._should_stop = trainer.control.should_training_stop

    def _after_update(self, act: Method, loss: torch.Tensor, norm: Any, *args: Any, **named: Any) -> None:
        """The Trainer calls it at each epoch's end too."""
        if loss is not self._loss:
            self._loss = loss.add_(self._loss)
        if self._is_epoch_over:
            self._watching(lambda: act(loss, norm, *args, **named))
            self._end_epoch()
            return
        self._logged = [norm, named.get("learning_rate")]
        self.attachment.note(step := self.trainer.state.global_step)
        decision = self.attachment.vote.after_step()
        if decision.stop:
            self._mark()
            self.attachment.stop(step, self._about)
        # Or the script's own checkpoint would be the newer, from which a resume is less exact.
        is_due = decision.save or (self.trainer.control.should_save and self.attachment.saver.has_room)
        self._finish_step(lambda: act(loss, norm, *args, **named), saves=is_due)

    def _finish_step(self, act: Callable[[], object], *, saves: bool = False) -> None:
        control, step = self.trainer.control, self.trainer.state.global_step
        is_long = control.should_evaluate or control.should_save
        if control.should_evaluate:
            self._mark()
        self._watching(act)
        if (is_long or saves) and self.attachment.vote.stop_now():
            self._mark()
            self.attachment.stop(step, self._about)
        if saves and not self.trainer.control.should_training_stop:
            self._mark()
            self.attachment.save(step, self._about, Occasion.TIMER)

    def _watching(self, act: Callable[[], object]) -> None:
        self._is_evaluating = self.trainer.control.should_evaluate
        act()
        self._is_evaluating = False

    def _on_prediction_step(self, tell: Method, *args: Any) -> Any:
        """An evaluation changes no weight, so a stop saves the state from before it."""
        self.attachment.note(step := self.trainer.state.global_step)
        if self._is_evaluating and self.attachment.vote.stop_now():
            self.attachment.stop(step, self._about)
        return tell(*args)

    def _on_epoch_end(self, tell: Method, args: Any, state: Any, control: Any) -> Any:
        if self._is_epoch_read:  # the Trainer takes an epoch with no batch for the end of its data
            control.should_training_stop = self._should_stop
        self._is_epoch_over = True
        self._mark()
        return tell(args, state, control)

    def _end_epoch(self) -> None:
        step, reader = self.trainer.state.global_step, self._reader
        self._is_epoch_over = self._is_epoch_read = False
        if not self.trainer.control.should_training_stop and reader.epoch + 1 < self._epochs:
            reader.begin(reader.epoch + 1)
            return
        self.end()
        self._mark(has_ended=True)
        self.attachment.save(step, self._about, Occasion.ASKED)
        self.attachment.note(step, total=step)
        if self.attachment.vote.stop_now():
            self.attachment.stop(step, self._about)

    def _on_log(self, tell: Method, args: Any, state: Any, control: Any, logs: Any) -> Any:
        if self._control.rank == 0:
            publish(logs)
        return tell(args, state, control, logs)

    def _mark(self, *, has_ended: bool = False) -> None:
        """Takes all of the state but the models and the optimizer."""
        reader, self._records["json"] = self._reader, records_of(self.trainer)
        self._own.values = {
            "generators": read_generators(self.trainer.args.device),
            "reader": reader.generators,
            "loss": self._loss.detach().cpu().clone(),
            "logged": [each if each is None else float(each) for each in self._logged],
        }
        self._about = {"epoch": reader.epoch, "rows": reader.rows, "has_ended": has_ended, "goal": self._goal}
        self._about |= {"sizes": list(self._sizes), "first": list(self._first)}
        self._about["fits_any_size"] = not self.attachment.fits_only_its_size
