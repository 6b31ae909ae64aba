import functools
import posixpath
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from torchgang.cluster.actions.files import open_volume
from torchgang.cluster.actions.helper_pod import create_what_it_needs, located, volume_of
from torchgang.cluster.actions.submit import in_own_namespace, revisions_in
from torchgang.cluster.model.revisions import Revision
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import path_argument, set_option
from torchgang.commands.shared.terminal import progress_bar
from torchgang.errors import InputError
from torchgang.format import file_size
from torchgang.kube.objects import Object
from torchgang.programs.kubectl import Kubectl, reference
from torchgang.render import render_request
from torchgang.render.sendable import render_sendable
from torchgang.source.archive import for_volume
from torchgang.source.tree import SourceFile
from torchgang_runtime import contract


@click.command("push", short_help="Send code that is too large for the manifests.")
@path_argument
@set_option
@click.option("--force", is_flag=True, help="Also send what the volume already has.")
@with_kubectl
def command(kubectl: Kubectl, path: Path, overrides: tuple[str, ...], force: bool) -> None:
    """Put the code of PATH, a Run file or a kustomization directory, on its output volume, if it travels that way.

    This is for manifests that GitOps, Helm or kubectl applies. `submit` and `run` do it by themselves.
    """
    objects, large_code, _ = render_sendable(functools.partial(render_request, path), overrides)
    if not _in_need(objects):
        say("The manifests hold all that this run needs, so there is nothing to send.")
    send_code(in_own_namespace(kubectl, objects), objects, large_code, force=force)


def _in_need(objects: Sequence[Object]) -> Revision | None:
    return next((each for each in revisions_in(objects) if each.variable(contract.SOURCE_DIGEST)), None)


def send_code(
    kubectl: Kubectl,
    objects: Sequence[Object],
    large_code: list[list[SourceFile]],
    *,
    force: bool = False,
    is_submit: bool = False,
) -> None:
    if not (revision := _in_need(objects)):
        return
    if not large_code:
        raise InputError("the code travels by the volume, and was not rendered here. Name the Run file itself.")
    if is_submit and revision.trains_elsewhere:
        say("The code travels by the volume. Send it to each worker cluster with `torchgang push --context`.")
        return
    volume, store = volume_of(revision, "output"), f"{revision.run}/{contract.CODE_STORE}"
    for manifest in create_what_it_needs(kubectl, volume, objects):
        say(f"{reference(manifest)} created")
    say("Starting a pod to put the code on the output volume.")
    with (
        open_volume(kubectl, located(kubectl, volume, None), None, writes=True) as files,
        tempfile.TemporaryDirectory(prefix="torchgang-") as directory,
    ):
        (found,) = files.look(store)
        present = {entry.name for entry in files.entries(store)} if found.kind == "directory" and not force else set()
        sent = 0
        for code in large_code:
            sources = []
            for name, content in for_volume(code, present):
                sent += Path(directory, name).write_bytes(content)
                sources.append((Path(directory, name), posixpath.relpath(f"/{store}/{name}", f"/{found.nearest}")))
            with progress_bar("Sending the code") as advance:
                # The listing goes alone and last, since the pods wait for it.
                for batch in filter(None, (sources[:-1], sources[-1:])):
                    files.upload(batch, found.nearest, advance)
    say(f"Sent {file_size(sent)} of code." if sent else "The volume has this code already.")
