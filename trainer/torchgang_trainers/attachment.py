"""One call of somebody's trainer: where it is saved, the ranks' votes, and what the launcher is told."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch.distributed as dist

from torchgang_checkpoint.control_group import ControlGroup
from torchgang_checkpoint.saver import Occasion, Saver
from torchgang_checkpoint.state import OtherSize, State
from torchgang_checkpoint.vote import Vote, wait_for_size
from torchgang_runtime import contract
from torchgang_runtime.checkpoints import Manifest
from torchgang_runtime.contract import SettingsError
from torchgang_runtime.latest_metrics import publish_metrics
from torchgang_runtime.progress import ProgressFile

from .generators import RankValues, read_generators, set_generators
from .hooks import say_left_alone

Method = Callable[..., Any]
_HOME = "_trainer"  # with this first letter, push_to_hub leaves it out
# A date and a time, or a Unix time. ms-swift counts its starts before them.
_TIME = re.compile(r"(v\d+-)?(20\d\d[-_.]?[01]\d[-_.]?[0-3]\d([-_T/]?[0-2]\d([-_:.]?[0-5]\d){1,2})?|\d{10})")


class Sizes(NamedTuple):
    ranks: int
    rows: int  # in one rank's batch
    accumulation: int

    @property
    def batch(self) -> int:
        return self.ranks * self.rows * self.accumulation


class Attachment:
    """Every rank must create it, and make the same calls."""

    def __init__(self, directory: Path, control: ControlGroup, *, is_asked_for: bool) -> None:
        """Unless the script has asked for it, a state that cannot be saved does not fail the run."""
        self.control, self.progress, self._is_asked_for = control, ProgressFile(0, 0), is_asked_for
        self.saver = Saver(directory, control, self.progress.beat)
        self.vote = Vote(self.saver)
        self.newest: Manifest | None = self.saver.load_newest(lambda saved: saved.manifest, says=False)
        self.state: State | None = None
        self.own, self.fits_only_its_size = RankValues(control.rank), False

    def hold(self, objects: Callable[[], dict[str, Any]], bookkeeping: Collection[str]) -> None:
        """Before any checkpoint is loaded, while the optimizers and schedulers have the script's own settings."""
        with self._or_giving_up():
            self.state = State(objects(), {"trainer.rank": self.own}, bookkeeping, self.saver)
            self.state.settings.enter()
            self._parameters = self._names_of_parameters()

    def keep_batch(self, saved: Mapping[str, Any], own: Sizes, *, may_accumulate: bool = True) -> tuple[Sizes, Sizes]:
        """The sizes whose global batch is kept, and those to go on with. `own` are the script's."""
        if saved and not saved["fits_any_size"] and (ranks := saved["sizes"][0]) != own.ranks:
            with contextlib.suppress(SettingsError):
                wait_for_size(OtherSize("", ranks), self.progress, self.control)
            self.control.say(f"warning: the place in the data is for {ranks} ranks, so rows may be repeated or skipped")
        # A script may choose another batch for this size by itself.
        if not saved or not saved["fits_any_size"] or not may_accumulate or saved["first"][1:] != list(own[1:]):
            return own, own
        first = Sizes(*saved["first"])
        return first, own._replace(accumulation=max(1, round(first.ranks * first.accumulation / own.ranks)))

    def tell_of_batch(self, before: Sizes, now: Sizes, setting: str) -> None:
        if now != before:
            is_kept, ranks = now.batch == before.batch, f"{now.ranks} rank{'s' * (now.ranks > 1)}"
            change = f"stays {now.batch}" if is_kept else f"has changed from {before.batch} to {now.batch}"
            self.control.say(f"the global batch {change}, with {setting}={now.accumulation} on {ranks}")
            self.progress.note(**{} if is_kept else {"batch": now.batch, "batch_before": before.batch})

    def restore(self) -> None:
        assert self.state and self.newest
        try:
            restored = self.state.restore()
        except OtherSize as error:
            wait_for_size(error, self.progress, self.control)
        if not restored or restored.path.name != self.newest.path.name:
            raise RuntimeError(f"step {self.newest.step} is damaged. The next start goes on from the one before.")

    def undo_changes(self) -> None:
        """Those since `restore`. It also adds the groups of parameters that training had added."""
        assert self.state
        self.state.undo_changes(is_final=True)

    def note(self, step: int, **fields: int) -> None:
        is_bound = self.fits_only_its_size or bool(self.state and self.state.fits_only_its_size)
        self.progress.write(step, self.saver.saved_step, needs_ranks=is_bound * self.control.size, **fields)

    def save(self, step: int, about: dict[str, Any], occasion: Occasion) -> None:
        with self._or_giving_up():
            if self.state and self._parameters != self._names_of_parameters():
                raise SettingsError("the model has other parameters than it began with, so a new start cannot load it.")
            if self.state:
                before = read_generators()  # a script's hooks may draw from them
                self.state.save(step, about, occasion)
                set_generators(before)
        self.note(step)

    def stop(self, step: int, about: dict[str, Any]) -> NoReturn:
        self.save(step, about, Occasion.STOP)
        self.leave(step)

    def leave(self, step: int) -> NoReturn:
        self.saver.wait()
        # torchrun gives a worker only so long once its sibling has exited.
        self.control.barrier()
        self.control.exit_stopped(self.saver.describe_stop(step) if self.state else "told to stop")

    @contextlib.contextmanager
    def training(self, step: int, total: int, *, has_resumed: bool) -> Iterator[None]:
        self.progress.note(resumed=step, total=total)
        if has_resumed:
            self.control.say(f"resumed from step {step}")
        try:
            with self.vote.listening():
                yield
        finally:
            self.saver.wait()
            now = self.progress.progress
            self.note(max(step, now.step), has_left=not 0 < now.total <= now.step)

    @contextlib.contextmanager
    def _or_giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_a_fault = re.search(f"{contract.PEER_LOST}|{contract.GPU_OUT_OF_MEMORY}", repr(error))
            if self._is_asked_for or is_a_fault or (self.newest and not self.state):
                raise
            self.state = None
            self.control.say(f"warning: torchgang saves no more of this training: {error}")

    def _names_of_parameters(self) -> list[str]:
        models = self.state.models.values() if self.state else ()
        return [name for model in models for name, _ in model.named_parameters()]


