import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import click

from torchgang.cluster.actions.stacks import take_stacks
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.causes.launcher import of_cause, stored_ending
from torchgang.cluster.diagnose.diagnosis import Diagnosis
from torchgang.cluster.diagnose.evidence import STORED_LINES, Evidence
from torchgang.cluster.model.revisions import NoSuchRun, Revision, find_all
from torchgang.commands.shared.cluster_options import (
    image_option,
    logs_of_deleted_run,
    name_argument,
    pvc_option,
    say,
    with_kubectl,
)
from torchgang.commands.shared.terminal import output_option, paint
from torchgang.format import counted, one_line
from torchgang.programs.kubectl import Kubectl


class _Answer(NamedTuple):
    diagnosis: Diagnosis
    about: dict[str, Any]
    unread: list[str]

    def urgency(self) -> tuple[bool, bool, bool]:
        return self.about["state"] == "Failed", not self.diagnosis.is_fine, self.about["state"] != "Succeeded"

    def as_json(self) -> dict[str, Any]:
        answer = self.diagnosis
        said = {"reason": answer.reason, "cause": answer.cause, "fix": answer.fix}
        return self.about | said | {"stragglers": [each._asdict() for each in answer.stragglers], "unread": self.unread}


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
        revisions = find_all(kubectl, name)
    except NoSuchRun as absent:
        if not (last := stored_ending(logs_of_deleted_run(kubectl, absent, STORED_LINES, pvc, image))):
            raise
        answer = of_cause(last.cause, name, kubectl.flags, last.node)
        _show(_Answer(answer, {"run": name, "revision": None, "state": "Deleted"}, []), output)
        return

    def ask(revision: Revision) -> _Answer:
        taken = take_stacks(kubectl, revision) if stacks and not (revision.trial and revision.is_over) else None
        evidence = Evidence(kubectl, revision, stacks=taken, pvc=pvc, image=image, say=say)
        about = {"run": revision.run, "revision": revision.name, "state": evidence.state}
        return _Answer(
            diagnose(evidence), about | ({"trial": revision.trial} if revision.trial else {}), evidence.unread
        )

    if name != revisions[0].run or not revisions[0].trial:
        _show(ask(revisions[0]), output)
        return
    with ThreadPoolExecutor(8) as pool:
        _show_sweep(revisions, list(pool.map(ask, revisions)), output)


def _show_sweep(revisions: list[Revision], answers: list[_Answer], output: str) -> None:
    """In JSON, the trial that most needs attention speaks for the run."""
    states = Counter(each.about["state"] for each in answers)
    summary = f"{counted(len(answers), 'trial')}: {', '.join(f'{count} {state}' for state, count in states.items())}."
    if output == "json":
        worst = max(answers, key=_Answer.urgency)
        click.echo(json.dumps(worst.as_json() | {"trials": [each.as_json() for each in answers]}, indent=2))
        return
    click.echo(summary)
    alike: dict[Diagnosis, list[int]] = {}
    for index, answer in enumerate(answers):
        alike.setdefault(answer.diagnosis, []).append(index)
    for indexes in sorted(alike.values(), key=lambda indexes: answers[indexes[0]].urgency()):
        click.echo("".join(f"\n{revisions[index].title}" for index in indexes))
        _show(answers[indexes[0]], output)


def _show(shown: _Answer, output: str) -> None:
    answer, unread = shown.diagnosis, shown.unread
    if output == "json":
        click.echo(json.dumps(shown.as_json(), indent=2))
        return
    click.echo(paint(answer.cause, "green" if answer.is_fine else "yellow"))
    for straggler in answer.stragglers:
        for number, frame in enumerate(straggler.frames):
            click.echo(f"  {'called from' if number else f'rank {straggler.rank} is at'} {one_line(frame)}")
    if answer.fix:
        click.echo(answer.fix)
    if unread:
        click.echo(f"You may not read {' or '.join(unread)}, so this answer does without them.")
