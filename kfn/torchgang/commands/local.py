import contextlib
import functools
import json
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from torchgang.cluster.actions.experiments import experiments_in
from torchgang.cluster.model.experiments import newest_finished, to_go_on_in
from torchgang.commands.shared.cluster_options import say
from torchgang.commands.shared.options import continue_option, path_argument, set_option
from torchgang.errors import InputError
from torchgang.format import counted, nothing_trained
from torchgang.kube.trials import describe_trial, split_by_trial
from torchgang.local.code import store_code
from torchgang.local.drill import KINDS
from torchgang.local.run import Outcome, run_locally
from torchgang.local.verify import run_verified
from torchgang.local.volumes import LocalStorage
from torchgang.render import render_request
from torchgang.render.continuing import Earlier
from torchgang.render.sendable import render_sendable
from torchgang.source.ignored import make_ignored_directory
from torchgang.source.tree import SourceFile

DIRECTORY = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _parse_drill(ctx: click.Context, param: click.Parameter, text: str) -> list[str]:
    kinds = [word.strip().lower() for word in text.split(",") if word.strip()]
    if not set(kinds) <= KINDS.keys():
        raise click.BadParameter(f"write a list of {' and '.join(KINDS)}, as in evict,kill,evict.")
    return kinds


def _parse_volumes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Path]:
    pairs = [text.partition("=") for text in texts]
    for name, _, directory in pairs:
        if not directory or not Path(directory).expanduser().is_dir():
            raise click.BadParameter(f"{name} needs a directory that exists. Write NAME=DIRECTORY.")
    return {name: Path(directory).expanduser().resolve() for name, _, directory in pairs}


def _check_seconds(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if not seconds >= 0:
        raise click.BadParameter("write a number of seconds, 0 or more.")
    return seconds


drill_option = click.option(
    "--drill",
    default="",
    metavar="evict,kill,...",
    callback=_parse_drill,
    help="Evict or kill a pod for each word, and report the steps and seconds lost.",
)
seed_option = click.option("--drill-seed", default=0, help="Decides which pods the drill strikes, and when.")
verify_option = click.option(
    "--verify", is_flag=True, help="Also run undisturbed, and fail unless the drill has changed no bit."
)


@click.command("local", short_help="Run a Run's pods as processes on this machine.")
@path_argument
@set_option
@continue_option
@click.option("--data-dir", type=DIRECTORY, default="data", show_default=True, help="Stands for the data PVC.")
@click.option("--output-dir", type=DIRECTORY, default="output", show_default=True, help="Stands for the output PVC.")
@click.option(
    "--volume",
    "volume_dirs",
    multiple=True,
    metavar="NAME=DIRECTORY",
    callback=_parse_volumes,
    help="Let a directory stand for another volume of the pod. May be repeated.",
)
@drill_option
@seed_option
@click.option(
    "--replace-after",
    default=0.0,
    metavar="SECONDS",
    callback=_check_seconds,
    help="How long a lost pod stays away. By default it is replaced at once.",
)
@verify_option
def command(
    path: Path,
    overrides: tuple[str, ...],
    continues: bool,
    data_dir: Path,
    output_dir: Path,
    volume_dirs: dict[str, Path],
    drill: list[str],
    drill_seed: int,
    replace_after: float,
    verify: bool,
) -> None:
    """Run the pods of PATH, a Run file or a kustomization directory, as processes on this machine.

    The same command again resumes.
    """
    start = starter(drill, drill_seed, replace_after, verify=verify, continues=continues)
    history = functools.partial(earlier_here, output_dir) if continues else None
    render, finder = functools.partial(render_request, path), functools.partial(finished_here, output_dir)
    objects, large_code, _ = render_sendable(render, overrides, history, say, finder)
    storage = LocalStorage(objects=objects, data_dir=data_dir, output_dir=output_dir, volume_dirs=volume_dirs)
    run_here(storage, large_code, start)


def starter(
    drill: list[str], seed: int = 0, replace_after: float = 0, *, verify: bool, continues: bool
) -> Callable[[LocalStorage], Outcome]:
    if verify and continues:
        raise click.UsageError("--verify compares with a run from step 0, which --continue is not. Leave one out.")
    return functools.partial(
        run_verified if verify else run_locally, drill_kinds=drill, drill_seed=seed, replace_after=replace_after
    )


def earlier_here(output_dir: Path, run: str, _: object) -> list[Earlier]:
    return [to_go_on_in(experiments_in(output_dir / run))]


def finished_here(output_dir: Path, run: str, _: object) -> str:
    return newest_finished(run, experiments_in(output_dir / run))


def run_here(
    storage: LocalStorage, large_code: list[list[SourceFile]], start: Callable[[LocalStorage], Outcome]
) -> None:
    data_dir, output_dir = storage.data_dir, storage.output_dir
    for directory in (data_dir, output_dir):
        try:
            make_ignored_directory(directory)
        except OSError as error:
            raise InputError(f"cannot create {directory}: {error.strerror}. Choose another directory.") from None
    for files in large_code:
        store_code(storage, files)
    trials = split_by_trial([dict(each) for each in storage.objects])
    if not trials[0][0]:
        _report(start(storage), output_dir)
        return
    failed = []
    for number, (values, own) in enumerate(trials, 1):
        click.echo(f"Trial {number} of {len(trials)}: {describe_trial(values)}", err=True)
        outcome = start(replace(storage, objects=own))
        if outcome.failure and not outcome.was_interrupted:
            click.echo(f"The trial has failed: {outcome.failure}", err=True)
            failed.append(describe_trial(values))
        else:
            _report(outcome, output_dir)
    if outcome.directory:
        click.echo(
            f"`torchgang compare {shlex.quote(str(outcome.directory.parent))}` shows the trials side by side.", err=True
        )
    if failed:
        raise InputError(f"{len(failed)} of {counted(len(trials), 'trial')} did not finish: {'; '.join(failed)}.")


def _report(outcome: Outcome, output_dir: Path) -> None:
    for fault in outcome.faults:
        click.echo(f"drill: {fault}")
    if outcome.failure:
        raise InputError(outcome.failure)
    if outcome.untrained and outcome.directory:
        raise InputError(nothing_trained(outcome.untrained, outcome.directory.name))
    if outcome.verified:
        click.echo(f"verify: {outcome.verified}")
    elif outcome.faults:
        click.echo("The drill has not compared the result with an undisturbed run's. Add --verify for that.", err=True)
    directory = outcome.directory or output_dir
    if outcome.directory and not outcome.trained:
        click.echo(
            "This experiment had already finished. To train another, add --set experiment=NAME; to train this one on, "
            f"change its params and add --continue --set experiment={outcome.directory.name}.",
            err=True,
        )
    else:
        click.echo("The run has finished.", err=True)
    # A user's own script may write no summary, or another kind.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((directory / "summary.json").read_bytes())
        click.echo(f"Accuracy: {summary['accuracy']:.2%} after {summary['step']} steps")
    click.echo(f"Results: {directory}")
