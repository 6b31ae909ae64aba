"""Takes the training state out of its objects into a checkpoint, and puts it back."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import nn

from torchgang_runtime.checkpoints import WHOLE, Manifest, fresh_name
from torchgang_runtime.contract import SettingsError

from . import export, values
from .exchange import Saved
from .gradients import Gradients
from .layout import Captured, Layout, Variant, difference
from .old_formats import open_saved
from .parts import Stateful, adapt, inner_optimizer, unwrap
from .reader import Stored
from .saver import Occasion, Saver, Unsaved
from .settings import UserSettings
from .targets import Targets

GRADIENTS, BATCHES, STREAM, SETTINGS = OWN = "loop.gradients", "loop.batches", "loop.stream", "loop.settings"
# A smaller state is checked whole before any of it is put back.
_IN_PLACE_BYTES = 1 << 26


class OtherSize(SettingsError):
    def __init__(self, message: str, ranks: int) -> None:
        super().__init__(message)
        self.ranks = ranks


class State:
    """Every rank must make the same calls."""

    def __init__(
        self, objects: Mapping[str, Any], own: Mapping[str, Stateful], bookkeeping: Collection[str], saver: Saver
    ) -> None:
        if unknown := [name for name in bookkeeping if name not in objects]:
            raise SettingsError(
                f"bookkeeping names {unknown[0]!r}. List only names of the state: {', '.join(objects)}."
            )
        if taken := objects.keys() & OWN:
            raise SettingsError(f"the name {min(taken)!r} is the loop's own. Give that part of the state another.")
        self._saver, self._control, self._bookkeeping = saver, saver.control, sorted(bookkeeping)
        self.objects = objects = {name: unwrap(each) for name, each in objects.items()}
        self.models = {name: each for name, each in objects.items() if isinstance(each, nn.Module)}
        # Models first, since other parts may share their tensors.
        self.parts = {
            name: adapt(name, objects[name], list(self.models.values()))
            for name in sorted(objects, key=lambda name: name not in self.models)
        }
        self._light = {name for name, each in objects.items() if name not in self.models and not inner_optimizer(each)}
        self.gradients, self.settings = Gradients(objects), UserSettings(objects, self._control.say)
        self.parts |= {GRADIENTS: self.gradients, **own, SETTINGS: self.settings}
        shape = {name: _describe(self.parts[name]) if name in self.models else "" for name in objects}
        self.shapes, threads = zip(*self._control.gather((shape, torch.get_num_threads())))
        # They change how sums are rounded, so a resumed run keeps them.
        self._threads = list(threads)
        self._stored: Stored | None = None
        self._as_loaded: dict[str, Variant] = {}
        self._pieces: set[str] = set()  # of the last save
        self.fits_only_its_size = self._is_large = False
        self._last = Manifest(saver.directory, -1, {}, {})

    def restore(self) -> Manifest | None:
        """Loads the newest snapshot or checkpoint, if there is one."""
        manifest = self._saver.load_newest(self._restore)
        if manifest is None and self._stored and self._is_large:
            raise RuntimeError("a part of that has reached the model already. The next start begins at step 0.")
        return manifest

    def undo_changes(self, *, is_final: bool) -> None:
        """Loads again what a resumed script has changed. Until it trains, that is all but models and optimizers."""
        if is_final:
            self.settings.add_groups()
        names = [name for name in self.parts if name != SETTINGS and (is_final or name in self._light)]
        now = self._capture(names)
        own = {name for name in names if now[name].variant != self._as_loaded.get(name)}
        moved = set[str]().union(*self._control.gather(own))
        self._load([name for name in names if name in moved], applies_settings=is_final)
        self._stored = None if is_final else self._stored

    def leave_out(self, loader: object) -> None:
        """For a loader whose position `batches` keeps."""
        self.parts = {name: part for name, part in self.parts.items() if part is not loader}

    def save(self, step: int, calls: dict[str, Any], occasion: Occasion) -> None:
        if occasion is not Occasion.STOP or step != self._last.step:
            self._save(self._drafting(step, calls)[0](False), occasion)

    def end_call(self, step: int, calls: dict[str, Any], is_last: bool, is_told_to_stop: Callable[[], bool]) -> None:
        """The last checkpoint of a state that is not sharded gets a state.pt: at once, or if no other call follows."""
        is_saved = step == self._last.step and calls["breaks"] == self._last.about["calls"]["breaks"]
        if is_saved and WHOLE in self._last.files:
            return
        draft, captured = self._drafting(step, calls)
        own = {name: each for name, each in captured.items() if name not in OWN}
        is_sharded = any(entry.placements is not None for each in own.values() for entry in each.variant.tensors)
        is_sharded = bool(self._control.largest(is_sharded)[0])
        if not is_sharded and is_last:
            # In memory first, so that a stop need not wait for the volume. Unless one comes, that is not flushed.
            is_safe = is_saved or self._saver.to_memory(draft(False), Occasion.HELD)
            whole = draft(True)
            if self._saver.to_volume(whole, is_told_to_stop if is_safe else lambda: False):
                self._last = Manifest(self._saver.directory / whole.name, step, whole.about, {WHOLE: None})  # type: ignore[dict-item]
            else:
                self._last = self._last._replace(step=step, about=whole.about, files={})
            return
        if not is_saved:
            self._save(draft(False), Occasion.ASKED)
        if not is_sharded and self._control.rank == 0:
            export.later(self, self._last.path, own, self._saver.pulse)

    def _save(self, draft: Unsaved, occasion: Occasion) -> None:
        is_saved = self._saver.save(draft, occasion)
        # The timer's snapshot may be dropped before it is flushed, so it stands in for no later save.
        if is_saved and (occasion is not Occasion.TIMER or draft.step == self._saver.saved_step):
            self._last = Manifest(self._saver.directory / draft.name, draft.step, draft.about, {})

    def _drafting(self, step: int, calls: dict[str, Any]) -> tuple[Callable[[bool], Unsaved], dict[str, Captured]]:
        """What makes a draft, with state.pt or without."""
        began, saver, rank = time.monotonic(), self._saver, self._control.rank
        saver.wait()
        # On every rank, since a state_dict may be a collective.
        captured = {
            name: each for name, each in self._capture(self.parts).items() if not rank or name not in self._bookkeeping
        }
        own = (
            {name: each.variant for name, each in captured.items()},
            saver.files_at_hand(),
            fresh_name(step),
            fresh_name(step),
        )
        by_rank, at_hand, *names = zip(*self._control.gather(own))
        claims = {file: holder for holder, files in enumerate(at_hand) for file in files} if saver.is_shared else None
        everything = {name: 0 for each in by_rank for name in each}
        compared = (name for name in everything if name not in self._bookkeeping)
        per_rank = {name: kind for name in compared if (kind := difference([each.get(name) for each in by_rank]))}
        bound = [name for name in everything if not self._can_resize(name, per_rank.get(name))]
        about = {"shape": self.shapes[0], "threads": self._threads, "calls": calls, "per_rank": per_rank}
        about |= {"bookkeeping": self._bookkeeping, "own_size": bound}
        self.fits_only_its_size, earlier = bool(bound), self._pieces
        self._pieces = {
            piece for each in by_rank for part in each.values() for entry in part.tensors for piece in entry.pieces
        }

        def draft(is_whole: bool) -> Unsaved:
            whole = [name for name in by_rank[0] if name not in OWN] if is_whole else None
            layout = Layout(by_rank, earlier, claims, whole)
            contents = layout.contents(rank, captured)
            sizes = {name: layout.sizes[name] for name in contents}
            if WHOLE in sizes:
                sizes[WHOLE] = sum(entry.size for name in whole or () for entry in by_rank[0][name].tensors)
            return Unsaved(names[is_whole][0], step, about, contents, sizes, began)

        return draft, captured

    def _capture(self, names: Collection[str]) -> dict[str, Captured]:
        captured = {}
        for name in names:
            model = self.models.get(name, nn.Module())
            roles = {key: "buffer" for key, _ in model.named_buffers(remove_duplicate=False)}
            roles |= {
                key: "frozen" for key, each in model.named_parameters(remove_duplicate=False) if not each.requires_grad
            }
            captured[name] = Captured(self.parts[name].state_dict(), roles)
            self._saver.pulse()
        return captured

    def _can_resize(self, name: str, kind: str | None) -> bool:
        part = self.parts.get(name)
        if name == BATCHES and not getattr(part, "fits_any_size", True):
            return False
        return kind != "all" or (hasattr(part, "merge_ranks") and getattr(part, "fits_any_size", True))

    def _restore(self, saved: Saved) -> Manifest:
        manifest, control = saved.manifest, self._control
        about, where = manifest.about, f"{'the snapshot' if saved.is_snapshot else 'the checkpoint'} {manifest.path}"
        if about.get("shape") != self.shapes[0]:
            raise SettingsError(
                f"{where} is from another model, or holds other objects than {', '.join(self.shapes[0])}. Restore the "
                "model, or use a new experiment or directory. The checkpoint was left as it is."
            )
        per_rank = {name: kind for name, kind in about.get("per_rank", {}).items() if name not in self._bookkeeping}
        bound = [name for name in about.get("own_size", ()) if name not in self._bookkeeping]
        bound += [name for name, kind in per_rank.items() if not self._can_resize(name, kind)]
        if bound and (ranks := len(about["threads"])) != control.size:
            what = "the place in the data" if bound[0] == BATCHES else repr(bound[0])
            fix = "" if bound[0] in OWN else f", or if rank 0's copy will do, give Loop bookkeeping=[{bound[0]!r}]"
            raise OtherSize(
                f"{what} differs between the {ranks} ranks that saved {manifest.path}, so it cannot be restored on "
                f"{control.size}. Resume on {ranks} ranks{fix}. The checkpoint was left as it is.",
                ranks,
            )
        stored = open_saved(saved, control, self._saver.pulse)
        self.settings.load_state_dict(stored.read({SETTINGS: self._rank_in(stored, SETTINGS)}).get(SETTINGS, {}))
        self._stored, self._is_large = stored, sum(each.size for each in manifest.files.values()) > _IN_PLACE_BYTES
        # Such an optimizer is loaded once the script has added the groups that it adds again.
        waiting = [name for name in self.parts if self.settings.lacks_groups(name)]
        self._load(
            [name for name in self.parts if name not in (SETTINGS, *waiting, GRADIENTS * bool(waiting))],
            applies_settings=True,
        )
        if stored.ranks == control.size:
            self._threads = about["threads"]
            torch.set_num_threads(self._threads[control.rank])
        elif buffers := [name for name, kind in per_rank.items() if kind == "buffers"]:
            control.say(
                f"the number of ranks has changed, so every rank takes rank 0's buffers of {', '.join(buffers)}, "
                "such as BatchNorm's statistics"
            )
        self.fits_only_its_size = bool(bound)
        self._last = manifest._replace(about={**about, "calls": {"breaks": [], **about.get("calls", {})}})
        return manifest

    def _load(self, names: list[str], *, applies_settings: bool) -> None:
        stored = self._stored
        assert stored
        per_rank = stored.saved.manifest.about.get("per_rank", {}) if stored.ranks != self._control.size else {}
        merged = [name for name in names if per_rank.get(name) == "all" and name not in self._bookkeeping]
        targets = Targets(self.parts, self.objects, fills_models=self._is_large)
        trees = stored.trees({name: self._rank_in(stored, name) for name in names if name not in merged})
        loaded = {name: targets.fill(name, trees[name]) for name in names if name in trees}
        stored.finish()
        for name in merged:
            by_rank = (stored.read({name: rank}).get(name, {}) for rank in range(stored.ranks))
            loaded[name] = self.parts[name].merge_ranks(by_rank)  # type: ignore[attr-defined]
        for name in (name for name in names if name in loaded):
            self.parts[name].load_state_dict(values.decoded(loaded.pop(name)))
        if applies_settings:
            self.settings.apply()
        self._as_loaded |= {name: each.variant for name, each in self._capture(names).items()}
        self._pieces = {piece for each in self._as_loaded.values() for entry in each.tensors for piece in entry.pieces}

    def _rank_in(self, stored: Stored, name: str) -> int:
        return self._control.rank if stored.ranks == self._control.size and name not in self._bookkeeping else 0


def _describe(model: Stateful) -> str:
    shapes = [(key, tuple(getattr(value, "shape", ()))) for key, value in model.state_dict().items()]
    return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]
