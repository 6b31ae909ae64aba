import contextlib
import json
import sys
import time
from pathlib import Path

import click

from torchgang.checks.engine import check_objects
from torchgang.cluster.actions import submit
from torchgang.cluster.actions.logs import MOST_PODS, Logs
from torchgang.cluster.diagnose.causes import diagnose
from torchgang.cluster.diagnose.evidence import Evidence
from torchgang.cluster.model.pods import LivePod
from torchgang.cluster.model.revisions import Revision, all_revisions
from torchgang.commands.check import as_text
from torchgang.commands.cluster_options import say, with_kubectl
from torchgang.commands.logs import show
from torchgang.commands.options import path_argument, set_option
from torchgang.commands.stop import stop_all
from torchgang.commands.terminal import output_option
from torchgang.errors import InputError
from torchgang.format import counted
from torchgang.programs.kubectl import Kubectl
from torchgang.render import render_path

_ASK_WHY_SECONDS = 20


@click.command("submit", short_help="Render, check and apply a run.")
@path_argument
@set_option
@click.option("-f", "--follow", is_flag=True, help="Show the logs until the end, and exit with the run's result.")
@click.option("--dry-run", is_flag=True, help="Stop after a server-side dry run of the objects.")
@click.option(
    "--stop-older/--keep-older",
    default=None,
    help="What to do with an older revision that still runs. By default a terminal is asked, and otherwise it is kept.",
)
@output_option
@with_kubectl
def command(
    kubectl: Kubectl,
    path: Path,
    overrides: tuple[str, ...],
    follow: bool,
    dry_run: bool,
    stop_older: bool | None,
    output: str,
) -> None:
    """Render, check and apply PATH, a Run file or a kustomization directory.

    A revision that has failed or was stopped starts again from its checkpoint.
    """
    objects = render_path(path, overrides)
    report = check_objects(objects, str(path))
    for finding in report.findings:
        say(as_text(finding))
    if report.errors:
        raise InputError(f"nothing was submitted, because of {counted(report.errors, 'error')}.")
    kubectl = submit.in_own_namespace(kubectl, objects)
    plan = submit.plan(kubectl, objects)
    submit.dry_run(kubectl, plan)
    for pvc in plan.kept_pvcs:
        say(f"The PVC {pvc} exists with other settings, and is left as it is.")
    if plan.skips_its_queue:
        say(
            "warning: the run names a Kueue queue, and this cluster has no Kueue. It starts at once, outside any quota."
        )
    if earlier := plan.left_behind:
        say(
            "This is a new experiment, which starts at step 0: a file in code.dir, the command, the image or the "
            f"params have changed. To go on from where {earlier.name} is, add --set experiment={earlier.experiment}."
        )
    if dry_run:
        say(f"The cluster would accept {plan.name}. Nothing was changed.")
        return
    _settle_older(kubectl, plan.older, stop_older)
    submit.carry_out(kubectl, plan)
    revision = next(each for each in all_revisions(kubectl) if plan.name in (gang.name for gang in each.gangs))
    action = "resumed" if plan.restarts else "unchanged" if plan.existing else "submitted"
    answer = {"run": revision.run, "revision": revision.name, "namespace": kubectl.namespace, "action": action}
    click.echo(json.dumps(answer) if output == "json" else f"{revision.name} {action}")
    if follow:
        _follow(kubectl, revision, output)
    else:
        say(f"Follow it with `torchgang logs -f {revision.run}{kubectl.flags}`.")


def _settle_older(kubectl: Kubectl, older: list[Revision], stop_older: bool | None) -> None:
    if not older:
        return
    say(f"An older revision of this run is still going: {', '.join(each.name for each in older)}.")
    if stop_older is None and sys.stdin.isatty():
        stop_older = click.confirm("Let it save, and stop it?", err=True)
    if stop_older:
        stop_all(kubectl, older)
    else:
        say(f"It goes on. `torchgang stop {older[0].name}{kubectl.flags}` stops it, as --stop-older would have.")


def _follow(kubectl: Kubectl, revision: Revision, output: str) -> None:
    asked_at, last_reason = time.monotonic(), ""

    def explain_wait(current: Revision, pods: list[LivePod]) -> None:
        nonlocal asked_at, last_reason
        if current.state(pods) in ("Pending", "Queued") and time.monotonic() - asked_at > _ASK_WHY_SECONDS:
            answer = diagnose(Evidence(kubectl, current))
            if answer.reason != last_reason:
                say(f"{answer.cause} {answer.fix}".strip())
            asked_at, last_reason = time.monotonic(), answer.reason

    if revision.size > MOST_PODS:
        say(f"Only the first {MOST_PODS} pods' logs are shown.")
    logs = Logs(kubectl, revision)
    try:
        with contextlib.closing(logs.follow(explain_wait)) as lines:
            for line in lines:
                show(line, output)
    except KeyboardInterrupt:
        raise InputError(
            f"no longer following. The run goes on until `torchgang stop {revision.run}{kubectl.flags}`."
        ) from None
    if logs.revision is None:
        raise InputError(f"{revision.name} was stopped or deleted before it had finished.")
    if logs.revision.state(logs.pods) != "Succeeded":
        answer = diagnose(Evidence(kubectl, logs.revision))
        raise InputError(f"{revision.name} did not finish. {answer.cause} {answer.fix}".strip())
    say(f"{revision.name} has finished. `torchgang results {revision.run}{kubectl.flags}` copies its files here.")
