"""The same stop, save and resume for Lightning's Trainer.

Lightning's own resume loses the place in the data, and skips a validation or a scheduler's step after an epoch's last
batch. So a Driver saves the state just before a batch is fetched, and a resumed Trainer is put back at that point.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Iterator, Sized
from pathlib import Path
from typing import Any

from torchgang_checkpoint.state import STREAM
from torchgang_runtime.contract import SettingsError
from torchgang_trainers.attachment import publish, replace
from torchgang_trainers.hooks import left_alone
from torchgang_trainers.lightning_state import BOOKKEEPING, Counters, objects_of_fit, unsupported_strategy

from .driver import Driver
from .loaders import Place, reader_for
from .streams import Stream


def fit(
    trainer: Any,
    model: Any,
    *args: Any,
    folder: Path | str | None = None,
    seed: int = 0,
    exact: bool = True,
    **kwargs: Any,
) -> None:
    """Call this in place of trainer.fit(model, ...). `folder`, `seed` and `exact` are Loop's."""
    if kwargs.get("ckpt_path"):
        raise SettingsError("torchgang chooses the checkpoint, so leave out ckpt_path. Load first weights before fit.")
    if strategy := unsupported_strategy(trainer):
        raise SettingsError(
            f"lightning.fit cannot save the state of {strategy}. Use strategy='ddp', or call trainer.fit and resume "
            "from Lightning's own checkpoints."
        )
    training = _Training(trainer, {"folder": folder, "seed": seed, "exact": exact})
    with left_alone(), contextlib.ExitStack() as stack:
        for owner, name, method in (
            (trainer.fit_loop, "run", training.run),
            (trainer.fit_loop.epoch_loop, "advance", training.advance_by_a_batch),
            (trainer.strategy, "process_dataloader", training.wrap_loader),
            # Its handler starts a collective on the signalled rank alone.
            (trainer._signal_connector, "register_signal_handlers", lambda: None),
        ):
            replace(stack, owner, name, method)
        stack.callback(training.close_loader)
        trainer.fit(model, *args, **kwargs)


