"""`--continue`, as `submit`, `local` and `run` share it."""

import contextlib
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import labels_of
from torchgang.kube.trials import describe_trial, trial_key, trial_of
from torchgang.render.continuing import continuing

Earlier = Sequence[tuple[str, dict[str, Any]]]  # experiments, the oldest first, each with its trial's values
_MOST_NAMED = 5

continue_option = click.option(
    "--continue",
    "continues",
    is_flag=True,
    help="Go on in the run's newest experiment with changed code or params, also if it has finished.",
)


def render_continuing(
    render: Callable[[Sequence[str]], list[Manifest]],
    overrides: Sequence[str],
    sources: Callable[[str, list[Manifest]], Iterable[Earlier]],
) -> list[Manifest]:
    """Given the run's name and its objects, `sources` yields what is known of it, the cheapest knowledge first."""
    # Its warnings come with the second render.
    with contextlib.redirect_stderr(io.StringIO()):
        plain = render([*overrides, continuing({})])
    runs = {labels_of(each)[manifests.RUN] for each in _workloads(plain)}
    if len(runs) != 1:
        raise InputError("--continue needs manifests that hold exactly one torchgang run.")
    (run,) = runs
    earlier: Earlier = ()
    for earlier in filter(None, sources(run, plain)):
        newest = {trial_key(trial): name for name, trial in earlier}
        if earlier[-1][1]:
            # Which of a sweep's trials is the newest is a matter of chance.
            newest.pop(trial_key({}), None)
        objects = render([*overrides, continuing(newest)])
        chosen = {labels_of(each)[manifests.EXPERIMENT]: trial_of(each) for each in _workloads(objects)}
        if found := sorted(chosen.keys() & {name for name, _ in earlier}):
            _say_where(found, [trial for name, trial in chosen.items() if name not in found])
            return objects
    if not earlier:
        raise InputError(f"{run} has no experiment to go on in. Leave out --continue to begin one.")
    known = {name: f"{name} ({describe_trial(trial)})" if trial else name for name, trial in reversed(earlier)}
    listed = ", ".join(list(known.values())[:_MOST_NAMED]) + " and more" * (len(known) > _MOST_NAMED)
    raise InputError(f"--continue finds no experiment of {run} that fits. Name one with --set experiment=ID: {listed}.")


def _workloads(objects: list[Manifest]) -> list[Manifest]:
    return [each for each in objects if manifests.EXPERIMENT in labels_of(each)]


def _say_where(found: list[str], new: list[dict[str, Any]]) -> None:
    where = f"the experiments of {len(found)} trials" if found[1:] else f"the experiment {found[0]}"
    click.echo(f"Going on in {where}.", err=True)
    for trial in new:
        click.echo(f"The trial {describe_trial(trial)} has no earlier experiment, and starts at step 0.", err=True)
