import sys

import click

from torchgang.cluster.actions.files import in_pod_arguments
from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision, find
from torchgang.cluster.model.status import head_of, log_reader
from torchgang.commands.shared.cluster_options import name_argument, say, with_kubectl
from torchgang.errors import InputError
from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl
from torchgang_runtime import contract


@click.command("shell", short_help="Open a shell in a pod, with a worker's environment.")
@name_argument
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--pod", "label", help="The pod, as `logs` labels it. The default is the one with rank 0.")
@click.option("--live", is_flag=True, help="Let $TORCHGANG_OUTPUT_DIR be the run's own, so that scripts write into it.")
@with_kubectl
def command(kubectl: Kubectl, name: str, words: tuple[str, ...], label: str | None, live: bool) -> None:
    """Open a shell, or run COMMAND, in a pod of NAME, with a worker's variables and in its directory."""
    pod = _choose(kubectl, find(kubectl, name), label)
    notes = f"{contract.SCRATCH_PREFIX}*/{contract.SHELL_NOTE}"
    verb, *rest = in_pod_arguments(pod.name, text(pod.container, "name"), "shell", notes, "live" * live, *words)
    has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    if not words:
        where = "is the run's own" if live else "is a scratch directory, and $TORCHGANG_LIVE_OUTPUT_DIR the run's own"
        say(f"This is {pod.name}. $TORCHGANG_OUTPUT_DIR {where}.")
    sys.exit(kubectl.interact(verb, "--stdin", *["--tty"] * has_terminal, *rest))


def _choose(kubectl: Kubectl, revision: Revision, label: str | None) -> LivePod:
    running = [pod for pod in revision.read_pods(kubectl) if pod.is_active and pod.phase == "Running"]
    if not running:
        fix = f"`torchgang why {revision.name}{kubectl.flags}` says why."
        if revision.failure and revision.is_ours:
            fix = "To enter a run once it has failed, submit it with --set launcher.holdSeconds=1800."
        raise InputError(f"no pod of {revision.name} is running. {fix}")
    if label is None:
        return head_of(revision, running, log_reader(kubectl)) or running[0]
    if pod := next((pod for pod in running if label in (pod.label, pod.name)), None):
        return pod
    labels = ", ".join(pod.label for pod in running[:20])
    raise InputError(f"no pod {label} of {revision.name} is running. Use one of: {labels}.")
