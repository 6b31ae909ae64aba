"""Keeps a script from ending in success without having trained: by a second Loop, or by a resume that falls short."""

from __future__ import annotations

import atexit
import os
import sys
import weakref
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError

# By directory, the Loop that has trained there to the end. One that was stopped is not listed: another may resume it.
_finished: dict[Path, FolderUse] = {}
# By directory, the step of a checkpoint from the middle of a call that the script has yet to reach.
_unreached: dict[Path, int] = {}


class FolderUse:
    def __init__(self, folder: Path, models: Iterable[nn.Module]) -> None:
        self._folder = folder.resolve()
        self._models = weakref.WeakSet(models)
        self._earlier = _finished.get(self._folder)

    def begin(self, *, has_resumed: bool, has_work: bool) -> str | None:
        """Before each call of `steps` or `batches`. Returns a warning, if there is one."""
        other = _finished.get(self._folder, self)
        problem = f"another Loop of this script has already trained in {self._folder}"
        fix = 'Give each its own directory, as in Loop(state, folder=f"{output}/fold-{number}").'
        is_new_model = other is not self and has_resumed and set(self._models) != set(other._models)
        # Outside a pod a new model may be a notebook's cell that is run again, to train for longer.
        in_pod = contract.STATUS_DIR in os.environ
        if other is not self and (
            other is not self._earlier or (has_resumed and not has_work) or (is_new_model and in_pod)
        ):
            raise SettingsError(f"{problem}, and this one would take its checkpoints for its own. {fix}")
        _finished.pop(self._folder, None)
        _unreached.pop(self._folder, None)
        return f"warning: {problem}, and this one goes on from its weights. {fix}" if is_new_model else None

    def end(self) -> None:
        _finished[self._folder] = self

    def expect_another_call(self, step: int) -> None:
        _unreached[self._folder] = step
        atexit.unregister(_fail_if_unreached)
        atexit.register(_fail_if_unreached)


def _fail_if_unreached() -> None:
    # A crash or a stop is no success, and the launcher must be free to start the script again.
    if not _unreached or hasattr(sys, "last_value") or contract.EXITS_AT_ONCE in os.environ:
        return
    print(
        f"error: the script has ended before the call of steps or batches in which step {max(_unreached.values())} was "
        "saved, so its training is unfinished. A resume repeats the code between the finished epochs, and that may "
        "have stopped early. Write the outer loop as `for epoch in loop.epochs(N)`.",
        file=sys.stderr,
        flush=True,
    )
    if contract.STATUS_DIR in os.environ:
        os._exit(contract.EXIT_WRONG_SETTINGS)  # the only way in which an exit handler can set the status
