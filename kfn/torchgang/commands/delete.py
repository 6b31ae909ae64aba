import shlex
import sys
from collections.abc import Sequence

import click

from torchgang.cluster.actions import deletion
from torchgang.cluster.model.owners import of_others, refuse_if_anothers, refuse_if_anothers_files
from torchgang.cluster.model.revisions import all_revisions, check_name
from torchgang.commands.shared.cluster_options import (
    image_option,
    names_argument,
    pvc_option,
    run_named,
    say,
    with_kubectl,
)
from torchgang.commands.shared.options import any_owner_option
from torchgang.errors import InputError
from torchgang.format import counted
from torchgang.programs.kubectl import Kubectl, reference


@click.command("delete", short_help="Delete runs, and with --purge their files.")
@names_argument
@click.option("--finished", is_flag=True, help="Every run that has succeeded or failed.")
@click.option("--all", "is_all", is_flag=True, help="Every run of the namespace.")
@click.option("--old", is_flag=True, help="Keep the newest revision, and any other that still runs.")
@click.option(
    "--purge", is_flag=True, help="Also remove the run's directory, with every checkpoint, from the output volume."
)
@click.option("--experiment", help="With --purge: only this experiment's directory and revisions.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@any_owner_option
@pvc_option
@image_option
@with_kubectl
def command(
    kubectl: Kubectl,
    names: tuple[str, ...],
    finished: bool,
    is_all: bool,
    old: bool,
    purge: bool,
    experiment: str | None,
    yes: bool,
    any_owner: bool,
    pvc: str | None,
    image: str | None,
) -> None:
    """Delete the objects of runs, or of single revisions. PVCs stay, and so do files unless --purge is given."""
    if bool(names) + finished + is_all != 1:
        raise click.UsageError("give one of these: some names, --finished or --all.")
    if old and purge:
        raise click.UsageError("--purge would remove the newest revision's files too, so it cannot go with --old.")
    if experiment is not None and (not purge or len(names) != 1):
        raise click.UsageError("--experiment goes with --purge, and with one run's name.")
    kubectl, runs = _in_one_namespace(kubectl, names)
    if purge and not yes and not sys.stdin.isatty():
        raise click.UsageError("--purge removes every checkpoint, and there is no terminal to ask. Add --yes.")
    everything = all_revisions(kubectl)
    if runs:
        doomed = deletion.by_name(kubectl, everything, runs, purge=purge)
    else:
        others = {each.run: each.owner or "" for each in ([] if any_owner else of_others(kubectl, everything))}
        doomed = deletion.swept(everything, say, others, finished=finished, old=old)
    if not doomed:
        say(f"There is no {'finished ' * finished}run to delete in the namespace {kubectl.namespace}.")
        _name_what_stays(kubectl, pvc, image) if purge and is_all else None
        return
    plan = deletion.plan(kubectl, everything, doomed, old=old, purge=purge, experiment=experiment, pvc=pvc)
    if runs and not any_owner:
        refuse_if_anothers(kubectl, (each for own in doomed.values() for each in own), "delete")
    for run, output in () if any_owner else plan.outputs.items():
        refuse_if_anothers_files(kubectl, output.read_pvc(kubectl), [run], "remove")
    if purge and not yes:
        what = ", ".join(plan.directories.values())
        click.confirm(f"Remove every checkpoint and result of {what}?", abort=True, err=True)
    elif is_all and plan.live and not yes and sys.stdin.isatty():
        stopped = f"{counted(len(plan.live), 'run')}: {', '.join(plan.live)}"
        click.confirm(f"This stops {stopped}. Go on?", abort=True, err=True)

    if plan.live:
        say(f"Deleting {', '.join(plan.live)}: the pods now have their grace period to save.")
    workloads, rest = deletion.carry_out(kubectl, plan)
    for manifest in workloads:
        click.echo(f"{reference(manifest)} deleted")
    if rest:
        whose = "Their" if workloads[1:] else "Its"
        click.echo(f"{whose} {counted(len(rest), 'other object')} {'are' if rest[1:] else 'is'} deleted.")
    for path, was_there in deletion.purge(kubectl, plan, image):
        say(f"The files of {path} are removed." if was_there else f"The output volume has no files of {path}.")
    if purge and is_all:
        _name_what_stays(kubectl, pvc, image)
    for run, own in () if purge else plan.doomed.items():
        if own:
            say(f"The files of {run} stay on the output volume.")
        elif runs and old:
            say(f"{run} has no old revision that has ended.")


def _name_what_stays(kubectl: Kubectl, pvc: str | None, image: str | None) -> None:
    """They may have been kept on purpose, so they go only by name."""
    if names := deletion.without_a_run(kubectl, pvc, image):
        command = shlex.join(["torchgang", "delete", "--purge", *names]) + f" --claim {pvc}" * bool(pvc)
        say(f"Runs that were deleted earlier still have files. `{command}{kubectl.flags}` removes them.")


def _in_one_namespace(kubectl: Kubectl, names: Sequence[str]) -> tuple[Kubectl, list[str]]:
    found = [run_named(name, kubectl) for name in names]
    runs = [check_name(name) for _, name in found]
    if len(found) > 1 and len(namespaces := sorted({each.namespace for each, _ in found})) > 1:
        raise InputError(f"these runs are in several namespaces: {', '.join(namespaces)}. Take one at a time.")
    return found[0][0] if found else kubectl, runs
