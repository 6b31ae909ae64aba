import dataclasses
import json

import click

from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.revisions import find
from torchgang.commands.cluster_options import name_argument, with_kubectl
from torchgang.commands.terminal import output_option, paint
from torchgang.programs.kubectl import Kubectl


@click.command("why")
@name_argument
@output_option
@with_kubectl
def command(kubectl: Kubectl, name: str, output: str) -> None:
    """Say why a run waits, hangs or has failed, and what to do.

    NAME is a run, its Run file, a revision, or anyone's workload, also as KIND/NAME.
    """
    evidence = Evidence(kubectl, find(kubectl, name))
    answer = diagnose(evidence)
    if output == "json":
        about = {"run": evidence.revision.run, "revision": evidence.revision.name, "state": evidence.state}
        click.echo(json.dumps(about | dataclasses.asdict(answer) | {"unread": evidence.unread}, indent=2))
        return
    click.echo(paint(answer.cause, "green" if answer.is_fine else "yellow"))
    if answer.fix:
        click.echo(answer.fix)
    if evidence.unread:
        click.echo(f"You may not read {' or '.join(evidence.unread)}, so this answer does without them.")
