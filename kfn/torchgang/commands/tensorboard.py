import contextlib
import re
import tempfile

import click

from torchgang import package
from torchgang.cluster.actions.helper_pod import helper_pod, output_of
from torchgang.cluster.model.revisions import all_revisions, check_name
from torchgang.commands.shared.cluster_options import (
    image_option,
    optional_name_argument,
    pvc_option,
    refuse_if_elsewhere,
    say,
    with_kubectl,
)
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.programs.kubectl import Kubectl, reference


@click.command("tensorboard", short_help="Serve a run's TensorBoard on this machine.")
@optional_name_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=6006,
    show_default=True,
    help="On this machine; 0 takes a free one.",
)
@pvc_option
@image_option
@with_kubectl
def command(kubectl: Kubectl, name: str | None, port: int, pvc: str | None, image: str | None) -> None:
    """Serve TensorBoard for one run, or for all, on this machine's loopback until Ctrl-C.

    With no NAME it uses the namespace's components/tensorboard if there is one. Otherwise it starts a pod.
    """
    container = package.read("components/tensorboard/deployment.yaml")["spec"]["template"]["spec"]["containers"][0]
    standing = (
        [] if name or pvc or image else kubectl.get("deployments.apps", f"--selector={manifests.ROLE}=tensorboard")
    )
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if standing:
            target = reference(standing[0])
        else:
            revisions = [revision for revision in all_revisions(kubectl) if name in (None, revision.run)]
            refuse_if_elsewhere(revisions, pvc)
            output = output_of(kubectl, revisions[-1] if revisions else None, pvc)
            container |= {
                "image": image or container["image"],
                "args": [f"--logdir={output.root}/{check_name(name) if name else ''}"],
            }
            say("Starting TensorBoard in the cluster.")
            target = "pod/" + stack.enter_context(helper_pod(kubectl, output, container, writes=False, hours=24))
        _forward(kubectl, target, port, container["ports"][0]["containerPort"])


def _forward(kubectl: Kubectl, target: str, port: int, remote: int) -> None:
    with tempfile.TemporaryFile() as errors:
        with kubectl.start(
            "port-forward", "--address=127.0.0.1", target, f"{port or ''}:{remote}", stderr=errors
        ) as process:
            try:
                for line in process.stdout or ():
                    if found := re.match(rb"Forwarding from (\S+)", line):
                        click.echo(f"http://{found[1].decode()}/")
            except KeyboardInterrupt:
                process.terminate()
                raise
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    if "unable to listen" in said:
        raise InputError(f"port {port} is in use on this machine. Choose another with --port.")
    raise kubectl.error(said)