def attachment_for(name: str) -> Attachment | None:
    """For the next call of a trainer whose own output is `name`, unless the ranks cannot be saved together."""
    ranks = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
    if ranks < int(os.environ.get("WORLD_SIZE", "1")):
        say_left_alone("ranks that do not train together")
        return None
    try:
        control = ControlGroup()
    except RuntimeError as error:
        if Path(os.environ[contract.OUTPUT_DIR], _HOME).exists():  # it would start from step 0
            raise
        say_left_alone(f"ranks that gloo cannot connect ({error!s:.100})")
        return None
    attachment = Attachment(_directory_for(name, control), control, is_asked_for=False)
    if (source := os.environ.get(contract.INIT_FROM)) and not attachment.newest and source not in " ".join(sys.argv):
        control.say("warning: initFrom loads no weights into a Trainer. Give the script {{init_from}} as its model.")
    return attachment


def _directory_for(name: str, control: ControlGroup) -> Path:
    """Each start of the command gets the same ones."""
    experiment = Path(os.environ[contract.OUTPUT_DIR])
    place = Path(name).absolute()
    place = next((place.relative_to(each) for each in (experiment, Path.cwd()) if place.is_relative_to(each)), place)
    key = hashlib.sha256(os.fsencode(_TIME.sub("", str(place)))).hexdigest()[:8]
    if control.rank == 0:
        # In a file, since a command may run several scripts.
        (status := Path(os.environ[contract.STATUS_DIR])).mkdir(parents=True, exist_ok=True)
        with (status / f"calls-{key}").open("ab") as calls:
            key += f"-{calls.write(b'.') and calls.tell()}"
    return experiment / _HOME / control.gather(key)[0] / "checkpoints"


def replace(stack: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Until the stack is closed."""
    own = vars(owner)
    stack.callback(*((own.__setitem__, name, own[name]) if name in own else (own.pop, name, None)))
    own[name] = value


def wrap(stack: contextlib.ExitStack, owner: Any, name: str, wrapper: Method) -> None:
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
