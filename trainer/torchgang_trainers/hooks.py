"""Attaches to a trainer whenever a script calls one. Until then it imports none, and not PyTorch."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from torchgang_runtime import contract

# By module: its Trainer's method, what attaches to that, and the oldest and the newest release that were run.
_TRAINERS = {
    "transformers.trainer": ("train", ".transformers_training", (4, 57), (5, 27)),
    "lightning.pytorch.trainer.trainer": ("fit", ".lightning_training", (2, 2), (2, 6)),
    "pytorch_lightning.trainer.trainer": ("fit", ".lightning_training", (2, 2), (2, 6)),
}
_calls: list[None] = []


def attach_to_trainers() -> None:
    """To those that are imported already, and to the others when they are."""
    patches: dict[str, Callable[[ModuleType], None]] = dict.fromkeys(_TRAINERS, _patch)
    if contract.is_set(contract.BUCKET_DIRS):
        patches["safetensors.torch"] = _save_without_renaming
    for name in patches.keys() & sys.modules.keys():
        patches.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(patches))


@contextlib.contextmanager
def left_alone() -> Iterator[None]:
    """No trainer is attached to within this block: an adapter has it already, or it is a callback's own."""
    _calls.append(None)
    try:
        yield
    finally:
        _calls.pop()


def say_left_alone(what: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"warning: torchgang is not tested with {what}, so it leaves this training alone", flush=True)


def _patch(module: ModuleType) -> None:
    name, home, oldest, newest = _TRAINERS[module.__name__]
    if not hasattr(getattr(module, "Trainer", None), name):
        return
    method, package, pid = getattr(module.Trainer, name), module.__name__.partition(".")[0], os.getpid()

    @functools.wraps(method)
    def attached(trainer: Any, *args: Any, **named: Any) -> Any:
        if _calls or os.getpid() != pid:
            return method(trainer, *args, **named)
        with left_alone():
            if attach := _attachment(package, home, oldest, newest):
                return attach(trainer, functools.partial(method, trainer), *args, **named)
            return method(trainer, *args, **named)

    setattr(module.Trainer, name, attached)


def _attachment(package: str, home: str, oldest: tuple[int, int], newest: tuple[int, int]) -> Any:
    version = getattr(sys.modules[package], "__version__", "")
    if not oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= newest:
        return say_left_alone(f"{package} {version}")
    if threading.current_thread() is not threading.main_thread():
        return say_left_alone("a Trainer outside the main thread")
    try:
        return importlib.import_module(home, __package__).attach
    except (ImportError, AttributeError) as error:
        return say_left_alone(f"these releases of PyTorch and its libraries ({error})")


def _save_without_renaming(module: Any) -> None:
    """safetensors renames each file that it saves, which Mountpoint for S3 cannot do."""
    import tempfile

    from torchgang_runtime import volume

    save, has_failed = module.serialize_file, False

    def by_way_of_the_pod(tensors: Any, filename: Any, *args: Any, **named: Any) -> None:
        nonlocal has_failed
        if not volume.is_on_bucket(Path(filename).resolve()):
            return save(tensors, filename, *args, **named)  # type: ignore[no-any-return]
        with contextlib.suppress(Exception):
            if not has_failed:
                return save(tensors, filename, *args, **named)  # type: ignore[no-any-return]
        has_failed = True
        with tempfile.TemporaryDirectory() as directory:
            save(tensors, str(draft := Path(directory, "draft")), *args, **named)
            with draft.open("rb") as source:
                volume.copy_new(source, Path(filename), lambda: None)

    module.serialize_file = by_way_of_the_pod


class _AfterImport:
    def __init__(self, patches: dict[str, Callable[[ModuleType], None]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, *where) for each in others)), None)
        # A loader of source files serves one module.
        if spec and hasattr(loader := spec.loader, "path"):
            execute = loader.exec_module  # type: ignore[union-attr]

            def execute_and_patch(module: ModuleType) -> None:
                del vars(loader)["exec_module"]
                execute(module)
                self._patches[name](module)

            vars(loader)["exec_module"] = execute_and_patch
        return spec
