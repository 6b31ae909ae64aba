import contextlib
import json
from pathlib import Path

import click

from torchgang.commands.options import path_argument, set_option
from torchgang.errors import InputError
from torchgang.local.drill import KINDS
from torchgang.local.run import rehearse
from torchgang.local.volumes import LocalStorage
from torchgang.render import render_path
from torchgang.source.ignored import make_ignored_folder

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _parse_drill(ctx: click.Context, param: click.Parameter, text: str) -> list[str]:
    kinds = [word.strip().lower() for word in text.split(",") if word.strip()]
    if not set(kinds) <= KINDS.keys():
        raise click.BadParameter(f"write a list of {' and '.join(KINDS)}, as in evict,kill,evict.")
    return kinds


def _parse_volumes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, Path]:
    pairs = [text.partition("=") for text in texts]
    for name, _, folder in pairs:
        if not folder or not Path(folder).expanduser().is_dir():
            raise click.BadParameter(f"{name} needs a folder that exists. Write NAME=FOLDER.")
    return {name: Path(folder).expanduser().resolve() for name, _, folder in pairs}


@click.command("local")
@path_argument
@set_option
@click.option("--data-dir", type=FOLDER, default="data", show_default=True, help="Stands for the data claim.")
@click.option("--output-dir", type=FOLDER, default="output", show_default=True, help="Stands for the output claim.")
@click.option(
    "--volume",
    "volume_dirs",
    multiple=True,
    metavar="NAME=FOLDER",
    callback=_parse_volumes,
    help="Let a folder stand for another volume of the pod. May be repeated.",
)
@click.option(
    "--drill",
    default="",
    metavar="evict,kill,...",
    callback=_parse_drill,
    help="Evict or kill a pod for each word, and report the steps and seconds lost.",
)
@click.option("--drill-seed", default=0, show_default=True, help="Decides which pods the drill strikes, and when.")
def command(
    path: Path,
    overrides: tuple[str, ...],
    data_dir: Path,
    output_dir: Path,
    volume_dirs: dict[str, Path],
    drill: list[str],
    drill_seed: int,
) -> None:
    """Run the pods of PATH, a Run file or a kustomization folder, as processes on this machine.

    The same command again resumes.
    """
    objects = render_path(path, overrides)
    for folder in (data_dir, output_dir):
        try:
            make_ignored_folder(folder)
        except OSError as error:
            raise InputError(f"cannot create {folder}: {error.strerror}. Choose another folder.") from None
    storage = LocalStorage(objects=objects, data_dir=data_dir, output_dir=output_dir, volume_dirs=volume_dirs)
    outcome = rehearse(storage, drill_kinds=drill, drill_seed=drill_seed)
    for blow in outcome.blows:
        click.echo(f"drill: {blow}")
    if outcome.failure:
        raise InputError(outcome.failure)
    folder = outcome.folder or output_dir
    if outcome.folder and not outcome.trained:
        click.echo("This experiment had already finished. To train another, add --set experiment=NAME.", err=True)
    else:
        click.echo("The run has finished.", err=True)
    # A user's own script may write no summary, or another kind.
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        summary = json.loads((folder / "summary.json").read_bytes())
        click.echo(f"Accuracy: {summary['accuracy']:.2%} after {summary['step']} steps")
    click.echo(f"Results: {folder}")
