"""Copies the training state out of its objects into a checkpoint, and back."""

from __future__ import annotations

import copy
import hashlib
import time
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

from torchgang_runtime.contract import SettingsError
from torchgang_runtime.lease import exit_if_superseded
from torchgang_runtime.volume import writing_to

from . import values
from .control_group import ControlGroup
from .gradients import Gradients
from .parts import Stateful, adapt, is_sharded, unwrap
from .store import Checkpoint, CheckpointStore
from .writer import CheckpointWriter, Save

STATE_FILE = "state.pt"
# The loop's own entries, which are stored only when they hold something.
GRADIENTS, BATCHES = "loop.gradients", "loop.batches"
_OWN = {GRADIENTS, BATCHES}


def rank_file(rank: int) -> str:
    return f"rank-{rank}.pt" if rank else STATE_FILE


class State:
    """Rank 0 writes all of its state, and each other rank what differs from that. Shards are written by every rank."""

    def __init__(
        self,
        objects: Mapping[str, Any],
        position: Stateful,
        bookkeeping: Collection[str],
        checkpoints: CheckpointStore,
        control: ControlGroup,
    ) -> None:
        if unknown := [name for name in bookkeeping if name not in objects]:
            raise SettingsError(
                f"bookkeeping names {unknown[0]!r}. List only names of the state: {', '.join(objects)}."
            )
        if taken := objects.keys() & _OWN:
            raise SettingsError(f"the name {min(taken)!r} is the loop's own. Give that part of the state another.")
        self._checkpoints, self._control, self._bookkeeping = checkpoints, control, sorted(bookkeeping)
        self.writer = CheckpointWriter(checkpoints, control)
        objects = {name: unwrap(each) for name, each in objects.items()}
        self.models = {name: each for name, each in objects.items() if isinstance(each, nn.Module)}
        shape = {name: _describe(self.models[name]) if name in self.models else "" for name in objects}
        ranks = control.gather((shape, torch.get_num_threads()))
        self._shape = ranks[0][0]
        # They change how sums are rounded, so a resumed run keeps them.
        self._threads = [threads for _, threads in ranks]
        self._shards = None
        if any(map(is_sharded, objects.values())):
            from .sharded import Shards

            self._shards = Shards(objects)
        whole = [name for name in objects if not (self._shards and name in self._shards.names)]
        # Models first, since other parts may share their tensors.
        self._parts = {
            name: adapt(name, objects[name], list(self.models.values()))
            for name in sorted(whole, key=lambda name: name not in self.models)
        }
        self._light = [name for name in whole if not isinstance(objects[name], (nn.Module, torch.optim.Optimizer))]
        self._light_values: dict[str, Any] | None = None
        self._parts[GRADIENTS] = self.gradients = Gradients(objects, are_sharded=self._shards is not None)
        self._parts[BATCHES] = position
        self._schedulers = [each for each in objects.values() if hasattr(each, "last_epoch")]
        self._restored_epochs: list[int] = []

    def restore(self) -> Checkpoint | None:
        """Load the newest checkpoint, if there is one."""
        checkpoint = self._checkpoints.newest()
        if checkpoint is None:
            return None
        if checkpoint.about.get("shape") != self._shape:
            raise SettingsError(
                f"the checkpoint {checkpoint.path} is from another model, or holds other objects than "
                f"{', '.join(self._shape)}. Restore the model, or use a new experiment or directory. "
                "The checkpoint was left as it is."
            )
        self.load(checkpoint)
        if len(checkpoint.about["threads"]) == self._control.size:
            self._threads = checkpoint.about["threads"]
            torch.set_num_threads(self._threads[self._control.rank])
        elif buffers := [name for name, kind in checkpoint.about.get("per_rank", {}).items() if kind == "buffers"]:
            self._control.say(
                f"the number of ranks has changed, so every rank takes rank 0's buffers of {', '.join(buffers)}, "
                "such as BatchNorm's statistics"
            )
        self.writer.saved_step = checkpoint.step
        return checkpoint

    def load(self, checkpoint: Checkpoint) -> None:
        stored = self._read(checkpoint)
        if self._shards:
            self._shards.load(checkpoint.path, self._control)
        for name, part in self._parts.items():
            if name in stored:
                part.load_state_dict(stored[name])
        self._light_values = None
        self._restored_epochs = [each.last_epoch for each in self._schedulers]

    def load_light_parts(self, checkpoint: Checkpoint) -> None:
        """All but models and optimizers, which is cheap enough to do once for each epoch."""
        if self._light_values is None:
            stored = self._read(checkpoint)
            self._light_values = {name: stored[name] for name in self._light if name in stored}
        for name, value in copy.deepcopy(self._light_values).items():
            if name in self._parts:
                self._parts[name].load_state_dict(value)

    def has_a_scheduler_moved(self) -> bool:
        return self._restored_epochs != [each.last_epoch for each in self._schedulers]

    def leave_out(self, loader: object) -> None:
        """For a loader whose position `batches` keeps."""
        self._parts = {name: part for name, part in self._parts.items() if part is not loader}

    def save(self, step: int, calls: dict[str, Any], *, in_background: bool) -> None:
        """Take a copy now, and write it. Every rank must call this."""
        started, rank = time.monotonic(), self._control.rank
        exit_if_superseded()
        # On every rank, since a state_dict may be a collective.
        state = {name: part.state_dict() for name, part in self._parts.items()}
        reports = self._control.gather((self._checkpoints.fresh_path(step), self._checksums(state)))
        path, per_rank = reports[0][0], _differences([checksums for _, checksums in reports])
        if not in_background:
            self.writer.abandon()
        if rank and not per_rank and not self._shards:
            return
        if rank:
            state = {
                name: self._split(name, state[name])[1] if kind == "buffers" else state[name]
                for name, kind in per_rank.items()
                if name in state
            }
        else:
            state = {name: value for name, value in state.items() if name not in _OWN or value}
        peers = self.writer.peers(in_background=in_background) if per_rank or self._shards else None
        finish_shards = None
        with writing_to(path.parent):
            path.mkdir(parents=True, exist_ok=True)
            if self._shards and peers:
                finish_shards = self._shards.start_saving(path, peers, in_background=in_background)
        snapshot = values.Snapshot(state)
        about: dict[str, Any] = {"shape": self._shape, "threads": self._threads, "calls": calls}
        about |= {"per_rank": per_rank, "bookkeeping": self._bookkeeping}
        files = {rank_file(rank): snapshot.value} if per_rank or not rank else {}
        save = Save(Checkpoint(path, step, about), started, files, finish_shards, peers)
        (self.writer.start if in_background else self.writer.write)(save)

    def _checksums(self, state: Mapping[str, Any]) -> dict[str, list[str]]:
        if self._control.size == 1:
            return {}
        compared = (name for name in state if name not in self._bookkeeping)
        return {name: list(map(values.checksum, self._split(name, state[name]))) for name in compared}

    def _split(self, name: str, value: Any) -> tuple[Any, dict[str, Any]]:
        """All but a model's buffers, and those."""
        if name not in self.models or not isinstance(value, dict):
            return value, {}
        names = {key for key, _ in self.models[name].named_buffers(remove_duplicate=False)}
        buffers = {key: item for key, item in value.items() if key in names}
        return {key: item for key, item in value.items() if key not in names}, buffers

    def _read(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """This rank's state."""
        ranks, rank = len(checkpoint.about["threads"]), self._control.rank
        per_rank = {
            name: kind for name, kind in checkpoint.about.get("per_rank", {}).items() if name not in self._bookkeeping
        }
        stored: dict[str, Any] = values.load(checkpoint.path / STATE_FILE)
        if ranks == self._control.size:
            own = values.load(checkpoint.path / rank_file(rank)) if rank and per_rank else {}
            for name in own.keys() & per_rank.keys():
                if per_rank[name] == "buffers":
                    stored[name].update(own[name])
                else:
                    stored[name] = own[name]
            return stored
        for name in (name for name, kind in per_rank.items() if kind != "buffers"):
            merge = getattr(self._parts.get(name), "merge_ranks", None)
            if merge is None:
                fix = "" if name == BATCHES else f", or if rank 0's copy will do, give Loop bookkeeping=[{name!r}]"
                raise SettingsError(
                    f"{name!r} differs between the {ranks} ranks that saved {checkpoint.path}, so it cannot be "
                    f"restored on {self._control.size}. Resume on {ranks} ranks{fix}. The checkpoint was left as it is."
                )
            files = (checkpoint.path / rank_file(each) for each in range(ranks))
            stored[name] = copy.deepcopy(merge([values.load(file, mmap=True).get(name, {}) for file in files]))
        return stored


def _differences(checksums: list[dict[str, list[str]]]) -> dict[str, str]:
    """For each part that is not the same on all ranks, whether "all" of it is stored by rank, or its "buffers"."""
    differences = {}
    for name in dict.fromkeys(name for each in checksums for name in each):
        pairs = {tuple(each.get(name, [""])) for each in checksums}
        if len(pairs) > 1:
            differences[name] = "buffers" if len({pair[0] for pair in pairs}) == 1 else "all"
    return differences


def _describe(model: nn.Module) -> str:
    shapes = [(key, tuple(getattr(value, "shape", ()))) for key, value in model.state_dict().items()]
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]
