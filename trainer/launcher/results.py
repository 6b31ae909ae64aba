"""Makes a pod's results whole on the volume, which must come before the run counts as finished."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path

from torchgang_runtime import contract, volume

from .log import Log

KEPT_IN = "working-folder"


class _Dropped(Exception):
    pass


class Results:
    """Includes what a script writes beside its code, as in torch.save(model, "model.pt"), which goes with the pod."""

    def __init__(self, env: dict[str, str], log: Log) -> None:
        self._experiment, self._log = Path(env[contract.OUTPUT_DIR]), log
        # Any other code directory is read-only, or the user's own volume.
        self._code = Path(env[contract.CODE_DIR]) if contract.SOURCE_DIR in env else None
        self._before = self._files()

    def keep(self, node_rank: int, dropped: threading.Event, on_block: Callable[[], None]) -> str:
        """Why they are not whole, or nothing. It tries until it knows, or until `dropped` is set."""

        def advance() -> None:
            if dropped.is_set():
                raise _Dropped
            on_block()

        new = sorted(name for name, written in self._files().items() if self._before.get(name) != written)
        # Only the first pod's: each of a hundred pods may have downloaded the same data set.
        if node_rank > 0:
            self._warn(new, "they are lost with this pod")
            return ""
        has_failed = False
        while not dropped.is_set():
            try:
                self._copy(new, advance)
            except _Dropped:
                break
            except contract.SettingsError as error:
                return str(error)
            except OSError as error:
                if not has_failed:
                    self._log.say(f"warning: the output volume fails, and is tried again: {error}")
                # Or a copy that always fails at its end would seem to advance for ever.
                has_failed, on_block = True, lambda: None
                dropped.wait(1)
            else:
                self._warn(new, f"they are copied to {KEPT_IN}/ in the results, but an eviction would have lost them")
                return ""
        return "the copy was cut short"

    def _copy(self, names: list[Path], advance: Callable[[], None]) -> None:
        for name in names:
            assert self._code
            try:
                source = (self._code / name).open("rb")
            except OSError as error:
                raise contract.SettingsError(f"cannot read {name}: {error.strerror}.") from None
            with source, volume.writing_to(self._experiment / KEPT_IN / name):
                volume.copy_whole(source, self._experiment / KEPT_IN / name, advance)
        # A disk holds writes back on the one node that has it. A network volume has taken them as each file closed.
        with volume.writing_to(self._experiment):
            self._experiment.mkdir(parents=True, exist_ok=True)
            volume.flush(self._experiment)

    def _warn(self, names: list[Path], outcome: str) -> None:
        if names:
            listed = ", ".join(map(str, names[:3])) + (f" and {len(names) - 3} more" if names[3:] else "")
            fix = f"Write to ${contract.OUTPUT_DIR}."
            self._log.say(f"warning: files were written beside the code ({listed}): {outcome}. {fix}")

    def _files(self) -> dict[Path, int]:
        found = {}
        for directory, _, names in os.walk(self._code) if self._code else ():
            for path in (Path(directory, name) for name in names):
                if self._code and path.suffix != ".pyc" and not path.is_symlink() and path.is_file():
                    found[path.relative_to(self._code)] = path.stat().st_mtime_ns
        return found
