import sys
from collections.abc import Sequence

import click

from torchgang.cluster.actions.delete import delete_workloads, dependents
from torchgang.cluster.actions.files import open_volume
from torchgang.cluster.actions.helper_pod import RunVolume, output_of
from torchgang.cluster.actions.in_use import refuse_if_in_use
from torchgang.cluster.model.revisions import MARGIN_SECONDS, Revision, all_revisions, check_name, current, named, older
from torchgang.commands.cluster_options import image_option, names_argument, pvc_option, run_named, say, with_kubectl
from torchgang.errors import InputError
from torchgang.format import counted
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import is_going
from torchgang.programs.kubectl import Kubectl, reference

# By run, in the order given.
Doomed = dict[str, list[Revision]]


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
    doomed = _named(kubectl, everything, runs, purge=purge) if runs else _swept(everything, finished=finished, old=old)
    if not doomed:
        say(f"There is no {'finished ' * finished}run to delete in the namespace {kubectl.namespace}.")
        return
    directories = {run: "/".join([run, *map(check_name, [] if experiment is None else [experiment])]) for run in doomed}
    outputs = {run: output_of(kubectl, own[-1] if own else None, pvc) for run, own in doomed.items() if purge}
    for run, own in doomed.items():
        own = [each for each in older(own) if each.is_over] if old else own
        doomed[run] = own = [each for each in own if experiment in (None, each.experiment)]
        if not old and (manager := _manager(own)):
            raise InputError(f"{manager} manages {own[-1].name} and would make it again. Commit the run's removal.")
    going = [revision for own in doomed.values() for revision in own]
    kept = [revision for revision in everything if not any(revision is each for each in going)]
    for run, output in outputs.items():
        refuse_if_in_use(kubectl, kept, output, [directories[run]])
    live = [revision.name for revision in going if not revision.is_over]
    if purge and not yes:
        click.confirm(f"Remove every checkpoint and result of {', '.join(directories.values())}?", abort=True, err=True)
    elif is_all and live and not yes and sys.stdin.isatty():
        click.confirm(f"This stops {counted(len(live), 'run')}: {', '.join(live)}. Go on?", abort=True, err=True)

    if live:
        say(f"Deleting {', '.join(live)}: the pods now have their grace period to save.")
    _delete(kubectl, doomed, kept)
    if purge:
        _purge(kubectl, directories, outputs, image, must_exist=experiment is not None and not going)
        return
    for run, own in doomed.items():
        if own or runs:
            say(
                f"The files of {run} stay on the output volume."
                if own
                else f"{run} has no old revision that has ended."
            )


def _in_one_namespace(kubectl: Kubectl, names: Sequence[str]) -> tuple[Kubectl, list[str]]:
    found = [run_named(name, kubectl) for name in names]
    runs = [check_name(name) for _, name in found]
    if len(found) > 1 and len(namespaces := sorted({each.namespace for each, _ in found})) > 1:
        raise InputError(f"these runs are in several namespaces: {', '.join(namespaces)}. Take one at a time.")
    return found[0][0] if found else kubectl, runs


def _named(kubectl: Kubectl, everything: list[Revision], names: Sequence[str], *, purge: bool) -> Doomed:
    doomed: Doomed = {}
    for name in names:
        only_files_left = purge and not any(name in (each.run, each.name) for each in everything)
        found = [] if only_files_left else named(kubectl, everything, name)
        run = check_name(found[0].run if found else name)
        if purge and run != name:
            one = f", and for this one alone add --experiment {found[0].experiment}" * bool(found[0].experiment)
            raise click.UsageError(f"--purge removes the files of all the revisions. Name the run, {run}{one}.")
        doomed[run] = [each for each in everything if each.run == run and (run in names or each.name in names)]
    return doomed


def _swept(everything: list[Revision], *, finished: bool, old: bool) -> Doomed:
    """A run that was stopped has not finished."""
    doomed: Doomed = {}
    for run in dict.fromkeys(check_name(revision.run) for revision in everything):
        own = [revision for revision in everything if revision.run == run]
        has_ended = all(each.has_succeeded or each.failure for each in current(own))
        if finished and not (has_ended and all(each.is_over for each in own)):
            continue
        if not old and (manager := _manager(own)):
            say(f"{manager} manages {run}, which stays. Commit its removal.")
        else:
            doomed[run] = own
    return doomed


def _manager(revisions: list[Revision]) -> str | None:
    """GitOps has already let go of an old revision, and of one that it is deleting."""
    newest = revisions[-1].workloads if revisions else []
    return gitops_tool(*newest, tracked=True) if newest and not is_going(newest[0]) else None


def _delete(kubectl: Kubectl, doomed: Doomed, kept: list[Revision]) -> None:
    # The pods go first, since they need the rest while they save.
    workloads = delete_workloads(kubectl, [revision for own in doomed.values() for revision in own])
    kubectl.delete(rest := dependents(kubectl, doomed, kept), seconds=MARGIN_SECONDS)
    for manifest in (*workloads, *rest):
        click.echo(f"{reference(manifest)} deleted")


def _purge(
    kubectl: Kubectl, directories: dict[str, str], outputs: dict[str, RunVolume], image: str | None, *, must_exist: bool
) -> None:
    # One pod serves all the runs that share a volume and a user.
    alike: dict[str, list[str]] = {}
    for run, output in outputs.items():
        alike.setdefault(str([output.source, output.template["spec"].get("securityContext")]), []).append(run)
    for runs in alike.values():
        with open_volume(kubectl, outputs[runs[0]], image, writes=True) as files:
            found = (files.require if must_exist else files.look)(*(directories[run] for run in runs))
            files.remove(*(each.path for each in found))
        for each in found:
            is_there = each.kind != "absent"
            say(
                f"The files of {each.path} are removed."
                if is_there
                else f"The output volume has no files of {each.path}."
            )
