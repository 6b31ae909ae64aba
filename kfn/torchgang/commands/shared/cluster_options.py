"""What the commands that talk to a cluster share: kubectl's own flags, and a run's name."""

import contextlib
import functools
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from torchgang.cluster.actions.helper_pod import output_of
from torchgang.cluster.actions.stored_logs import STARTING_A_READER, Line, StoredLogs
from torchgang.cluster.actions.submit import in_own_namespace
from torchgang.cluster.model.revisions import NoSuchRun, Revision, all_revisions
from torchgang.errors import InputError
from torchgang.kube.manifests import FILE_SUFFIXES
from torchgang.programs.kubectl import Kubectl


def with_kubectl(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the command a `kubectl` argument, and lets its `name` be a Run file."""

    @click.option("-n", "--namespace", help="As for kubectl.")
    @click.option("--context", help="As for kubectl.")
    @click.option("--kubeconfig", type=click.Path(dir_okay=False), help="As for kubectl.")
    @functools.wraps(function)
    def command(namespace: str | None, context: str | None, kubeconfig: str | None, **arguments: Any) -> None:
        # Like Ctrl-C, these must leave no kubectl and no pod of ours behind.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        kubectl = Kubectl(namespace=namespace, context=context, kubeconfig=kubeconfig)
        if name := arguments.get("name"):
            kubectl, arguments["name"] = run_named(name, kubectl)
        function(kubectl=kubectl, **arguments)

    return command


def is_run_file(name: str) -> bool:
    return name.lower().endswith(FILE_SUFFIXES) and Path(name).is_file()


def run_named(name: str, kubectl: Kubectl) -> tuple[Kubectl, str]:
    """For a file, where `submit` puts its run and under which name. Nothing is rendered, so its code may be gone."""
    if not is_run_file(name):
        return kubectl, name
    # Imported only now: the model takes longer to load than these commands take to start.
    from torchgang.render.steps.metadata import MAX_LABEL, shortened
    from torchgang.run.document import read_document
    from torchgang.run.load import load_run

    metadata = load_run(read_document(Path(name))).metadata
    kubectl = in_own_namespace(kubectl, [{"metadata": {"namespace": metadata.namespace}}])
    return kubectl, shortened(metadata.name, MAX_LABEL)


def _complete_run(ctx: click.Context, param: click.Parameter, begun: str) -> list[str]:
    kubectl = Kubectl(**{key: ctx.params.get(key) for key in ("namespace", "context", "kubeconfig")})
    with contextlib.suppress(InputError):
        return sorted({revision.run for revision in all_revisions(kubectl) if revision.run.startswith(begun)})
    return []


name_argument = click.argument("name", shell_complete=_complete_run)
names_argument = click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=_complete_run)
optional_name_argument = click.argument("name", required=False, shell_complete=_complete_run)
pvc_option = click.option(
    "--claim", "pvc", help="The output PVC, if the run has been deleted and did not use the default."
)
image_option = click.option("--image", help="Another image for the pod that this starts.")


def refuse_if_elsewhere(revisions: Sequence[Revision], pvc: str | None) -> None:
    """A MultiKueue manager has a PVC of the same name, which is empty and may never be bound."""
    if revisions and revisions[-1].trains_elsewhere and not pvc:
        raise InputError(
            f"MultiKueue runs {revisions[-1].run} on a worker cluster, where its logs and files are. "
            "Name that cluster with --context, or with --claim a PVC here that shares its volume."
        )


def logs_of_deleted_run(
    kubectl: Kubectl, absent: NoSuchRun, tail: int, pvc: str | None, image: str | None
) -> list[Line]:
    """They outlast it, on the output volume. If there are none, there is no such run."""
    with contextlib.suppress(InputError):
        if absent.name and output_of(kubectl, None, pvc):
            say(f"There is no run {absent.name}. {STARTING_A_READER}")
            if lines := StoredLogs(run=absent.name, revision=None, pvc=pvc, image=image).read(kubectl, tail=tail):
                return lines
    raise absent


def say(message: str) -> None:
    click.echo(message, err=True)
