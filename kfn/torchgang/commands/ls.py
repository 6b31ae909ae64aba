import json
from datetime import UTC, datetime

import click

from torchgang.cluster.actions.files import open_volume
from torchgang.commands.shared.cluster_options import with_kubectl
from torchgang.commands.shared.terminal import output_option, printable
from torchgang.commands.shared.volume_options import VolumeChoice, on_one_volume, with_volume
from torchgang.format import file_size
from torchgang.programs.kubectl import Kubectl


@click.command("ls", short_help="List the files on a volume.")
@click.argument("path", default="output:")
@click.option("-R", "-r", "--recursive", is_flag=True, help="Also what its directories hold.")
@output_option
@with_volume
@with_kubectl
def command(kubectl: Kubectl, volumes: VolumeChoice, path: str, recursive: bool, output: str) -> None:
    """List PATH, which is data:PATH or output:PATH. The default is the top of the output volume."""
    (place,) = on_one_volume([path])
    kubectl, volume = volumes.find(kubectl, place)
    with open_volume(kubectl, volume, volumes.image, writes=False) as files:
        files.require(place.path)
        entries = list(files.entries(place.path, recursive=recursive))
    times = [datetime.fromtimestamp(entry.time, UTC) for entry in entries]
    if output == "json":
        listed = [entry._asdict() | {"time": time.isoformat()} for entry, time in zip(entries, times, strict=True)]
        click.echo(json.dumps({"entries": listed}, indent=2))
        return
    for entry, time in zip(entries, times, strict=True):
        size = file_size(entry.size) if entry.kind == "file" else "-"
        name = printable(entry.name) + "/" * (entry.kind == "directory")
        click.echo(f"{size:>10}  {time.astimezone():%Y-%m-%d %H:%M}  {name}")
