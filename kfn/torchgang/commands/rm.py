import sys

import click

from torchgang.cluster.actions import in_use
from torchgang.cluster.actions.files import open_volume
from torchgang.cluster.model.owners import note_owner_of_files, refuse_if_anothers_files
from torchgang.cluster.model.revisions import all_revisions
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import any_owner_option
from torchgang.commands.shared.terminal import printable
from torchgang.commands.shared.volume_options import VolumeChoice, on_one_volume, with_volume
from torchgang.errors import InputError
from torchgang.format import counted, file_size
from torchgang.programs.kubectl import Kubectl


@click.command("rm", short_help="Remove files from a volume.")
@click.argument("paths", nargs=-1, metavar="PATH...")
@click.option(
    "--unused-packages", is_flag=True, help="In place of paths: the requirements that no unfinished run uses."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("-r", "-R", "--recursive", is_flag=True, hidden=True, expose_value=False)
@any_owner_option
@with_volume
@with_kubectl
def command(
    kubectl: Kubectl, volumes: VolumeChoice, paths: tuple[str, ...], unused_packages: bool, yes: bool, any_owner: bool
) -> None:
    """Remove files and whole directories, each written data:PATH or output:PATH.

    It asks first, and refuses what a run that waits or trains needs on the output volume.
    """
    if bool(paths) == unused_packages:
        raise click.UsageError("give some paths, or --unused-packages.")
    if unused_packages:
        _remove_unused_packages(kubectl, volumes)
        return
    places = on_one_volume(paths)
    if whole := next((place for place in places if not place.path), None):
        raise click.UsageError(f"{whole} is the whole volume. Name what to remove: `torchgang ls {whole}` lists it.")
    if not yes and not sys.stdin.isatty():
        raise click.UsageError("rm asks first, and there is no terminal to ask. Add --yes.")
    chosen = [volumes.find(kubectl, place) for place in {place.path.split("/")[0]: place for place in places}.values()]
    kubectl, volume = chosen[0]
    if any(other.source != volume.source for _, other in chosen):
        raise InputError("these runs have different output volumes. Take one at a time.")
    with open_volume(kubectl, volume, volumes.image, writes=True) as files:
        real = [found.real for found in files.require(*(place.path for place in places))]
        in_use.refuse_if_in_use(kubectl, all_revisions(kubectl), volume, real)
        pvc = volume.read_pvc(kubectl) if volume.role == "output" else None
        if not any_owner:
            refuse_if_anothers_files(kubectl, pvc, (path.partition("/")[0] for path in real), "remove from")
        if not yes:
            for place in places:
                count, size = files.measure(place.path)
                say(f"{printable(str(place))}: {counted(count, 'file')}, {file_size(size)}")
            click.confirm("Remove for good?", abort=True, err=True)
            # The question may have stood for long.
            in_use.refuse_if_in_use(kubectl, all_revisions(kubectl), volume, real)
        files.remove(*(place.path for place in places))
    for place in places:
        if "/" not in place.path:
            note_owner_of_files(kubectl, pvc, place.path, None)
        click.echo(f"{printable(str(place))} removed")


def _remove_unused_packages(kubectl: Kubectl, volumes: VolumeChoice) -> None:
    """It need not ask, since a run that lacks its packages installs them again."""
    kubectl, volume = volumes.find(kubectl, *on_one_volume(["output:"]))
    with open_volume(kubectl, volume, volumes.image, writes=True) as files:
        unused = in_use.unused_packages(all_revisions(kubectl), files.packages())
        size = sum(files.measure(path)[1] for path in unused)
        files.remove(*unused)
    click.echo(f"{counted(len(unused), 'set')} of packages removed, {file_size(size)}")
