import contextlib
import json
import zlib

import click

from torchgang.cluster.actions.logs import Logs, Selection, in_turn
from torchgang.cluster.actions.stored_logs import Line
from torchgang.cluster.model.revisions import NoSuchRun, find_all
from torchgang.commands.shared.cluster_options import (
    image_option,
    logs_of_deleted_run,
    name_argument,
    pvc_option,
    refuse_if_elsewhere,
    say,
    with_kubectl,
)
from torchgang.commands.shared.terminal import output_option, paint
from torchgang.errors import InputError
from torchgang.programs.kubectl import Kubectl

_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")


@click.command("logs", short_help="Show a run's logs, merged and labelled.")
@name_argument
@click.option("-f", "--follow", is_flag=True, help="Go on, across restarts, until the run is over.")
@click.option("--tail", type=click.IntRange(min=-1), default=-1, help="Only so many of each pod's past lines.")
@click.option("--pod", "only", multiple=True, help="Only this pod, as the lines label it. May be repeated.")
@click.option("--rank", type=click.IntRange(min=0), help="Only what this rank has printed.")
@pvc_option
@image_option
@output_option
@with_kubectl
def command(
    kubectl: Kubectl,
    name: str,
    follow: bool,
    tail: int,
    only: tuple[str, ...],
    rank: int | None,
    pvc: str | None,
    image: str | None,
    output: str,
) -> None:
    """Show the logs of all of a run's pods, merged by time and labelled.

    Those of pods that are gone come from the output volume.
    """
    selection = Selection(only, rank)
    try:
        revisions = find_all(kubectl, name)
    except NoSuchRun as absent:
        stored = logs_of_deleted_run(kubectl, absent, selection.lines_to_read(tail), pvc, image)
        for line in selection.last(stored, tail):
            show(line, output)
        return
    refuse_if_elsewhere(revisions, pvc)
    for revision in in_turn(kubectl, revisions) if follow and len(revisions) > 1 else revisions:
        if len(revisions) > 1:
            say(f"Trial {revision.title}:")
        logs, name = Logs(kubectl, revision, Selection(only, rank)), revision.name if revision.trial else name
        if unknown := [pod for pod in only if pod not in logs.known_pods]:
            missing = f"{name} has no pod {unknown[0]}. It has: {', '.join(logs.labels) or 'none'}."
            if not follow:
                raise InputError(missing)
            say(f"{missing} Waiting for it.")
        lines = logs.past(tail, logs.stored(is_following=follow, pvc=pvc, image=image, say=say))
        for line in lines:
            show(line, output)
        if logs.is_empty:
            say(f"No pod of {name} has printed anything. `torchgang why {name}{kubectl.flags}` says why.")
        elif rank is not None and not lines and tail and not follow:
            say(f"The logs have no line of rank {rank}.")
        for pod, reason in logs.unread.items():
            say(f"warning: the log of pod {pod} is not whole: {reason}")
        if logs.stored_problem:
            say(f"warning: the logs of the pods that are gone cannot be read: {logs.stored_problem}")
        if follow:
            with contextlib.closing(logs.follow()) as more:
                for line in more:
                    show(line, output)


def show(line: Line, output: str = "text") -> None:
    label = paint(f"[{line.pod}]", _COLOURS[zlib.crc32(line.pod.encode()) % len(_COLOURS)])
    click.echo(json.dumps(line._asdict()) if output == "json" else f"{label} {line.text}")
