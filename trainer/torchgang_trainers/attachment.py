"""One call of somebody's trainer: where it is saved, the ranks' votes, and what the launcher is told."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.saver import Occasion, Saver
from torchgang_checkpoint.state import OtherSize, State
from torchgang_checkpoint.vote import Vote, wait_for_size
from torchgang_runtime import contract
from torchgang_runtime.checkpoints import Manifest
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.progress import ProgressFile

# A date and a time, or a Unix time. ms-swift counts its starts before them.
_TIME = re.compile(r"(v\d+-)?(20\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T/]?[0-2]\d([-_:.]?[0-5]\d){1,2})?|\d{10})")


class Attachment:
    """Every rank must create it, and make the same calls."""

    def __init__(self, directory: Path, control: ControlGroup, *, is_asked_for: bool) -> None:
        """Unless the script has asked for it, a state that cannot be saved does not fail the run."""
        self.control, self.progress, self._is_asked_for = control, ProgressFile(0, 0), is_asked_for
        self.saver = Saver(directory, control, self.progress.beat)
        self.vote = Vote(self.saver)
        self.newest: Manifest | None = self.saver.load_newest(lambda saved: saved.manifest)
        self.state: State | None = None
        self.fits_only_its_size = False

    def restore(self) -> None:
        assert self.state and self.newest
        try:
            restored = self.state.restore()
        except OtherSize as error:
            wait_for_size(error, self.progress, self.control)
        if not restored or restored.path.name != self.newest.path.name:
            raise RuntimeError(f"step {self.newest.step} is damaged. The next start goes on from the one before.")
        self.state.settings.enter()
        self.state.undo_changes(is_final=True)

    def note(self, step: int, **fields: int) -> None:
        is_bound = self.fits_only_its_size or bool(self.state and self.state.fits_only_its_size)
        self.progress.write(step, self.saver.saved_step, needs_ranks=is_bound * self.control.size, **fields)

    def save(self, step: int, about: dict[str, Any], occasion: Occasion) -> None:
        try:
            if self.state:
                self.state.save(step, about, occasion)
        except SettingsError as error:
            if self._is_asked_for:
                raise
            self.state = None
            self.control.say(f"warning: torchgang saves no more of this training, because {error}")
        self.note(step)

    def stop(self, step: int, about: dict[str, Any]) -> NoReturn:
        self.save(step, about, Occasion.STOP)
        self.saver.wait()
        # torchrun gives a worker only so long once its sibling has exited.
        self.control.barrier()
        self.control.exit_stopped(self.saver.describe_stop(step) if self.state else "told to stop")

    @contextlib.contextmanager
    def training(self, step: int, total: int) -> Iterator[None]:
        self.progress.note(resumed=step, total=total)
        if step:
            self.control.say(f"resumed from step {step}")
        try:
            with self.vote.listening():
                yield
        finally:
            self.saver.wait()
            now = self.progress.progress
            self.note(max(step, now.step), has_left=not 0 < now.total <= now.step)


def directory_for(name: str, control: ControlGroup) -> Path:
    """For the next call of a trainer whose own output is `name`. Each start of the command gets the same ones."""
    experiment = Path(os.environ[contract.OUTPUT_DIR])
    place = Path(name).absolute()
    place = next((place.relative_to(each) for each in (experiment, Path.cwd()) if place.is_relative_to(each)), place)
    key = hashlib.sha256(os.fsencode(_TIME.sub("", str(place)))).hexdigest()[:8]
    if control.rank == 0:
        # In a file, since a command may run several scripts.
        (status := Path(os.environ[contract.STATUS_DIR])).mkdir(parents=True, exist_ok=True)
        with (status / f"calls-{key}").open("ab") as calls:
            key += f"-{calls.write(b'.') and calls.tell()}"
    return experiment / "_trainer" / control.gather(key)[0] / "checkpoints"


def replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Until the stack is closed."""
    own = vars(owner)
    stack.callback(*((own.__setitem__, name, own[name]) if name in own else (own.pop, name, None)))
    own[name] = value


def wrap(stack: contextlib.ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` is given the method, and then its arguments."""
    replace(stack, owner, name, functools.partial(wrapper, getattr(owner, name)))


def publish(values: Mapping[str, Any]) -> None:
    """The numbers in a trainer's log, which may hold anything."""
    numbers = {}
    for name, value in values.items():
        with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
            if isinstance(name, str) and not isinstance(value, (str, bytes)):
                numbers[name] = float(value.item() if hasattr(value, "item") else value)
    publish_metrics(numbers)
