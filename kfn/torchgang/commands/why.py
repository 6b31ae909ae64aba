import json

import click

from torchgang.cluster.actions.stacks import take_stacks
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.causes.launcher import of_cause, stored_ending
from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import STORED_LINES, Evidence
from torchgang.cluster.model.revisions import NoSuchRun, find
from torchgang.commands.cluster_options import (
    image_option,
    logs_of_deleted_run,
    name_argument,
    pvc_option,
    say,
    with_kubectl,
)
from torchgang.commands.terminal import output_option, paint
from torchgang.format import one_line
from torchgang.programs.kubectl import Kubectl


@click.command("why")
@name_argument
@click.option(
    "--stacks", is_flag=True, help="Take the workers' stacks now, and name the rank that the others wait for."
)
@pvc_option
@image_option
@output_option
@with_kubectl
def command(kubectl: Kubectl, name: str, stacks: bool, pvc: str | None, image: str | None, output: str) -> None:
    """Say why a run waits, hangs or has failed, and what to do.

    NAME is a run, its Run file, a revision, or anyone's workload, also as KIND/NAME.
    """
    try:
        revision = find(kubectl, name)
    except NoSuchRun as absent:
        if not (last := stored_ending(logs_of_deleted_run(kubectl, absent, STORED_LINES, pvc, image))):
            raise
        answer = of_cause(last.cause, f"`torchgang logs {name}{kubectl.flags}`", last.node)
        _show(answer, {"run": name, "revision": None, "state": "Deleted"}, [], output)
        return
    taken = take_stacks(kubectl, revision) if stacks else None
    evidence = Evidence(kubectl, revision, stacks=taken, pvc=pvc, image=image, say=say)
    about = {"run": revision.run, "revision": revision.name, "state": evidence.state}
    _show(diagnose(evidence), about, evidence.unread, output)


def _show(answer: Diagnosis, about: dict[str, str | None] | dict[str, str], unread: list[str], output: str) -> None:
    if output == "json":
        said = {"reason": answer.reason, "cause": answer.cause, "fix": answer.fix}
        stragglers = [each._asdict() for each in answer.stragglers]
        click.echo(json.dumps({**about, **said, "stragglers": stragglers, "unread": unread}, indent=2))
        return
    click.echo(paint(answer.cause, "green" if answer.is_fine else "yellow"))
    for straggler in answer.stragglers:
        for number, frame in enumerate(straggler.frames):
            click.echo(f"  {'called from' if number else f'rank {straggler.rank} is at'} {one_line(frame)}")
    if answer.fix:
        click.echo(answer.fix)
    if unread:
        click.echo(f"You may not read {' or '.join(unread)}, so this answer does without them.")