class _Training:
    """Takes a step of a Driver for each of the Trainer's batches, and is that call's Source."""

    goal = 0

    def __init__(self, trainer: Any, options: dict[str, Any]) -> None:
        self._trainer, self._options = trainer, options
        self._run, self._advance = trainer.fit_loop.run, trainer.fit_loop.epoch_loop.advance
        self._process_loader = trainer.strategy.process_dataloader
        self._counters = _Places(trainer)
        self._driver: Driver | None = None
        self._loader: _Batches | None = None
        self._batches_begun = 0
        self._has_ended = False
        self.stream = Stream()

    def run(self) -> None:
        self._driver = Driver(objects_of_fit(self._trainer, self._counters), bookkeeping=BOOKKEEPING, **self._options)
        self._driver.state.settings.enter()  # what an epoch's hooks set is no setting of the user's
        # Lightning may have asked for the loader before there was a Driver, and begins to read it before it is resumed.
        self._stream_at_resume = self._driver.stream.state_dict()
        self._driver.stream = self._driver.state.parts[STREAM] = self.stream
        self._counters.go_to_start_of_epoch()
        with contextlib.closing(self._driver.run(self)) as self._steps:
            self._run()
            self._has_ended = True
            if self._batches_begun:
                self._counters.is_in_epoch = False
            next(self._steps, None)
        self._publish_metrics()

    def advance_by_a_batch(self, fetcher: Any) -> None:
        loaders = self._trainer.fit_loop._combined_loader.flattened
        if len(loaders) > 1:
            raise SettingsError(
                f"lightning.fit can resume one training loader, and there are {len(loaders)}. Join their data sets."
            )
        resumes_an_epoch = not self._batches_begun and self._counters.is_in_epoch
        self._counters.is_in_epoch = True
        next(self._steps)
        if resumes_an_epoch:
            loaders[0].fit_to_size()
            self.stream.load_state_dict(self._stream_at_resume)
            iter(fetcher)
            fetcher.fetched += self._counters.batch
        self._counters.size = loaders[0].size
        self._batches_begun += 1
        self._advance(fetcher)
        if self._batches_begun == 1:
            self._warn_of_epoch_means()
        if self._trainer._logger_connector.should_update_logs:
            self._publish_metrics()

    def wrap_loader(self, loader: Any) -> Any:
        loader = self._process_loader(loader)
        if not self._trainer.training:
            return loader
        kind = _Batches
        with contextlib.suppress(TypeError, NotImplementedError):
            kind = _SizedLoader if isinstance(loader, Sized) and len(loader) >= 0 else _Batches
        self.close_loader()
        self._loader = kind(loader, self, self._trainer, self._counters, self._options["seed"])
        return self._loader

    def close_loader(self) -> None:
        if self._loader is not None:
            self._loader.close()

    def seed_the_step(self) -> None:
        if self._driver:
            self._driver.seed_generators("step", self._driver.step)

    def distance(self) -> int:
        return int(bool(self._batches_begun) or not self._has_ended)

    def steps_left(self) -> int | None:
        trainer, left = self._trainer, math.inf
        if trainer.max_epochs and trainer.max_epochs > 0:
            left = (trainer.max_epochs - trainer.current_epoch) * trainer.num_training_batches - self._counters.batch
        if trainer.max_steps > 0:
            left = min(left, (trainer.max_steps - trainer.global_step) * trainer.accumulate_grad_batches)
        return 0 if self._has_ended else max(1, int(left)) if math.isfinite(left) else None

    def items(self) -> Generator[bool, None, None]:
        while not self._has_ended:
            yield True

    def advance(self) -> None:
        pass

    def _publish_metrics(self) -> None:
        if self._trainer.is_global_zero:
            publish(self._trainer.callback_metrics)

    def _warn_of_epoch_means(self) -> None:
        trainer = self._trainer
        monitors = {each.monitor for each in (*trainer.lr_scheduler_configs, *trainer.early_stopping_callbacks)}
        for metric in trainer.fit_loop.epoch_loop._results.values():
            if metric.meta.on_epoch and (names := monitors & {metric.meta.name, f"{metric.meta.name}_epoch"}):
                trainer.print(
                    f"warning: a resume may not be exact: {min(names)} steers the training, and its mean over an epoch "
                    "begins anew at a resume. Monitor a metric of the validation."
                )


class _Batches:
    """Begins at the Trainer's batch, and not at the epoch's first."""

    def __init__(self, loader: Any, training: _Training, trainer: Any, counters: _Places, seed: int) -> None:
        self._loader, self._training, self._trainer, self._counters = loader, training, trainer, counters
        self._reader = reader_for(loader, seed, trainer.global_rank, trainer.world_size, training.stream)
        self.size = [trainer.world_size, self._reader.batch_size]
        if not trainer.current_epoch and (leak := self._reader.leak()):
            trainer.print(f"warning: a resume may not be exact: {leak}.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name.endswith("state_dict"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[Any]:
        self._training.stream.end_epoch()  # now, since the state is saved before the first batch is fetched
        return self._read()

    def _read(self) -> Iterator[Any]:
        for batch in self._reader.read(self._trainer.current_epoch, self._counters.place):
            self._training.seed_the_step()
            yield batch
        self._training.seed_the_step()  # Lightning reads an iterable data set one batch ahead

    def close(self) -> None:
        self._reader.close()

    def fit_to_size(self) -> None:
        place, before = self._counters.place, self._counters.size
        if before != self.size:
            self._trainer.print(self._reader.resize(place, *before))
            whole, left = self._reader.length(Place()), self._reader.length(place)
            self._counters.move_to(place, 0 if whole is None or left is None else whole - max(1, left))


class _SizedLoader(_Batches):
    def __len__(self) -> int:
        return len(self._loader)


class _Places(Counters):
    @property
    def place(self) -> Place:
        epoch, samples, batches = self.resize
        return (
            Place(max(0, self.batch - batches), samples) if epoch == self._trainer.current_epoch else Place(self.batch)
        )

    def move_to(self, place: Place, batches_before: int) -> None:
        self.resize = [self._trainer.current_epoch, place.samples_before, batches_before]
        self.go_to_batch(batches_before + place.batch)
