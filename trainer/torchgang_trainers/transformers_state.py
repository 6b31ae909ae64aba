"""What is saved of Transformers' Trainer, and which of its set-ups that covers."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import transformers
from torch import nn
from transformers.trainer_callback import ExportableState

from torchgang_checkpoint.parts import parameters_of
from torchgang_runtime.volume import names_in

from .deepspeed_state import parts_of_engine

TRAINER_STATE = "trainer_state.json"
# The rest of a TrainerState follows from the arguments.
_COUNTED = ("epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history")
_BEST = ("best_metric", "best_global_step", "best_model_checkpoint")
_FLAGS = ("should_training_stop", "should_epoch_stop", "should_save", "should_evaluate", "should_log")
_SUMS = ("current_flos", "_globalstep_last_logged", "_total_loss_scalar", "_initial_global_step")
_DEEPSPEED = ("'nvme'", "'elastic_checkpoint'", "'checkpoint'", "'tensor_parallel'", "'mics_shard_size'")
_LOOP = ("_inner_training_loop", "_run_epoch", "_load_from_checkpoint", "_load_optimizer_and_scheduler")


def untested(trainer: Any, *, is_asked_for: bool = False) -> str:
    """What it has that is not known to be resumed rightly."""
    kind, args = type(trainer), trainer.args
    base = transformers.Trainer
    if not is_asked_for and (own := [name for name in _LOOP if getattr(kind, name, 0) != getattr(base, name, 0)]):
        return f"{kind.__name__}'s own {own[0]}"
    if args.auto_find_batch_size:
        return "auto_find_batch_size"
    if args.device.type not in ("cpu", "cuda"):
        return f"the device {args.device.type}"
    if any(getattr(trainer, f"get_{each}_size", lambda: 1)() > 1 for each in ("tp", "cp", "sp")):
        return "tensor, context or sequence parallelism"
    config = str(trainer.accelerator.state.deepspeed_plugin.deepspeed_config) if trainer.is_deepspeed_enabled else ""
    return next((f"DeepSpeed's {each}" for each in _DEEPSPEED if each in config), "")


def objects_of(trainer: Any) -> dict[str, Any]:
    if trainer.is_deepspeed_enabled:
        return parts_of_engine(trainer.model_wrapped) | {"scheduler": trainer.lr_scheduler}
    model = trainer.model
    known = set(map(id, model.parameters()))
    objects = {
        "model": _adapters_of(model) if hasattr(model, "peft_config") and not trainer.is_fsdp_enabled else model,
        "optimizer": trainer.optimizer,
        "scheduler": trainer.lr_scheduler,
        "scaler": getattr(trainer.accelerator, "scaler", None),
        "other parameters": [each for each in parameters_of(trainer.optimizer) if id(each) not in known] or None,
        "reference": getattr(trainer, "ref_model", None) if getattr(trainer.args, "sync_ref_model", False) else None,
    }
    return {name: each for name, each in objects.items() if each is not None}


def _adapters_of(model: nn.Module) -> nn.Module:
    """With PEFT the frozen weights are left out, as in the Trainer's own checkpoints."""
    view, stored = nn.Module(), model.state_dict().keys()
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            view.register_parameter(name.replace(".", "/"), parameter)
    for name, buffer in model.named_buffers():
        if name in stored:
            view.register_buffer(name.replace(".", "/"), buffer)
    return view


def records_of(trainer: Any) -> str:
    """Its counts and its log, what is due at this step, and its callbacks' state."""
    records = {
        "state": {name: getattr(trainer.state, name) for name in (*_COUNTED, *_BEST)},
        "control": {name: bool(getattr(trainer.control, name)) for name in _FLAGS},
        "sums": {name: getattr(trainer, name) for name in _SUMS if hasattr(trainer, name)},
        "callbacks": [(type(each).__name__, each.state().get("attributes", {})) for each in stateful(trainer)],
    }
    return json.dumps(records, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))


def restore_counts(trainer: Any, records: dict[str, Any]) -> None:
    vars(trainer.state).update(records["state"])
    vars(trainer).update(records["sums"])
    if not Path(trainer.state.best_model_checkpoint or "").is_dir():
        trainer.state.best_model_checkpoint = None


def restore_callbacks(trainer: Any, records: dict[str, Any]) -> None:
    saved = list(records["callbacks"])
    for callback in stateful(trainer):
        if found := next((each for each in saved if each[0] == type(callback).__name__), None):
            saved.remove(found)
            for name, value in found[1].items():
                setattr(callback, name, value)


def stateful(trainer: Any) -> list[Any]:
    return [each for each in trainer.callback_handler.callbacks if isinstance(each, ExportableState)]


def step_in(checkpoint: Path) -> int | None:
    """Of one of the Trainer's own, if that can be resumed from. DeepSpeed keeps the optimizer in global_step<N>."""
    try:
        step = int(json.loads((checkpoint / TRAINER_STATE).read_bytes())["global_step"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return step if any("optimizer" in name or name.startswith("global_step") for name in names_in(checkpoint)) else None


def ranks_in(checkpoint: Path) -> int:
    return sum(name.startswith("rng_state") for name in names_in(checkpoint))
