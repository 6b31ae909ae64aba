import contextlib
import dataclasses
import functools
import json
import shutil
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

import click
from rich.text import Text

from torchgang.cluster.actions.stored_events import lacks_figures, read_stored_events
from torchgang.cluster.model.owners import whoami
from torchgang.cluster.model.revisions import Revision, all_revisions, current, find, namespaces_with_runs, older
from torchgang.cluster.model.status import Status, read_event, status_of
from torchgang.commands.shared.cluster_options import optional_name_argument, say, with_kubectl
from torchgang.commands.shared.table import coloured_state, print_table
from torchgang.commands.shared.terminal import output_option
from torchgang.format import duration, figure, finite
from torchgang.kube import manifests
from torchgang.kube.trials import describe_trial
from torchgang.programs.kubectl import Kubectl

# Those at the end are the first to go below their row.
_COLUMNS = (
    *("NAMESPACE", "RUN", "STATE", "REVISION", "PODS", "NODES", "MISSING", "STEP", "PROGRESS", "LEFT", "RESTARTS"),
    *("AGE", "EXPERIMENT", "OWNER", "TRIAL", "IN-MEMORY", "ON-VOLUME", "BATCH", "NETWORK", "DURATION", "GPU-HOURS"),
    *("GOODPUT", "REPEATED", "METRICS"),
)
_METRICS_SHOWN = 3
WIDTH = 120
WATCH_SECONDS = 5


class _Found(NamedTuple):
    status: Status
    is_unread: bool  # its pods are gone, and its figures are only on the volume


@click.command("status", short_help="Show the runs, their progress and their cost.")
@optional_name_argument
@click.option("-A", "--all-namespaces", is_flag=True, help="The runs of every namespace.")
@click.option("--mine", is_flag=True, help="Only those that you have submitted.")
@click.option("-l", "--selector", help="Only those with such labels, as for kubectl.")
@click.option("-w", "--watch", is_flag=True, help="Show them again whenever they change, until Ctrl-C.")
@click.option("--metric", "metrics", multiple=True, help="Show this one, and not the first three. May be repeated.")
@output_option
@with_kubectl
def command(
    kubectl: Kubectl,
    name: str | None,
    all_namespaces: bool,
    mine: bool,
    selector: str | None,
    watch: bool,
    metrics: tuple[str, ...],
    output: str,
) -> None:
    """Show each run's newest revision or sweep and any other revision that still runs, or all the revisions of NAME."""
    if name and (all_namespaces or mine or selector):
        raise click.UsageError("a name chooses one run of one namespace. Leave out -A, --mine and -l, or the name.")
    owner, shown = whoami(kubectl) if mine else None, None
    with contextlib.suppress(*[KeyboardInterrupt] * watch):
        while True:
            places = map(kubectl.within, namespaces_with_runs(kubectl)) if all_namespaces else [kubectl]
            found = [each for place in places for each in _read(place, name, selector, owner)]
            if shown != (shown := [_without_clocks(each.status) for each in found]):
                click.clear() if watch else None
                if output == "json":
                    runs = [_as_json(each.status) for each in found]
                    click.echo(json.dumps({"runs": runs}, indent=None if watch else 2))
                elif found:
                    _print(kubectl, found, metrics, by_namespace=all_namespaces, is_named=bool(name))
                else:
                    where = "any namespace" if all_namespaces else f"the namespace {kubectl.namespace}"
                    say(f"There are no {'such ' * bool(mine or selector)}runs in {where}.")
            if not watch:
                return
            time.sleep(WATCH_SECONDS)


def _read(kubectl: Kubectl, name: str | None, selector: str | None, owner: str | None) -> list[_Found]:
    runs: dict[str, list[Revision]] = {}
    for revision in all_revisions(kubectl, selector):
        if owner in (None, revision.owner):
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
    unread = {each.name for each in unknown} - stored.keys()
    return [
        _Found(status_of(kubectl.namespace, each, own, stored.get(each.name, event)), each.name in unread)
        for each, own, event in zip(revisions, pods, events, strict=True)
    ]


def _without_clocks(status: Status) -> str:
    """As text, in which a loss of NaN equals itself."""
    return repr(dataclasses.replace(status, seconds=None, gpu_hours=None))


def _print(
    kubectl: Kubectl, found: list[_Found], metrics: Sequence[str], *, by_namespace: bool, is_named: bool
) -> None:
    rows = [
        _row(status, metrics) | {"NAMESPACE": status.namespace} | ({"RESTARTS": "-"} if is_unread else {})
        for status, is_unread in found
    ]
    columns = [column for column in _COLUMNS[not by_namespace :] if any(column in row for row in rows)]
    width = max(WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else WIDTH
    print_table(
        columns, [[row.get(name, "-") for name in columns] for row in rows], width=width, least=2 + by_namespace
    )
    if len(found) > 1 and (hours := sum(each.status.gpu_hours or 0 for each in found)):
        click.echo(f"GPU-hours of these revisions: {_hours(hours)}")
    for namespace, run in {
        (status.namespace, status.run): 0 for status, is_unread in found if is_unread and not is_named
    }:
        flags = (kubectl.within(namespace) if by_namespace else kubectl).flags
        say(f"The pods of {run} are gone. `torchgang status {run}{flags}` reads its figures.")


def _hours(hours: float) -> str:
    return f"{hours:.2f}" if hours >= 0.01 else "<0.01"


def _shown(revisions: list[Revision], *, all_of_them: bool = False) -> list[Revision]:
    return [each for each in older(revisions) if all_of_them or not each.is_over] + current(revisions)


def _as_json(status: Status) -> dict[str, object]:
    return dataclasses.asdict(status) | {
        "membership": status.membership._asdict() if status.membership else None,
        "metrics": {name: finite(value) for name, value in status.metrics.items()},
    }


def _row(status: Status, chosen: Sequence[str]) -> dict[str, str | Text]:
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
        row["GPU-HOURS"] = _hours(status.gpu_hours)
    if status.goodput is not None:
        row |= {"GOODPUT": f"{status.goodput:.0%}", "REPEATED": str(status.repeated_steps)}
    if status.trial:
        row["TRIAL"] = describe_trial(status.trial)
    if status.owner:
        row["OWNER"] = status.owner
    names = [name for name in chosen if name in status.metrics] if chosen else list(status.metrics)[:_METRICS_SHOWN]
    if metrics := [f"{name}={figure(status.metrics[name])}" for name in names]:
        row["METRICS"] = " ".join(metrics) + " ..." * (not chosen and len(status.metrics) > _METRICS_SHOWN)
    return row
