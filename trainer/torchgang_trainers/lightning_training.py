"""Follows one call of Lightning's `Trainer.fit`, saves it, and takes a resumed one to where it was.

The state is that just before a batch is fetched, so an epoch's end always has a batch's results to work with. A resumed
epoch runs its first hooks again, and what those change in the state is undone.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import time
from pathlib import Path
from typing import Any

from torchgang_checkpoint.saver import LEAST_SECONDS, Occasion
from torchgang_runtime import contract

from .attachment import Method, Sizes, attachment_for, publish, replace, wrap
from .generators import read_generators, set_generators
from .hooks import say_left_alone
from .lightning_data import Fetching, rows_in_batch
from .lightning_state import BOOKKEEPING, Counters, kinds_of, objects_of_fit, unsupported_strategy

# They run the loop themselves, or swap the optimizer's parts.
_CALLBACKS = ("LearningRateFinder", "BatchSizeFinder", "StochasticWeightAveraging")
# The script's own checkpoint has no place in the data, so it must be newer by this much to be the better.
_NEWER_SECONDS = 60


def attach(trainer: Any, fit: Method, model: Any, *args: Any, **named: Any) -> Any:
    set_ups = [name for each in trainer.callbacks for name in _CALLBACKS if name in kinds_of(each)]
    set_ups += [name for name in ("fast_dev_run", "overfit_batches") if getattr(trainer, name)]
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        set_ups += {"dataloader_iter"} & inspect.signature(model.training_step).parameters.keys()
    if set_up := next(filter(None, [unsupported_strategy(trainer), *set_ups]), ""):
        say_left_alone(set_up)
        return fit(model, *args, **named)
    with contextlib.ExitStack() as stack:
        wrap(stack, trainer._checkpoint_connector, "_restore_modules_and_callbacks", FitCall(trainer, stack).prepare)
        return fit(model, *args, **named)


class FitCall:
    def __init__(self, trainer: Any, stack: contextlib.ExitStack) -> None:
        self._trainer, self._stack, self._counters = trainer, stack, Counters(trainer)
        self._fetching = Fetching(trainer, stack)
        self._saved: dict[str, Any] = {}  # what it is resumed from, until it is back there
        self._step = self._resumed = self._rows = 0  # the rows are all ranks', in this epoch
        self._is_first_batch, self._validation_seconds, self._signalled_at = True, math.inf, math.inf

    def prepare(self, load_theirs: Method, theirs: Any = None, *rest: Any) -> None:
        """The ranks have just met."""
        trainer, stack, loop = self._trainer, self._stack, self._trainer.fit_loop
        if not (attachment := attachment_for(trainer.default_root_dir)):
            return load_theirs(theirs, *rest)  # type: ignore[no-any-return]
        self._attachment, control = attachment, attachment.control
        saved = self._attachment.newest.about["calls"] if self._attachment.newest else None
        if saved and not control.gather(_written_at(theirs) > saved["time"] + _NEWER_SECONDS)[0]:
            self._saved, theirs = saved, None
        is_free = trainer.lightning_module.automatic_optimization
        is_free &= not any("GradientAccumulationScheduler" in kinds_of(each) for each in trainer.callbacks)
        # The loader, and with it the rows in a batch, is not there yet. A schedule's length depends on this already.
        self._first = Sizes(control.size, 1, trainer.accumulate_grad_batches)
        self._first, sizes = self._attachment.keep_batch(self._saved, self._first, may_accumulate=is_free)
        if sizes.accumulation != trainer.accumulate_grad_batches:
            replace(stack, trainer, "accumulate_grad_batches", sizes.accumulation)
        # Its handler starts a collective on the signalled rank alone.
        replace(stack, trainer._signal_connector, "register_signal_handlers", lambda: None)
        wrap(stack, trainer._checkpoint_connector, "restore_training_state", self._hold)
        wrap(stack, loop, "run", self._run)
        wrap(stack, loop.epoch_loop, "advance", self._advance)
        wrap(stack, loop.epoch_loop.val_loop, "run", self._validate)
        wrap(stack, loop.epoch_loop.val_loop, "_evaluation_step", self._validate_batch)
        load_theirs(theirs, *rest)

    def _hold(self, load_theirs: Method) -> None:
        self._attachment.hold(lambda: objects_of_fit(self._trainer, self._counters), BOOKKEEPING)
        load_theirs()

    def _run(self, run: Method) -> None:
        trainer, attachment = self._trainer, self._attachment
        if self._saved:
            attachment.restore()
            self._counters.go_to_start_of_epoch()
        self._step = self._resumed = trainer.fit_loop.epoch_loop._batches_that_stepped
        with attachment.training(self._step, 0, has_resumed=bool(self._saved or trainer.ckpt_path)):
            run()
            if self._saved:  # it had finished
                set_generators(attachment.own.values["generators"], trainer.strategy.root_device)
            elif not self._is_first_batch:
                self._counters.is_in_epoch = False
                attachment.save(self._step, self._mark(), Occasion.ASKED)
            self._publish()
            attachment.note(self._step, total=self._step)
            if attachment.vote.stop_now():
                attachment.leave(self._step)

    def _advance(self, advance: Method, fetcher: Any) -> None:
        trainer, attachment, counters = self._trainer, self._attachment, self._counters
        if self._saved:
            self._catch_up(fetcher)
        if not counters.batch:
            self._rows = 0
        elif self._is_first_batch and not self._rows:
            self._fetching.forget()  # Lightning has resumed by itself
        counters.is_in_epoch = True
        attachment.fits_only_its_size = not (rows := rows_in_batch(trainer))
        attachment.note(self._step, total=self._step + self._steps_left())
        # Between two updates no gradient is at stake. An epoch's last batch always ends in one.
        if not self._is_first_batch and not counters.batch % trainer.accumulate_grad_batches:
            decision = attachment.vote.after_step()
            if not decision.stop and (self._precedes_long_validation() or decision.save):
                attachment.save(self._step, self._mark(), Occasion.TIMER)
            if decision.stop:
                attachment.stop(self._step, self._mark())
        self._is_first_batch = False
        self._fetching.before_batch()
        advance(fetcher)
        self._rows += rows * attachment.control.size
        self._step += not trainer.fit_loop.epoch_loop._should_accumulate()
        if trainer._logger_connector.should_update_logs:
            self._publish()

    def _catch_up(self, fetcher: Any) -> None:
        trainer, attachment, counters, saved = self._trainer, self._attachment, self._counters, self._saved
        self._saved = {}
        if counters.is_in_epoch:
            attachment.undo_changes()
            rows, before = rows_in_batch(trainer), Sizes(*saved["sizes"])
            attachment.tell_of_batch(before, self._sizes(), "accumulate_grad_batches")
            is_dealt_anew = rows and (saved["rows"] != counters.batch * rows * attachment.control.size)
            share = saved["rows"] // attachment.control.size if is_dealt_anew and saved["rows"] else None
            self._rows = saved["rows"] if share is None else share * attachment.control.size
            counters.go_to_batch(self._fetching.go_on(fetcher, attachment.own.values["reader"], counters.batch, share))
        set_generators(attachment.own.values["generators"], trainer.strategy.root_device)

    def _precedes_long_validation(self) -> bool:
        """A callback may swap the weights during one, so a stop cannot save then."""
        trainer, attachment, batch = self._trainer, self._attachment, self._counters.batch
        every = trainer.val_check_batch or math.inf
        if not attachment.saver.has_room or not trainer.fit_loop.epoch_loop._should_check_val_epoch():
            return False
        batch = batch if trainer.check_val_every_n_epoch else trainer.fit_loop.epoch_loop.total_batch_idx + 1
        is_next = batch % every + trainer.accumulate_grad_batches >= every
        return is_next and bool(attachment.control.largest(self._validation_seconds > LEAST_SECONDS)[0])

    def _validate(self, validate: Method) -> Any:
        began, result = time.monotonic(), validate()
        if not self._is_first_batch:
            self._validation_seconds = time.monotonic() - began
            self._publish()
        return result

    def _validate_batch(self, validate: Method, *args: Any, **named: Any) -> Any:
        """With no vote, since the ranks need not have the same number of batches."""
        attachment = self._attachment
        if not self._is_first_batch:
            attachment.note(self._step)
        if attachment.vote.is_signalled:
            self._signalled_at = min(self._signalled_at, time.monotonic())
            if time.monotonic() - self._signalled_at >= float(contract.setting(contract.SAVE_SECONDS)) / 3:
                attachment.control.exit_stopped("told to stop during a long validation: the last save counts")
        return validate(*args, **named)

    def _steps_left(self) -> int:
        trainer, left = self._trainer, math.inf
        if trainer.max_epochs and trainer.max_epochs > 0 and math.isfinite(trainer.num_training_batches):
            each = math.ceil(trainer.num_training_batches / (size := trainer.accumulate_grad_batches))
            left = (trainer.max_epochs - trainer.current_epoch) * each - self._counters.batch // size
        if trainer.max_steps > 0:
            left = min(left, trainer.max_steps - trainer.global_step)
        return max(1, int(left)) if math.isfinite(left) else -self._step

    def _sizes(self) -> Sizes:
        trainer = self._trainer
        return Sizes(trainer.world_size, rows_in_batch(trainer) or 1, trainer.accumulate_grad_batches)

    def _mark(self) -> dict[str, Any]:
        generators = read_generators(self._trainer.strategy.root_device)
        self._attachment.own.values = {"generators": generators, "reader": self._fetching.generators}
        about = {"time": time.time(), "rows": self._rows, "sizes": list(self._sizes()), "first": list(self._first)}
        return about | {"fits_any_size": not self._attachment.fits_only_its_size}

    def _publish(self) -> None:
        if self._trainer.is_global_zero:
            publish(self._trainer._logger_connector._callback_metrics)


def _written_at(checkpoint: Any) -> float:
    with contextlib.suppress(OSError, TypeError):
        return Path(checkpoint).stat().st_mtime
    return 0.0
