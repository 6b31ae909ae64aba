import dataclasses
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import click
from rich.text import Text

from torchgang.cluster.actions.stored_events import lacks_figures, read_stored_events
from torchgang.cluster.model.revisions import Revision, all_revisions, current, find, older
from torchgang.cluster.model.status import Status, read_event, status_of
from torchgang.commands.shared.cluster_options import optional_name_argument, say, with_kubectl
from torchgang.commands.shared.table import coloured_state, print_table
from torchgang.commands.shared.terminal import output_option
from torchgang.format import duration, figure, finite
from torchgang.kube import manifests
from torchgang.kube.trials import describe_trial
from torchgang.programs.kubectl import Kubectl

_COLUMNS = (
    "RUN",
    "STATE",
    "REVISION",
    "PODS",
    "NODES",
    "MISSING",
    "NETWORK",
    "STEP",
    "PROGRESS",
    "IN-MEMORY",
    "ON-VOLUME",
    "BATCH",
    "LEFT",
    "RESTARTS",
    "AGE",
    "EXPERIMENT",
    "DURATION",
    "GPU-HOURS",
    "GOODPUT",
    "REPEATED",
    "TRIAL",
    "METRICS",
)
_METRICS_SHOWN = 3


@click.command("status", short_help="Show the runs, their progress and their cost.")
@optional_name_argument
@output_option
@with_kubectl
def command(kubectl: Kubectl, name: str | None, output: str) -> None:
    """Show each run's newest revision or sweep and any other revision that still runs, or all the revisions of NAME."""
    runs: dict[str, list[Revision]] = {}
    for revision in all_revisions(kubectl):
        runs.setdefault(revision.run, []).append(revision)
    if name and name not in runs:
        revisions = [find(kubectl, name)]
        pods = [revisions[0].read_pods(kubectl)]
    else:
        revisions = (
            _shown(runs[name], all_of_them=True) if name else [each for own in runs.values() for each in _shown(own)]
        )
        everyone = kubectl.get("pods", f"--selector={manifests.RUN}" + f"={name}" * bool(name))
        pods = [revision.pods_among(everyone) for revision in revisions]
    with ThreadPoolExecutor(8) as pool:
        events = list(pool.map(functools.partial(read_event, kubectl), revisions, pods))
    unknown = [each[0] for each in zip(revisions, pods, events, strict=True) if lacks_figures(*each)]
    stored = read_stored_events(kubectl, unknown, say) if name and unknown else {}
    events = [stored.get(revision.name, event) for revision, event in zip(revisions, events, strict=True)]
    statuses = list(map(status_of, revisions, pods, events))
    if output == "json":
        click.echo(json.dumps({"runs": list(map(_as_json, statuses))}, indent=2))
    elif not statuses:
        say(f"There are no runs in the namespace {kubectl.namespace}.")
    else:
        unread = {each.name for each in unknown} - stored.keys()
        rows = [_row(each) | ({"RESTARTS": "-"} if each.revision in unread else {}) for each in statuses]
        columns = [column for column in _COLUMNS if any(column in row for row in rows)]
        print_table(columns, ([row.get(column, "-") for column in columns] for row in rows))
        for run in () if name else dict.fromkeys(each.run for each in unknown):
            say(f"The pods of {run} are gone. `torchgang status {run}{kubectl.flags}` reads its figures.")


def _shown(revisions: list[Revision], *, all_of_them: bool = False) -> list[Revision]:
    return [each for each in older(revisions) if all_of_them or not each.is_over] + current(revisions)


def _as_json(status: Status) -> dict[str, object]:
    return dataclasses.asdict(status) | {
        "membership": status.membership._asdict() if status.membership else None,
        "metrics": {name: finite(value) for name, value in status.metrics.items()},
    }


def _row(status: Status) -> dict[str, str | Text]:
    step, total = status.step, status.total_steps
    # What comes after the last step can fail too.
    is_false = step == total and status.state in ("Failed", "Holding", "Stopping", "Stopped")
    row: dict[str, str | Text] = {
        "RUN": status.run,
        "STATE": coloured_state(status.state),
        "REVISION": status.revision,
        "PODS": f"{status.pods}/{status.size}",
        "STEP": "-" if step is None else f"{step}/{total or '?'}",
        "PROGRESS": f"{100 * step // total}%" if step is not None and total and not is_false else "-",
        "LEFT": "-" if status.seconds_left is None else duration(status.seconds_left),
        "RESTARTS": str(status.restarts),
        "AGE": duration((datetime.now(UTC) - datetime.fromisoformat(status.created)).total_seconds()),
        "EXPERIMENT": status.experiment or "-",
    }
    if status.memory_step:
        row |= {"IN-MEMORY": str(status.memory_step), "ON-VOLUME": str(status.saved_step or "-")}
    if status.global_batch:
        row["BATCH"] = "{}->{}".format(*status.global_batch)
    if status.network:
        row["NETWORK"] = status.network
    if present := status.membership:
        row["NODES"] = f"{present.nodes}/{present.wanted}" + f" +{present.standby}" * bool(present.standby)
        row["MISSING"] = ",".join(map(str, present.missing[:4])) + ",..." * (len(present.missing) > 4) or "-"
    if status.seconds is not None:
        row["DURATION"] = duration(status.seconds)
    if status.gpu_hours:
        row["GPU-HOURS"] = f"{status.gpu_hours:.2f}" if status.gpu_hours >= 0.01 else "<0.01"
    if status.goodput is not None:
        row |= {"GOODPUT": f"{status.goodput:.0%}", "REPEATED": str(status.repeated_steps)}
    if status.trial:
        row["TRIAL"] = describe_trial(status.trial)
    if metrics := [f"{name}={figure(value)}" for name, value in status.metrics.items()]:
        row["METRICS"] = " ".join(metrics[:_METRICS_SHOWN]) + " ..." * (len(metrics) > _METRICS_SHOWN)
    return row
