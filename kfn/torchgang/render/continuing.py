"""`--continue`: which experiments a run goes on in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import labels_of
from torchgang.kube.trials import describe_trial, trial_key, trial_of
from torchgang.render.request import Request

Render = Callable[[Request], list[Manifest]]
Earlier = Sequence[tuple[str, dict[str, Any]]]  # experiments, the oldest first, each with its trial's values
# Given a run's name and its objects, what is known of it, the cheapest knowledge first.
History = Callable[[str, list[Manifest]], Iterable[Earlier]]
_MOST_NAMED = 5


def render_continuing(
    render: Render, request: Request, plain: list[Manifest], history: History, say: Callable[[str], None]
) -> list[Manifest]:
    """`plain` is a first render, since only that tells the run's name, volume and trials."""
    runs = {labels_of(each)[manifests.RUN] for each in _workloads(plain)}
    if len(runs) != 1:
        raise InputError("--continue needs manifests that hold exactly one torchgang run.")
    (run,) = runs
    earlier: Earlier = ()
    for earlier in filter(None, history(run, plain)):
        newest = {trial_key(trial): name for name, trial in earlier}
        if earlier[-1][1]:
            # Which of a sweep's trials is the newest is a matter of chance.
            newest.pop(trial_key({}), None)
        objects = render(replace(request, continued=newest))
        chosen = {labels_of(each)[manifests.EXPERIMENT]: trial_of(each) for each in _workloads(objects)}
        if found := sorted(chosen.keys() & {name for name, _ in earlier}):
            where = f"the experiments of {len(found)} trials" if found[1:] else f"the experiment {found[0]}"
            say(f"Going on in {where}.")
            for trial in (trial for name, trial in chosen.items() if name not in found):
                say(f"The trial {describe_trial(trial)} has no earlier experiment, and starts at step 0.")
            return objects
    if not earlier:
        raise InputError(f"{run} has no experiment to go on in. Leave out --continue to begin one.")
    known = {name: f"{name} ({describe_trial(trial)})" if trial else name for name, trial in reversed(earlier)}
    listed = ", ".join(list(known.values())[:_MOST_NAMED]) + " and more" * (len(known) > _MOST_NAMED)
    raise InputError(f"--continue finds no experiment of {run} that fits. Name one with --set experiment=ID: {listed}.")


def _workloads(objects: list[Manifest]) -> list[Manifest]:
    return [each for each in objects if manifests.EXPERIMENT in labels_of(each)]
