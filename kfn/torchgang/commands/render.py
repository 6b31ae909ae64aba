from pathlib import Path

import click

from torchgang.commands.shared.options import path_argument, set_option
from torchgang.errors import InputError
from torchgang.format import counted
from torchgang.kube import manifests
from torchgang.render import render_path, rendered_directory
from torchgang.workloads.apply_conflicts import apply_warnings


@click.command("render", short_help="Turn a Run into manifests.")
@path_argument
@set_option
@click.option(
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write one file for each object into this directory, and remove those of an earlier render.",
)
@click.option("--check", is_flag=True, help="With --output-dir: write nothing, and fail if the directory is stale.")
@click.option(
    "--worker-cluster",
    is_flag=True,
    help="Leave out the workload: what remains is what each MultiKueue worker cluster needs beforehand.",
)
def command(path: Path, overrides: tuple[str, ...], output_dir: Path | None, check: bool, worker_cluster: bool) -> None:
    """Write the manifests for PATH, a Run file or a kustomization directory, to stdout."""
    if check and not output_dir:
        raise click.UsageError(
            "--check compares with a directory: add --output-dir. For faults, use `torchgang check`."
        )
    objects = [each for each in render_path(path, overrides) if not (worker_cluster and manifests.is_workload(each))]
    for warning in apply_warnings(objects, for_gitops=output_dir is not None):
        click.echo(str(warning), err=True)
    if output_dir is None:
        # Bytes, so that neither the locale nor Windows' line ends change the output.
        click.echo(manifests.dump(objects).encode(), nl=False)
        return
    files = rendered_directory.files_for(objects)
    try:
        changes = (rendered_directory.changes if check else rendered_directory.update)(output_dir, files)
    except OSError as error:
        raise InputError(f"Cannot use {error.filename}: {error.strerror}. Name another directory.") from None
    if check and changes:
        listed = "".join(f"\n  {change}: {name}" for name, change in changes.items())
        raise InputError(f"{output_dir} is stale. Run the same command without --check, and commit.{listed}")
    click.echo(f"{output_dir} has {counted(len(files), 'object')}; {counted(len(changes), 'file')} changed.", err=True)
