import contextlib
import functools
import json
import sys
from pathlib import Path

import click

from torchgang.checks.engine import check_objects
from torchgang.checks.namespace import check_beside
from torchgang.cluster.actions import submit
from torchgang.cluster.actions.code_changes import code_changes
from torchgang.cluster.actions.logs import MOST_PODS, Logs, in_turn
from torchgang.cluster.diagnose.fit import never_fits
from torchgang.cluster.diagnose.outcome import WaitExplainer, failure_of
from torchgang.cluster.model.owners import note_owner_of_files, refuse_if_anothers, refuse_if_anothers_files, whoami
from torchgang.cluster.model.revisions import OWNER, Revision, all_revisions
from torchgang.cluster.model.surroundings import absent_secrets, readable, refusing_chmod, surroundings_of
from torchgang.commands.check import as_text
from torchgang.commands.logs import show
from torchgang.commands.push import send_code
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import any_owner_option, continue_option, path_argument, set_option
from torchgang.commands.shared.terminal import output_option
from torchgang.commands.stop import stop_all
from torchgang.errors import Finding, InputError
from torchgang.format import counted
from torchgang.kube.manifests import Manifest
from torchgang.kube.trials import as_flags, describe_trial, trial_of
from torchgang.programs.kubectl import Forbidden, Kubectl
from torchgang.render import render_request
from torchgang.render.sendable import render_sendable
from torchgang.source.tree import SourceFile


@click.command("submit", short_help="Render, check and apply a run.")
@path_argument
@set_option
@continue_option
@click.option("-f", "--follow", is_flag=True, help="Show the logs until the end, and exit with the run's result.")
@click.option("--dry-run", is_flag=True, help="Stop after a server-side dry run of the objects.")
@click.option(
    "--stop-older/--keep-older",
    default=None,
    help="What to do with an older revision that still runs. By default a terminal is asked, and otherwise it is kept.",
)
@any_owner_option
@output_option
@with_kubectl
def command(
    kubectl: Kubectl,
    path: Path,
    overrides: tuple[str, ...],
    continues: bool,
    follow: bool,
    dry_run: bool,
    stop_older: bool | None,
    any_owner: bool,
    output: str,
) -> None:
    """Render, check and apply PATH, a Run file or a kustomization directory.

    A revision that has failed or was stopped starts again from its checkpoint.
    """
    history = functools.partial(submit.earlier_experiments, kubectl, say) if continues else None
    finder = functools.partial(submit.finished_on_volume, kubectl, say)
    objects, large_code, is_resolved = render_sendable(
        functools.partial(render_request, path), overrides, history, say, finder
    )
    objects = submit.remembering(objects, path, overrides, continues=continues, pins_source=is_resolved)
    submit_objects(
        kubectl,
        objects,
        large_code,
        str(path),
        follow=follow,
        continues=continues,
        dry_run=dry_run,
        stop_older=stop_older,
        any_owner=any_owner,
        output=output,
    )


def submit_objects(
    kubectl: Kubectl,
    objects: list[Manifest],
    large_code: list[list[SourceFile]],
    origin: str,
    *,
    follow: bool,
    continues: bool,
    dry_run: bool = False,
    stop_older: bool | None = None,
    any_owner: bool = False,
    output: str = "text",
) -> None:
    _refuse_errors(_distinct(check_objects(objects, origin).findings, objects))
    kubectl = submit.in_own_namespace(kubectl, objects)
    plan = submit.plan(kubectl, submit.noting(objects, OWNER, whoami(kubectl)))
    if not any_owner:
        naming = "--name NAME" if origin == "torchgang run" else "--set metadata.name=NAME"
        otherwise = f"For a run of your own, add {naming}. "
        refuse_if_anothers(kubectl, plan.touched, "replace", otherwise)
        refuse_if_anothers_files(kubectl, plan.output_pvc, [plan.run], "train in", otherwise)
    if plan.needs_its_code:
        _refuse_errors(
            check_beside(objects, *surroundings_of(kubectl, objects)[:2], f"the namespace {kubectl.namespace}")
        )
    submit.dry_run(kubectl, plan)
    for warning in refusing_chmod(kubectl, plan.pvcs):
        say(f"warning: {warning}")
    with contextlib.suppress(Forbidden):  # the pods will say
        for absence in absent_secrets(kubectl, objects) if plan.needs_its_code else ():
            say(f"warning: {absence}")
    is_new = not all(each.existing for each in plan.revisions)
    for source in submit.absent_sources(kubectl, say, objects) if is_new else ():
        run = source.partition("/")[0]
        say(f"warning: initFrom names {source}, which is not on the volume. `{run}` alone would be its newest.")
    for pvc in plan.kept_pvcs:
        say(f"The PVC {pvc} exists with other settings, and is left as it is.")
    if plan.skips_its_queue:
        say(
            "warning: the run names a Kueue queue, and this cluster has no Kueue. It starts at once, outside any quota."
        )
    if misfit := never_fits(readable(kubectl, "nodes"), *(each.wanted for each in plan.revisions)):
        say(f"warning: the run cannot start on this cluster, unless it gains nodes. {misfit.cause} {misfit.fix}")
    if changes := plan.predecessor and code_changes(
        kubectl, plan.predecessor, objects, large_code, may_start_pod=not dry_run
    ):
        say(f"These files make it a new experiment: {changes}.")
    _say_what_is_left_behind(plan.left_behind)
    is_sweep, names = bool(plan.revisions[0].wanted.trial), [each.wanted.name for each in plan.revisions]
    if dry_run:
        say(f"The cluster would accept {counted(len(names), 'trial') if is_sweep else names[0]}. Nothing was changed.")
        return
    if plan.needs_its_code:
        send_code(kubectl, objects, large_code, is_submit=True)
    superseded, older = plan.in_the_way(continues=continues, stop_older=stop_older)
    stop_all(kubectl, superseded)
    _settle_older(kubectl, older, stop_older)
    submit.carry_out(kubectl, plan)
    note_owner_of_files(kubectl, plan.output_pvc, plan.run, whoami(kubectl))
    _announce(kubectl, plan, output)
    if follow:
        there = {each.name: each for each in all_revisions(kubectl)}
        (_follow_sweep if is_sweep else _follow_one)(kubectl, [there[name] for name in names], output)
    elif is_sweep:
        say(f"Watch the trials with `torchgang status {plan.run}{kubectl.flags}`.")
    else:
        say(f"Follow it with `torchgang logs -f {plan.run}{kubectl.flags}`.")


