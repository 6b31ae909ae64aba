import contextlib
import json
import re
import shlex
from pathlib import Path

import click

from torchgang.cluster.actions.checkpoint_names import checkpoint_pattern
from torchgang.cluster.actions.files import open_volume
from torchgang.cluster.actions.helper_pod import output_of
from torchgang.cluster.actions.transfer import FileChoice
from torchgang.cluster.model.revisions import all_revisions, check_name
from torchgang.commands.cp import report
from torchgang.commands.shared.cluster_options import (
    image_option,
    name_argument,
    pvc_option,
    refuse_if_elsewhere,
    say,
    with_kubectl,
)
from torchgang.commands.shared.terminal import printable, progress_bar
from torchgang.errors import InputError
from torchgang.programs.kubectl import Kubectl
from torchgang.source.ignored import make_ignored_directory
from torchgang_runtime import contract
from torchgang_runtime.lease import FINISHED, GENERATIONS_DIR
from torchgang_runtime.stored_status import MARK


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
@click.option("--checkpoints/--no-checkpoints", default=True, help="Whether to copy checkpoints, of any framework.")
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
    refuse_if_elsewhere(revisions, pvc)
    output = output_of(kubectl, revisions[-1] if revisions else None, pvc)
    stores = f"({re.escape(contract.PACKAGE_STORE)}|{re.escape(contract.CODE_STORE)})/"
    # Not in the experiment's own name.
    below = "" if experiment else "[^/]+/"
    # Of the lease's records, `compare` reads only these.
    records = rf"{re.escape(GENERATIONS_DIR)}/(?!{FINISHED}$|\d+{re.escape(MARK)}0$).+"
    unwanted = f"{stores}|{below}{checkpoint_pattern(revisions)}|{below}{records}"
    choice = FileChoice(stores if checkpoints else unwanted, follows_links=False)
    try:
        make_ignored_directory(output_dir)
        with open_volume(kubectl, output, image, writes=False) as files:
            files.require(directory)
            copied = [experiment] if experiment else sorted(each.name for each in files.entries(name))
            with progress_bar(f"Copying {directory}") as advance:
                receipt = files.download([(directory, directory)], output_dir, choice, advance)
    except OSError as error:
        raise InputError(f"cannot write to {output_dir}: {error.strerror}. Choose another with --output-dir.") from None
    report(receipt, str(output_dir / directory))
    for file in (output_dir / name / each / "experiment.json" for each in copied):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            about = json.loads(file.read_bytes())
            told_by = json.dumps(about["params"]) if about["params"] else shlex.join(about["command"])
            say(f"  {printable(file.parent.name)}: {printable(told_by)}")
    click.echo(output_dir / directory)
