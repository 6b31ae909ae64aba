"""One generation's care of an unchanged script's files: keep everything, and put back only checkpoints."""

from __future__ import annotations

import contextlib
import math
import re
import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path

from torchgang_gang.settings import ResumeRule
from torchgang_runtime import volume

from . import resume
from .files import (
    Files,
    checkpoint_part,
    files_below,
    files_of,
    holds_weights,
    is_named_as_log,
    is_temporary,
    is_torn,
    listed,
    may_be_log,
)
from .processes import OpenFiles
from .resume import Choice
from .save_watcher import Look, Matches, SaveWatcher
from .saves import ON_VOLUME, FileChanged, SavedFile, Saves, ScriptSave
from .working_folder import WorkingFolder, kept_in

# Between two copies of what is written beside the code. Within these bounds, copying takes a tenth of the time.
LEAST_SECONDS, MOST_SECONDS = 10.0, 180.0
_BEST = re.compile(r"(^|[/._-])best([/._-]|$)", re.IGNORECASE)

Advance = Callable[[], None]


def matches_in(root: Path, rule: ResumeRule | None, written: Callable[[], Files], shipped: Collection[str]) -> Matches:
    """Beside the code, or in its mirror. With no rule, what has a name such as checkpoints commonly have."""
    if rule:
        found = resume.find(root, rule.checkpoint)
        own = written() if found else {}
    else:
        own = written()
        parts = {checkpoint_part(name) for name in own if name not in shipped or holds_weights(name)} - {""}
        found = {part: files_of(root, part) for part in parts if not is_temporary(Path(part).name)}
    found = {match: {name: each for name, each in files.items() if name in own} for match, files in found.items()}
    return {match: files for match, files in found.items() if files}


