import json
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from torchgang.cluster.actions.experiments import experiments_in, experiments_on_volume
from torchgang.cluster.model.comparison import Row, differing, rows_of, sorted_rows
from torchgang.cluster.model.revisions import all_revisions, check_name
from torchgang.commands.shared.cluster_options import (
    image_option,
    name_argument,
    pvc_option,
    refuse_if_elsewhere,
    say,
    with_kubectl,
)
from torchgang.commands.shared.table import coloured_state, print_table
from torchgang.commands.shared.terminal import output_option
from torchgang.errors import InputError, suggest
from torchgang.format import duration, figure, finite, one_line
from torchgang.kube import manifests
from torchgang.kube.objects import mapping
from torchgang.kube.trials import as_written
from torchgang.programs.kubectl import Kubectl

_LONGEST_VALUE = 40


@click.command("compare", short_help="Show a run's experiments side by side.")
@name_argument
@click.option("--sort", "metric", metavar="METRIC", help="Order the rows by this metric, the smallest first.")
@click.option("--descending", is_flag=True, help="With --sort: the largest first.")
@pvc_option
@image_option
@output_option
@with_kubectl
def command(
    kubectl: Kubectl, name: str, metric: str | None, descending: bool, pvc: str | None, image: str | None, output: str
) -> None:
    """Show the params that differ between a run's experiments, their last metrics, their state and their time.

    NAME is a run, its Run file, or a run's directory on this machine, such as output/cifar.
    """
    if descending and not metric:
        raise click.UsageError("--descending goes with --sort METRIC.")
    rows = _in_directory(name) or _on_cluster(kubectl, check_name(name), pvc, image)
    rows = sorted_rows(rows, metric, descending=descending)
    columns = differing(rows)
    if output == "json":
        click.echo(json.dumps({"experiments": list(map(_as_json, rows)), "differing": columns}, indent=2))
        return
    metrics = list(dict.fromkeys(name for row in rows for name in row.experiment.metrics))
    header = ["EXPERIMENT", "STATE", *columns, "STEP", *metrics, "DURATION"]
    print_table(header, [_cells(row, columns, metrics) for row in rows])
    for row in rows:
        for change in row.experiment.history:
            click.echo(one_line(f"{row.experiment.name} {_describe(change)}", 2000))


def _in_directory(name: str) -> list[Row]:
    """Empty if it is a run's name."""
    directory = Path(name)
    if directory.is_dir() and (found := experiments_in(directory)):
        return rows_of(found, {})
    if runs := sorted({str(file.parents[1]) for file in directory.glob("*/*/experiment.json")}):
        raise InputError(f"{name} holds runs. Name one: {', '.join(runs[:20])}.")
    if (directory / "experiment.json").is_file():
        raise InputError(f"{name} is one experiment. Name its run's directory, {directory.resolve().parent}.")
    if "/" in name or name.startswith("."):
        beside = [str(path) for path in directory.parent.glob("*") if any(path.glob("*/experiment.json"))]
        fix = suggest(name, beside) if beside else "Name a run, or a run's directory such as output/cifar."
        raise InputError(f"{name} holds no experiments. {fix}")
    return []


def _on_cluster(kubectl: Kubectl, run: str, pvc: str | None, image: str | None) -> list[Row]:
    everything = all_revisions(kubectl)
    revisions = [each for each in everything if each.run == run]
    refuse_if_elsewhere(revisions, pvc)
    pods = kubectl.get("pods", f"--selector={manifests.RUN}={run}")
    live = {each.experiment: (each.state(each.pods_among(pods)), each.trial) for each in revisions if each.experiment}
    rows = rows_of(experiments_on_volume(kubectl, run, revisions, say, pvc=pvc, image=image), live)
    if not rows:
        others = {each.run: None for each in everything}
        fix = suggest(run, others) if others else "Choose another with -n, or name a directory such as output/cifar."
        raise InputError(f"there are no experiments of {run} in the namespace {kubectl.namespace}. {fix}")
    return rows


def _as_json(row: Row) -> dict[str, object]:
    experiment = row.experiment
    return {
        "experiment": experiment.name,
        "state": row.state,
        "params": row.params,
        "trial": row.trial,
        **{key: experiment.definition.get(key) for key in ("command", "image", "code")},
        "step": experiment.step,
        "metrics": {name: finite(value) for name, value in experiment.metrics.items()},
        "seconds": experiment.seconds,
        "history": experiment.history,
    }


def _cells(row: Row, columns: list[str], metrics: list[str]) -> list[str | Text]:
    experiment, values = row.experiment, row.experiment.metrics
    return [
        experiment.name,
        coloured_state(row.state),
        *(_short(row.settings[name]) if name in row.settings else "-" for name in columns),
        "-" if experiment.step is None else str(experiment.step),
        *(figure(values[name]) if name in values else "-" for name in metrics),
        "-" if experiment.seconds is None else duration(experiment.seconds),
    ]


def _short(value: Any) -> str:
    written = as_written(value)
    # What differs between two images or two paths is mostly at their end.
    return written if len(written) <= _LONGEST_VALUE else f"...{written[3 - _LONGEST_VALUE :]}"


def _describe(change: dict[str, Any]) -> str:
    ends = {name: mapping(change, "changed", name) for name in mapping(change, "changed")}
    listed = "; ".join(
        f"{name} from {_short(each.get('from'))} to {_short(each.get('to'))}" for name, each in ends.items()
    )
    step = change.get("step")
    when = f"in generation {change.get('generation')}" if step is None else f"at step {step}"
    return f"changed {when}: {listed}"
