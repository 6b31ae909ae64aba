import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from torchgang.cluster.actions.files import VolumeFiles, open_volume
from torchgang.cluster.actions.transfer import FileChoice, Receipt
from torchgang.cluster.model.owners import refuse_if_anothers_files
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import any_owner_option
from torchgang.commands.shared.terminal import printable, progress_bar
from torchgang.commands.shared.volume_options import (
    VolumeChoice,
    VolumePath,
    on_one_volume,
    on_volume,
    platform_type,
    with_volume,
)
from torchgang.errors import InputError
from torchgang.format import counted, file_size
from torchgang.programs.kubectl import Kubectl


@click.command("cp", short_help="Copy files to or from the data and output volumes.")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("target")
@click.option("-r", "-R", "--recursive", is_flag=True, hidden=True, expose_value=False)
@click.option("--platform", type=platform_type, help="Create the PVC as this platform has it, if there is none yet.")
@any_owner_option
@with_volume
@with_kubectl
def command(kubectl: Kubectl, volumes: VolumeChoice, sources: tuple[str, ...], target: str, any_owner: bool) -> None:
    """Copy files and directories to or from a volume, which is written data:PATH or output:PATH.

    They go into TARGET if that is a directory or ends in a slash, and otherwise get its name. DIRECTORY/. stands for
    what the directory holds. Nothing is put in place until all has arrived.
    """
    place = on_volume(target)
    if any((on_volume(source) is None) == (place is None) for source in sources):
        raise click.UsageError("one side must be on this machine, and the other data:PATH or output:PATH.")
    try:
        if place:
            _upload(kubectl, volumes, sources, place, is_directory=target.endswith(("/", "/.")), any_owner=any_owner)
        else:
            _download(kubectl, volumes, sources, target)
    except OSError as error:
        raise InputError(f"cannot copy {error.filename or target}: {error.strerror}.") from None


def _upload(
    kubectl: Kubectl,
    volumes: VolumeChoice,
    sources: Sequence[str],
    place: VolumePath,
    *,
    is_directory: bool,
    any_owner: bool,
) -> None:
    paths = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100 - a link keeps its own name
    for source, path in zip(sources, paths, strict=True):
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"there is no file or directory {source} on this machine.")
    kubectl, volume = volumes.find(kubectl, place, may_create=True)
    with open_volume(kubectl, volume, volumes.image, writes=True) as files:
        (found,) = files.look(place.path)
        goes_inside = is_directory or found.kind == "directory" or len(sources) > 1
        homes = _homes(sources, [path.name for path in paths], place.path, goes_inside=goes_inside)
        if volume.role == "output" and not any_owner:
            refuse_if_anothers_files(kubectl, volume.read_pvc(kubectl), _runs_written(files, paths, homes), "write to")
        names = [posixpath.relpath(f"/{home}", f"/{found.nearest}") for home in homes]
        with progress_bar(f"Copying to {place}") as advance:
            receipt = files.upload(list(zip(paths, names, strict=True)), found.nearest, advance)
    report(receipt, str(place._replace(path=homes[0]) if len(homes) == 1 else place))


def _runs_written(files: VolumeFiles, paths: Sequence[Path], homes: Sequence[str]) -> list[str]:
    # By a name inside each, since a home may itself be a link.
    inside = files.look(*(f"{home}/-" for home in homes if home))
    at_the_top = (each.name for path, home in zip(paths, homes, strict=True) if not home for each in path.iterdir())
    return [*(each.real.partition("/")[0] for each in inside), *at_the_top]


def _download(kubectl: Kubectl, volumes: VolumeChoice, sources: Sequence[str], target: str) -> None:
    places, home = on_one_volume(sources), Path(target).resolve()
    goes_inside = target.endswith(("/", os.sep)) or home.is_dir() or len(sources) > 1
    nearest = next(each for each in (home, *home.parents) if each.is_dir())
    paths = [place.path for place in places]
    names = _homes(
        sources, map(posixpath.basename, paths), home.relative_to(nearest).as_posix(), goes_inside=goes_inside
    )
    kubectl, volume = volumes.find(kubectl, places[0])
    with open_volume(kubectl, volume, volumes.image, writes=False) as files:
        files.require(*paths)
        with progress_bar(f"Copying {places[0]}") as advance:
            receipt = files.download(list(zip(paths, names, strict=True)), nearest, FileChoice(), advance)
    report(receipt, str(nearest / names[0] if len(names) == 1 else home))


def _homes(sources: Sequence[str], names: Iterable[str], target: str, *, goes_inside: bool) -> list[str]:
    own = ["" if source.endswith("/.") or source == "." else name for source, name in zip(sources, names, strict=True)]
    if twice := [name for name, count in Counter(own).items() if name and count > 1]:
        raise InputError(f"two of the sources are called {twice[0]}. Copy them to different places.")
    return [posixpath.join(target, name).rstrip("/") if goes_inside else target for name in own]


def report(receipt: Receipt, where: str) -> None:
    if receipt.left_out:
        names = ", ".join(map(printable, receipt.left_out[:3])) + ", ..." * (len(receipt.left_out) > 3)
        say(f"warning: left out, as a broken link, a loop or no plain file: {names}")
    say(f"Copied {counted(receipt.files, 'file')}, {file_size(receipt.size)}, to {printable(where)}.")
