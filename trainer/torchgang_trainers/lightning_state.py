"""What is saved of Lightning's Trainer."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

BOOKKEEPING = ("records", "metrics")
# Their state holds paths and times.
_BOOKKEEPING_CALLBACKS = ("ModelCheckpoint", "Timer")
# Of Lightning's own checkpoints. The other parts of the state have all of that.
_USUAL = ("epoch", "global_step", "pytorch-lightning_version", "state_dict", "loops", "callbacks", "optimizer_states")
_USUAL_PARTS = ("lr_schedulers", "hyper_parameters", "hparams_name", "hparams_type")


def kinds_of(value: object) -> set[str]:
    """By name, since Lightning comes in two packages."""
    return {each.__name__ for each in type(value).__mro__}


def unsupported_strategy(trainer: Any) -> str:
    kinds = kinds_of(strategy := trainer.strategy)
    is_ddp = "DDPStrategy" in kinds and "DeepSpeedStrategy" not in kinds and strategy._start_method == "popen"
    return "" if is_ddp or "SingleDeviceStrategy" in kinds else f"this {type(strategy).__name__}"


def objects_of_fit(trainer: Any, counters: Counters) -> dict[str, Any]:
    state = {"model": trainer.model, "counters": counters, "metrics": _Metrics(trainer)}
    state |= {"hooks": _CheckpointHooks(trainer), "precision": trainer.precision_plugin}
    state |= {"datamodule": trainer.datamodule} if trainer.datamodule else {}
    state |= {f"optimizer-{number}": each for number, each in enumerate(trainer.optimizers)}
    state |= {f"scheduler-{number}": each.scheduler for number, each in enumerate(trainer.lr_scheduler_configs)}
    return state | {"callbacks": _Callbacks(trainer, False), "records": _Callbacks(trainer, True)}


class Counters:
    """The Trainer's epoch, batch and steps."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._epoch_loop = trainer, trainer.fit_loop.epoch_loop
        self._progress = {
            "epoch": trainer.fit_loop.epoch_progress,
            "batch": self._epoch_loop.batch_progress,
            "scheduler": self._epoch_loop.scheduler_progress,
            "automatic": self._epoch_loop.automatic_optimization.optim_progress,
            "manual": self._epoch_loop.manual_optimization.optim_step_progress,
        }
        self.is_in_epoch = False
        self.size: list[int] = []
        # The epoch in which the size last changed, the samples before that, and the batches that stand for them.
        self.resize = [-1, 0, 0]

    @property
    def batch(self) -> int:
        return int(self._progress["batch"].current.ready)

    def go_to_batch(self, batch: int) -> None:
        current = self._progress["batch"].current
        for field in dataclasses.fields(current):
            setattr(current, field.name, batch)

    def go_to_start_of_epoch(self) -> None:
        self._progress["batch"].reset_on_run()
        for tracker in (self._progress["epoch"].total, self._progress["epoch"].current):
            tracker.ready = tracker.started = tracker.completed = tracker.processed

    def state_dict(self) -> dict[str, Any]:
        return {
            "progress": {name: progress.state_dict() for name, progress in self._progress.items()},
            "logged_steps": self._epoch_loop._batches_that_stepped,
            "should_stop": self._trainer.should_stop,
            "data": [self.is_in_epoch, self.size, self.resize],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, progress in self._progress.items():
            progress.load_state_dict(state["progress"][name])
        self._epoch_loop._batches_that_stepped, self._trainer.should_stop = state["logged_steps"], state["should_stop"]
        self.is_in_epoch, self.size, self.resize = state["data"]


class _Metrics:
    """The last logged values, which a scheduler or a callback may read before they are logged again."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def state_dict(self) -> dict[str, Any]:
        return dict(self._trainer._logger_connector._callback_metrics)  # the property would compute some anew

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self._trainer.strategy.root_device
        self._trainer.callback_metrics.update({name: value.to(device) for name, value in state.items()})


class _Callbacks:
    def __init__(self, trainer: Any, is_bookkeeping: bool) -> None:
        self._callbacks = {
            each.state_key: each
            for each in trainer.callbacks
            if kinds_of(each).isdisjoint(_BOOKKEEPING_CALLBACKS) != is_bookkeeping
        }

    def state_dict(self) -> dict[str, Any]:
        return {key: state for key, each in self._callbacks.items() if (state := each.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, each in self._callbacks.items():
            if key in state:
                each.load_state_dict(state[key])

    def merge_ranks(self, states: Iterable[dict[str, Any]]) -> dict[str, Any]:
        return next(iter(states))  # as in Lightning's own checkpoints


class _CheckpointHooks:
    """What on_save_checkpoint adds to a checkpoint, in the model and in the callbacks."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._model = trainer, trainer.lightning_module

    def state_dict(self) -> dict[str, Any]:
        hooks = (each.on_save_checkpoint for each in (self._model, *self._trainer.callbacks))
        if all(getattr(each, "__qualname__", "").startswith(("Callback.", "CheckpointHooks.")) for each in hooks):
            return {}
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        usual = {*_USUAL, *_USUAL_PARTS, *(f"datamodule_{each}" for each in _USUAL_PARTS)}
        usual |= {type(each).__qualname__ for each in (self._trainer.precision_plugin, self._trainer.datamodule)}
        added = {key: value for key, value in checkpoint.items() if key not in usual}
        # WeightAveraging puts its average there.
        return added and added | {key: checkpoint[key] for key in checkpoint.keys() & {"state_dict"}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False) | state
            self._model.on_load_checkpoint(checkpoint)
            for callback in self._trainer.callbacks:
                callback.on_load_checkpoint(self._trainer, self._model, checkpoint)
