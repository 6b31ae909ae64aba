import click

from torchgang.cluster.actions.stop import refuse_under_gitops, stop
from torchgang.cluster.model.revisions import Revision, all_revisions, named
from torchgang.commands.cluster_options import name_argument, say, with_kubectl
from torchgang.programs.kubectl import Kubectl


@click.command("stop", short_help="Let a run save, and free its GPUs.")
@name_argument
@with_kubectl
def command(kubectl: Kubectl, name: str) -> None:
    """Let a run, or one revision, save; then free its GPUs and its quota. Submitting it again resumes."""
    going = [revision for revision in named(kubectl, all_revisions(kubectl), name) if not revision.is_over]
    if not going:
        say(f"{name} is not running.")
    stop_all(kubectl, going)


def stop_all(kubectl: Kubectl, revisions: list[Revision]) -> None:
    for revision in revisions:
        refuse_under_gitops(revision)
    for revision in revisions:
        say(f"Stopping {revision.name}: its pods now have their grace period to save.")
        progress = stop(kubectl, revision)
        saved = f", and step {progress.saved} is saved" if progress.saved else ""
        say(f"{revision.name} is stopped{saved}. Submit it again to resume.")
