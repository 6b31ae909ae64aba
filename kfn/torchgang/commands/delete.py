import sys

import click

from torchgang.cluster.actions import files
from torchgang.cluster.actions.delete import delete_workloads, dependents
from torchgang.cluster.actions.helper_pod import output_of
from torchgang.cluster.model.revisions import MARGIN_SECONDS, all_revisions, check_name, named, older
from torchgang.commands.cluster_options import image_option, name_argument, pvc_option, say, with_kubectl
from torchgang.errors import InputError
from torchgang.kube.gitops import gitops_tool
from torchgang.kube.objects import is_going
from torchgang.programs.kubectl import Kubectl, reference


@click.command("delete")
@name_argument
@click.option("--old", is_flag=True, help="Keep the newest revision, and any other that still runs.")
@click.option(
    "--purge", is_flag=True, help="Also remove the run's directory, with every checkpoint, from the output volume."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask before a purge.")
@pvc_option
@image_option
@with_kubectl
def command(kubectl: Kubectl, name: str, old: bool, purge: bool, yes: bool, pvc: str | None, image: str | None) -> None:
    """Delete the objects of a run, or of one revision. Its PVCs stay, and so do its files unless --purge is given."""
    if old and purge:
        raise click.UsageError("--purge would remove the newest revision's files too, so it cannot go with --old.")
    check_name(name)
    if purge and not yes and not sys.stdin.isatty():
        raise click.UsageError("--purge removes every checkpoint, and there is no terminal to ask. Add --yes.")
    everything = all_revisions(kubectl)
    only_files_left = purge and not any(name in (each.run, each.name) for each in everything)
    doomed = [] if only_files_left else named(kubectl, everything, name)
    run = check_name(doomed[0].run if doomed else name)
    if purge and run != name:
        raise click.UsageError(f"--purge removes the files of all the revisions. Name the run, {run}.")
    doomed = [revision for revision in older(doomed) if revision.is_over] if old else doomed
    # GitOps has already let go of an old revision, and of one that it is deleting.
    newest = doomed[-1].workloads if doomed and not old else []
    if newest and not is_going(newest[0]) and (tool := gitops_tool(*newest, tracked=True)):
        raise InputError(f"{tool} manages {doomed[-1].name} and would make it again. Commit the run's removal.")
    output = output_of(kubectl, doomed[-1] if doomed else None, pvc) if purge else None
    if purge and not yes:
        click.confirm(f"Remove every checkpoint and result of {run}?", abort=True, err=True)

    kept = [revision for revision in everything if not any(revision is each for each in doomed)]
    if not all(revision.is_over for revision in doomed):
        say(f"Deleting {name}: its pods now have their grace period to save.")
    # The pods go first, since they need the rest while they save.
    workloads = delete_workloads(kubectl, doomed)
    kubectl.delete(rest := dependents(kubectl, run, doomed, kept), seconds=MARGIN_SECONDS)
    for manifest in (*workloads, *rest):
        click.echo(f"{reference(manifest)} deleted")
    if output:
        removed = files.remove(kubectl, output, run, image)
        say(f"The files of {run} are removed." if removed else f"The output volume has no files of {run}.")
    else:
        say(
            f"The files of {run} stay on the output volume." if doomed else f"{run} has no old revision that has ended."
        )
