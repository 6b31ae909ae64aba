import dataclasses
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import click
from rich.console import Console
from rich.table import Table

from torchgang.cluster.model.revisions import all_revisions, find
from torchgang.cluster.model.status import Status, read_event, status_of
from torchgang.commands.cluster_options import optional_name_argument, say, with_kubectl
from torchgang.commands.terminal import output_option
from torchgang.format import duration
from torchgang.kube import manifests
from torchgang.programs.kubectl import Kubectl

_COLUMNS = (
    "RUN",
    "STATE",
    "REVISION",
    "PODS",
    "NODES",
    "MISSING",
    "STEP",
    "PROGRESS",
    "LEFT",
    "RESTARTS",
    "AGE",
    "EXPERIMENT",
)
_COLOURS = {"Running": "green", "Succeeded": "green", "Failed": "red"}


@click.command("status", short_help="Show the runs and their progress.")
@optional_name_argument
@output_option
@with_kubectl
def command(kubectl: Kubectl, name: str | None, output: str) -> None:
    """Show each run's newest revision and any other that still runs, or all the revisions of NAME."""
    revisions = all_revisions(kubectl)
    if name:
        revisions = [each for each in revisions if each.run == name] or [find(kubectl, name)]
        pods = [revision.read_pods(kubectl) for revision in revisions]
    else:
        newest = {revision.run: revision for revision in revisions}
        revisions = [each for each in revisions if each is newest[each.run] or not each.is_over]
        everyone = kubectl.get("pods", f"--selector={manifests.RUN}")
        pods = [revision.pods_among(everyone) for revision in revisions]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(
            map(status_of, revisions, pods, pool.map(functools.partial(read_event, kubectl), revisions, pods))
        )
    if output == "json":
        click.echo(json.dumps({"runs": list(map(_as_json, statuses))}, indent=2))
    elif not statuses:
        say(f"There are no runs in the namespace {kubectl.namespace}.")
    else:
        rows = list(map(_row, statuses))
        columns = [column for column in _COLUMNS if any(column in row for row in rows)]
        table = Table(*columns, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(row.get(column, "-") for column in columns))
        # Wide, so that no name is cut short.
        Console(width=400, highlight=False).print(table)


def _as_json(status: Status) -> dict[str, object]:
    return dataclasses.asdict(status) | {"membership": status.membership._asdict() if status.membership else None}


def _row(status: Status) -> dict[str, str]:
    step, total = status.step, status.total_steps
    row = {
        "RUN": status.run,
        "STATE": f"[{_COLOURS.get(status.state, 'yellow')}]{status.state}",
        "REVISION": status.revision,
        "PODS": f"{status.pods}/{status.size}",
        "STEP": "-" if step is None else f"{step}/{total or '?'}",
        "PROGRESS": f"{100 * step // total}%" if step is not None and total else "-",
        "LEFT": "-" if status.seconds_left is None else duration(status.seconds_left),
        "RESTARTS": str(status.restarts),
        "AGE": duration((datetime.now(UTC) - datetime.fromisoformat(status.created)).total_seconds()),
        "EXPERIMENT": status.experiment or "-",
    }
    if present := status.membership:
        row["NODES"] = f"{present.nodes}/{present.wanted}" + f" +{present.standby}" * bool(present.standby)
        row["MISSING"] = ",".join(map(str, present.missing[:4])) + ",..." * (len(present.missing) > 4) or "-"
    return row
