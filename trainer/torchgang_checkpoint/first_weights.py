"""`initFrom`: the models' weights from another experiment's newest checkpoint, and nothing else of it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from torchgang_runtime import contract
from torchgang_runtime.contract import SettingsError

from .exchange import Saved
from .old_formats import open_saved
from .saver import Saver
from .state import State
from .storage import Places
from .targets import Targets
from .values import decoded

T = TypeVar("T")
BY_ITSELF = f"A script that loads its first weights itself removes {contract.INIT_FROM} from os.environ beforehand."
_MOST_NAMED = 6


def from_source(own: Path, usual: str, load: Callable[[Path], T | None]) -> T | None:
    """It is looked for where this script keeps its `own` checkpoints, and then in the `usual` directory."""
    if not (experiment := os.environ.get(contract.INIT_FROM)):
        return None
    own, output = own.resolve(), Path(os.environ.get(contract.OUTPUT_DIR, ".")).resolve()
    places = [own.relative_to(output)] if own.is_relative_to(output) else []
    directories = list(dict.fromkeys(Path(experiment, place) for place in (*places, Path(usual))))
    if found := next(filter(None, map(load, directories)), None):
        return found
    raise SettingsError(
        f"initFrom finds no checkpoint of torchgang_loop in {' or '.join(map(str, directories))}. Name an experiment "
        f"that has saved one. {BY_ITSELF}"
    )


def load_first_weights(state: State, saver: Saver) -> None:
    """A tensor that is new or has another shape, such as a new classifier, keeps its value."""
    control = saver.control

    def load(saved: Saved) -> Path:
        path, stored = saved.manifest.path, open_saved(saved, control, saver.pulse)
        theirs = [name for name, shape in saved.manifest.about["shape"].items() if shape]
        sources = {name: name for name in state.models if name in theirs}
        sources = dict(zip(state.models, theirs)) if len(state.models) == len(theirs) == 1 else sources
        # Each stage of a pipeline has its own.
        is_own = stored.ranks == control.size and "all" in map(saved.manifest.about.get("per_rank", {}).get, theirs)
        trees, fitting = stored.trees(dict.fromkeys(sources.values(), control.rank * is_own)), dict[str, Any]()
        fresh, sizes = [name for name in state.models if name not in sources], {True: 0, False: 0}
        for name, source in sources.items():
            for key, value in state.parts[name].state_dict().items():
                fits = key in trees[source] and _shape(trees[source][key]) == _shape(value)
                sizes[fits] += math.prod(_shape(value))
                fitting.setdefault(name, {}).update({key: trees[source][key]} if fits else {})
                fresh += [] if fits else [f"{name}.{key}"]
        listed = ", ".join(fresh[:_MOST_NAMED]) + f" and {len(fresh) - _MOST_NAMED} more" * (len(fresh) > _MOST_NAMED)
        if sizes[True] <= sizes[False]:
            raise SettingsError(
                f"initFrom's checkpoint {path} is from another model: its {', '.join(theirs) or 'state'} has no "
                f"weights of the name and shape of {listed or 'any model'}. Name another experiment. {BY_ITSELF}"
            )
        targets = Targets(state.parts, state.objects, fills_models=True)
        loaded = {name: targets.fill(name, tree) for name, tree in fitting.items()}
        stored.finish()
        for name, tree in loaded.items():
            state.parts[name].load_state_dict(decoded(tree), strict=False)  # type: ignore[call-arg]
        control.say(f"the first weights are those of {path}")
        if fresh:
            control.say(f"warning: that checkpoint has none of this name and shape, so these are not loaded: {listed}")
        return path

    from_source(saver.directory, "checkpoints", lambda each: Places(each, control).load_newest(load, marks=False))


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(getattr(value, "shape", ()))