class ScriptFiles:
    def __init__(
        self, rule: ResumeRule | None, saves: Saves, folder: WorkingFolder | None, say: Callable[[str], None]
    ) -> None:
        self._rule, self._saves, self._folder, self._say = rule, saves, folder, say
        self._on_volume: SaveWatcher | None = None
        self._beside_code: SaveWatcher | None = None
        self._place = self._generation = self._keep = 0
        self._logs: set[str] = set()
        self._seen: Files = {}
        self._mirror_at = self._volume_at = 0.0
        self._wants_copy = False

    def begin(self, choice: Choice, generation: int, place: int, pods: int, advance: Advance) -> str:
        """Returns the checkpoint to name in the command."""
        self._generation, self._place, self._keep = generation, place, 2 + (pods > 1)
        # The first pod goes first, so that the others find there what they all have.
        self._mirror_at = time.monotonic() + LEAST_SECONDS * (3 if place else 1)
        root, folder, rule = self._saves.experiment, self._folder, self._rule
        if folder:
            own = self._put_back(folder, choice, advance)
            self._beside_code = SaveWatcher(
                folder.code, lambda: matches_in(folder.code, rule, folder.written, folder.shipped), own, generation
            )
        if rule:
            last = choice.save if choice.save.place == ON_VOLUME else ScriptSave()
            last = last._replace(generation=generation, is_watched=False, is_set_aside=False, name="")
            self._on_volume = SaveWatcher(root, lambda: resume.find(root, rule.checkpoint), last, generation)
            if last.files and not place:
                self._on_volume.last = self._saves.commit(last._replace(files=_without_copies(last)))
                self._wants_copy = len(resume.find(root, rule.checkpoint)) == 1 or not re.search(r"\d", last.match)
        home = folder.code if folder and choice.save.place != ON_VOLUME else root
        return str(home / choice.save.match) if choice.save.files else ""

    def is_saving(self, open_files: Collection[str]) -> bool:
        looks = (each.look(open_files) for each in (self._beside_code, self._on_volume) if each)
        # Also for a script that finds its checkpoints on the volume by itself.
        unwatched = (name for name in open_files if name.startswith(f"{self._saves.experiment.resolve()}/"))
        return any(look.is_saving for look in looks) or (not self._rule and any(map(holds_weights, unwatched)))

    def watch(self, open_files: Collection[str] | None, advance: Advance, on_checkpoint: Callable[[], None]) -> None:
        """With no `open_files`, the workers are gone."""
        is_due = not self._place and (open_files is None or time.monotonic() >= self._volume_at)
        for watcher in filter(None, (self._beside_code, self._on_volume if is_due else None)):
            began, look = time.monotonic(), watcher.look(open_files)
            if watcher is self._on_volume and (seconds := time.monotonic() - began) > 0.05:
                self._volume_at = time.monotonic() + min(10 * seconds, MOST_SECONDS / 6)
            with contextlib.suppress(FileChanged):
                if look.fresh and not look.is_saving:
                    if watcher.accept(look, self._record(watcher, look, open_files, advance)):
                        on_checkpoint()
                elif look.fresh and open_files is None and watcher is self._on_volume:
                    self._saves.commit(watcher.describe(look, whole_set=False))
        if self._on_volume and self._wants_copy and open_files is not None:
            with contextlib.suppress(FileChanged):
                self._copy_on_volume(self._on_volume.last, advance)

    def mirror_if_due(self, advance: Advance, on_checkpoint: Callable[[], None]) -> None:
        watched_at = began = time.monotonic()

        def watch_meanwhile() -> None:
            """A data set may take longer to copy than the pod will live."""
            nonlocal watched_at
            advance()
            if time.monotonic() - watched_at > LEAST_SECONDS / 5:
                self.watch(OpenFiles(), advance, on_checkpoint)
                watched_at = time.monotonic()

        if began >= self._mirror_at:
            self.mirror(OpenFiles(), watch_meanwhile)
            self._mirror_at = time.monotonic() + min(max(10 * (time.monotonic() - began), LEAST_SECONDS), MOST_SECONDS)

    def mirror(self, open_files: Collection[str] | None, advance: Advance, seconds: float = math.inf) -> list[str]:
        """Returns what was left out. With no `open_files` the script has succeeded, and no file is unfinished.

        All but models get `seconds`.
        """
        folder, watcher = self._folder, self._beside_code
        if not folder or not watcher:
            return []
        files = folder.written()
        left_out = [name for name in files if open_files is not None and not self._is_whole(folder, name, open_files)]
        stored = {each.name: each for each in watcher.last.files if each.copy and files.get(each.name) == each.version}
        copies = {name: self._saves.experiment / each.copy for name, each in stored.items()}
        whole = {name: files[name] for name in files.keys() - left_out}

        def in_time() -> None:
            advance()
            if time.monotonic() > until:
                raise FileChanged

        left_out += folder.mirror({name: each for name, each in whole.items() if holds_weights(name)}, copies, advance)
        until = time.monotonic() + seconds
        left_out += folder.mirror(
            {name: each for name, each in whole.items() if not holds_weights(name)}, copies, in_time
        )
        folder.remove_gone(files, left_out, advance)
        return [name for name in left_out if not is_temporary(name) or open_files is None]

    def _is_whole(self, folder: WorkingFolder, name: str, open_files: Collection[str]) -> bool:
        path = folder.code / name
        return may_be_log(name) or not (is_temporary(name) or str(path.resolve()) in open_files or is_torn(path))

    def _record(
        self, watcher: SaveWatcher, look: Look, open_files: Collection[str] | None, advance: Advance
    ) -> ScriptSave:
        saves, folder = self._saves, self._folder
        if watcher is self._on_volume or not folder:
            save = watcher.describe(look, whole_set=False)
            is_overwritten = not look.fresh.keys().isdisjoint(watcher.last.versions)
            self._wants_copy = is_overwritten or len(look.matches) == 1
            advance()
            save = saves.commit(save)
            saves.prune(ON_VOLUME, 2)
            return save
        files = folder.written()
        # A log has a telling name, or is seen open or growing. Then it belongs with the checkpoint, unlike data.
        for name in filter(may_be_log, files):
            is_open = str((folder.code / name).resolve()) in (open_files or ())
            if is_open or is_named_as_log(name) or self._seen.get(name, files[name]).size < files[name].size:
                self._logs.add(name)
        self._seen = files
        save = watcher.describe(look, whole_set=True)._replace(place=self._place, logs=tuple(sorted(self._logs)))
        save = saves.copied(save, folder.code, watcher.last.files, advance)
        companions = [name for name in files if name in self._logs or _BEST.search(name)]
        folder.mirror(
            {name: files[name] for name in companions if self._is_whole(folder, name, open_files or ())}, {}, advance
        )
        folder.remove_gone(files, (), advance)
        save = saves.commit(save)
        saves.prune(self._place, self._keep)
        return save

    def _copy_on_volume(self, save: ScriptSave, advance: Advance) -> None:
        """The script may write over the only good one. It must never lack room for that because of our copy."""
        saves, size = self._saves, sum(each.version.size for each in save.files)
        known = [entry for each in saves.read() if not each.is_set_aside for entry in each.files]
        if shutil.disk_usage(saves.experiment).free > 3 * size or volume.is_on_bucket(saves.experiment):
            saves.commit(saves.copied(save, saves.experiment, known, advance))
            saves.prune(ON_VOLUME, 2)
        else:
            self._say(f"warning: the output volume has no room for a spare copy of {save.match}")
        self._wants_copy = False

    def _put_back(self, folder: WorkingFolder, choice: Choice, advance: Advance) -> ScriptSave:
        """Returns this pod's own part."""
        experiment, cut = self._saves.experiment, choice.beside_code
        own = next((each for each in cut if each.place == self._place), ScriptSave())
        entries = {entry.name: entry for entry in sorted((e for each in cut for e in each.files), key=lambda e: e[1])}
        entries |= {entry.name: entry for entry in own.files if entry.name in own.fresh}
        kept = kept_in(experiment, self._place)
        volume.finish_copies(kept)
        there = files_below(kept)
        asked = (resume.find(kept, pattern) for pattern in (self._rule.also if self._rule else ()))
        also = {name for matches in asked for files in matches.values() for name in files}
        if choice.save.files:
            self._logs = {*own.logs, *filter(is_named_as_log, there)}
            also |= {
                name for name in there if name not in folder.shipped and (name in self._logs or _BEST.search(name))
            }
        owned = [entries[each.name] for each in own.files]
        owned += [SavedFile(name, there[name], f"{kept.name}/{name}") for name in also & there.keys() - entries.keys()]
        if (
            not own.name and self._place
        ):  # the results are all that there is, and this pod's own differ from the first's
            owned += [SavedFile(name, there[name], f"{kept.name}/{name}") for name in entries.keys() & there.keys()]
        folder.reset(self._place, owned, entries.values(), advance)
        back = {*entries, *(each.name for each in owned)}
        if not self._place:
            self._say_what_is_back(back, there.keys() - back - folder.shipped.keys())
        own = own._replace(generation=self._generation, is_watched=False, files=tuple(owned[: len(own.files)]))
        if own.files and not own.name:  # the results are about to be written over
            return self._saves.commit(self._saves.copied(own, folder.code, (), advance))
        return self._saves.commit(own._replace(name="")) if own.files else own

    def _say_what_is_back(self, back: Collection[str], missing: Collection[str]) -> None:
        if back:
            self._say(f"put back beside the code: {listed(back)}")
        if missing:
            name = min(missing, key=lambda name: (not holds_weights(name), name))
            pattern = re.sub(r"\d+", "*", name)
            line = (
                f"add `also: [{pattern!r}]` to `resume`" if self._rule else f"set `resume: {{checkpoint: {pattern!r}}}`"
            )
            self._say(
                f"kept in {kept_in(Path(), 0)}/, and not put back: {listed(missing)}. If the script needs such a "
                f"file to go on, {line} in the Run."
            )


def _without_copies(save: ScriptSave) -> tuple[SavedFile, ...]:
    return tuple(each._replace(copy="") for each in save.files)