def _distinct(findings: list[Finding], objects: list[Manifest]) -> list[Finding]:
    """Most faults of a sweep are in every trial."""
    is_sweep = any(map(trial_of, objects))
    return list({(each.rule, each.severity, each.field): each for each in findings}.values()) if is_sweep else findings


def _refuse_errors(findings: list[Finding]) -> None:
    for finding in findings:
        say(as_text(finding))
    if errors := sum(finding.severity == "error" for finding in findings):
        raise InputError(f"nothing was submitted, because of {counted(errors, 'error')}.")


def _say_what_is_left_behind(revisions: list[Revision]) -> None:
    if not revisions:
        return
    earlier = revisions[0]
    what = (
        "These trials are new experiments, which start" if earlier.trial else "This is a new experiment, which starts"
    )
    say(
        f"{what} at step 0: a file in code.dir, the command, the image or the params have changed. To go on from "
        f"where {earlier.name} is, add {as_flags(earlier.trial | {'experiment': earlier.experiment})}."
    )


def _announce(kubectl: Kubectl, plan: submit.Plan, output: str) -> None:
    each_one = [
        {"revision": each.wanted.name, "action": each.action, "trial": each.wanted.trial} for each in plan.revisions
    ]
    first = max(plan.revisions, key=lambda each: (not each.existing, each.restarts))
    answer = {"run": plan.run, "revision": first.wanted.name, "namespace": kubectl.namespace, "action": first.action}
    if output == "json":
        click.echo(json.dumps(answer | ({"trials": each_one} if first.wanted.trial else {})))
    for each in plan.revisions if output != "json" else ():
        click.echo(f"{each.wanted.name} {each.action} {describe_trial(each.wanted.trial)}".strip())
    if failed := sum(bool(each.existing and each.existing.failure and not each.restarts) for each in plan.revisions):
        say(f"To try the {counted(failed, 'failed trial')} again too, give the same command once more.")


def _settle_older(kubectl: Kubectl, older: list[Revision], stop_older: bool | None) -> None:
    if not older:
        return
    say(f"An older revision of this run is still going: {', '.join(each.title for each in older)}.")
    if stop_older is None and sys.stdin.isatty():
        stop_older = click.confirm("Let it save, and stop it?", err=True)
    if stop_older:
        stop_all(kubectl, older)
    else:
        say(
            f"It goes on. `torchgang stop {older[0].name}{kubectl.flags}` stops it, as --stop-older would have."
            if len(older) == 1
            else "They go on. The same command with --stop-older stops them."
        )


def _follow_one(kubectl: Kubectl, revisions: list[Revision], output: str) -> None:
    (revision,) = revisions
    if failure := _follow(kubectl, revision, output):
        raise InputError(failure)
    say(f"{revision.name} has finished. `torchgang results {revision.run}{kubectl.flags}` copies its files here.")


def _follow_sweep(kubectl: Kubectl, revisions: list[Revision], output: str) -> None:
    failed = []
    for revision in in_turn(kubectl, revisions):
        say(f"Trial {revision.title}:")
        if failure := _follow(kubectl, revision, output):
            say(failure)
            failed.append(describe_trial(revision.trial))
    name = f"{revisions[0].run}{kubectl.flags}"
    if failed:
        count = f"{len(failed)} of {counted(len(revisions), 'trial')}"
        raise InputError(f"{count} did not finish: {'; '.join(failed)}. `torchgang why {name}` says why.")
    say(f"Every trial has finished. `torchgang compare {name}` shows them side by side.")


def _follow(kubectl: Kubectl, revision: Revision, output: str) -> str | None:
    """Returns why it did not finish."""
    if revision.size > MOST_PODS:
        say(f"Only the first {MOST_PODS} pods' logs are shown.")
    logs = Logs(kubectl, revision)
    try:
        with contextlib.closing(logs.follow(WaitExplainer(kubectl, say))) as lines:
            for line in lines:
                show(line, output)
    except KeyboardInterrupt:
        raise InputError(
            f"no longer following. The run goes on until `torchgang stop {revision.run}{kubectl.flags}`."
        ) from None
    return failure_of(kubectl, revision.name, logs.revision, logs.pods)
