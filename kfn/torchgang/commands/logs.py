import contextlib
import json
import zlib

import click

from torchgang.cluster.actions.logs import Line, Logs
from torchgang.cluster.model.revisions import find
from torchgang.commands.cluster_options import name_argument, say, with_kubectl
from torchgang.commands.terminal import output_option, paint
from torchgang.errors import InputError
from torchgang.programs.kubectl import Kubectl

_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")


@click.command("logs", short_help="Show a run's logs, merged and labelled.")
@name_argument
@click.option("-f", "--follow", is_flag=True, help="Go on, across restarts, until the run is over.")
@click.option("--tail", type=click.IntRange(min=-1), default=-1, help="Only so many of each pod's past lines.")
@click.option("--pod", "only", multiple=True, help="Only this pod, as the lines label it. May be repeated.")
@output_option
@with_kubectl
def command(kubectl: Kubectl, name: str, follow: bool, tail: int, only: tuple[str, ...], output: str) -> None:
    """Show the logs of all of a run's pods, merged by time and labelled."""
    logs = Logs(kubectl, find(kubectl, name), only)
    known = {name for pod in logs.pods for name in (pod.label, pod.name)}
    if unknown := [name for name in only if name not in known]:
        missing = (
            f"{name} has no pod {unknown[0]}. It has: {', '.join({pod.label: '' for pod in logs.pods}) or 'none'}."
        )
        if not follow:
            raise InputError(missing)
        say(f"{missing} Waiting for it.")
    if not any(pod.has_log for pod in logs.pods):
        say(f"No pod of {name} has a log. `torchgang why {name}{kubectl.flags}` says why.")
    for line in logs.past(tail):
        show(line, output)
    for pod, reason in logs.unread.items():
        say(f"warning: the log of pod {pod} is not whole: {reason}")
    if follow:
        with contextlib.closing(logs.follow()) as lines:
            for line in lines:
                show(line, output)


def show(line: Line, output: str = "text") -> None:
    label = paint(f"[{line.pod}]", _COLOURS[zlib.crc32(line.pod.encode()) % len(_COLOURS)])
    click.echo(json.dumps(line._asdict()) if output == "json" else f"{label} {line.text}")
