from concurrent.futures import ThreadPoolExecutor

import click

from torchgang.cluster.actions.stop import refuse_under_gitops, stop
from torchgang.cluster.model.owners import refuse_if_anothers
from torchgang.cluster.model.revisions import Revision, all_revisions, current, named
from torchgang.commands.shared.cluster_options import name_argument, say, with_kubectl
from torchgang.commands.shared.options import any_owner_option
from torchgang.format import counted, duration
from torchgang.kube import manifests
from torchgang.programs.kubectl import Kubectl

_AT_ONCE = 16


@click.command("stop", short_help="Let a run save, and free its GPUs.")
@name_argument
@any_owner_option
@with_kubectl
def command(kubectl: Kubectl, name: str, any_owner: bool) -> None:
    """Let a run, or one revision, save; then free its GPUs and its quota. Submitting it again resumes."""
    going = [revision for revision in named(kubectl, all_revisions(kubectl), name) if not revision.is_over]
    if not going:
        say(f"{name} is not running.")
        return
    refuse_if_anothers(kubectl, [] if any_owner else going, "stop")
    stop_all(kubectl, going)
    # The trials of a sweep may have come by several commands.
    for advice in dict.fromkeys(f"Submit it {each.again(kubectl.flags)} to resume." for each in current(going)):
        say(advice)


def stop_all(kubectl: Kubectl, revisions: list[Revision]) -> None:
    for revision in revisions:
        refuse_under_gitops(revision)
    if not revisions:
        return
    what = (
        revisions[0].name
        if len(revisions) == 1
        else counted(len(revisions), "trial" if revisions[-1].trial else "revision")
    )
    grace = duration(max(each.grace_seconds for each in revisions))
    say(f"Stopping {what}: {'its' if len(revisions) == 1 else 'their'} pods now have up to {grace} to save.")

    def stop_one(revision: Revision) -> None:
        progress = stop(kubectl, revision)
        saved = f", and step {progress.saved} is saved" if progress.saved else ""
        say(f"{revision.title} is stopped{saved}.")

    # Those that wait go first, or they would start on what the others free.
    pods = kubectl.get("pods", f"--selector={manifests.RUN}={revisions[0].run}")
    running = [each.state(each.pods_among(pods)) == "Running" for each in revisions]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for turn in (False, True):
            list(pool.map(stop_one, [each for each, runs in zip(revisions, running, strict=True) if runs == turn]))
