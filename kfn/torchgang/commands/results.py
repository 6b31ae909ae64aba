import contextlib
import json
from pathlib import Path

import click
from rich.console import Console
from rich.progress import FileSizeColumn, Progress, SpinnerColumn, TextColumn, TransferSpeedColumn

from torchgang.cluster.actions import files
from torchgang.cluster.actions.helper_pod import output_of
from torchgang.cluster.model.revisions import all_revisions, check_name
from torchgang.commands.cluster_options import image_option, name_argument, pvc_option, say, with_kubectl
from torchgang.errors import InputError
from torchgang.format import counted
from torchgang.programs.kubectl import Kubectl
from torchgang.source.ignored import make_ignored_directory


@click.command("results", short_help="Copy a run's directory to this machine.")
@name_argument
@click.option(
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="output",
    show_default=True,
    help="Stands for the output PVC, as in `torchgang local`: the files go to OUTPUT_DIR/NAME.",
)
@click.option("--experiment", help="Only this experiment's directory.")
@click.option("--checkpoints/--no-checkpoints", default=True, help="Whether to copy the checkpoints too.")
@pvc_option
@image_option
@with_kubectl
def command(
    kubectl: Kubectl,
    name: str,
    output_dir: Path,
    experiment: str | None,
    checkpoints: bool,
    pvc: str | None,
    image: str | None,
) -> None:
    """Copy a run's directory to this machine, also after its pods or the run itself have gone."""
    directory = "/".join(map(check_name, [name, experiment] if experiment else [name]))
    revisions = [revision for revision in all_revisions(kubectl) if revision.run == name]
    output = output_of(kubectl, revisions[-1] if revisions else None, pvc)
    columns = SpinnerColumn(), TextColumn(f"Copying {directory}"), FileSizeColumn(), TransferSpeedColumn()
    console = Console(stderr=True)
    try:
        make_ignored_directory(output_dir)
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("", total=None)
            copied = files.copy(
                kubectl,
                output,
                directory,
                output_dir,
                image=image,
                checkpoints=checkpoints,
                on_file=lambda size: progress.advance(task, size),
            )
    except OSError as error:
        raise InputError(f"cannot write to {output_dir}: {error.strerror}. Choose another with --output-dir.") from None
    say(f"Copied {counted(copied, 'file')}.")
    for file in sorted((output_dir / name).glob(f"{experiment or '*'}/experiment.json")):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            say(f"  {file.parent.name}: {json.dumps(json.loads(file.read_bytes())['params'])}")
    click.echo(output_dir / directory)
