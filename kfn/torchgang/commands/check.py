import dataclasses
import gc
import json
from collections import Counter

import click

from torchgang.checks.engine import CheckReport, check_bundles, require_rules
from torchgang.checks.inputs.bundle import Omission
from torchgang.checks.inputs.bundles import read_inputs
from torchgang.checks.inputs.options import ReadOptions
from torchgang.commands.shared.options import require_equals_sign
from torchgang.commands.shared.terminal import output_option, paint
from torchgang.errors import Finding, InputError
from torchgang.format import counted

_WARNINGS_SHOWN = 10


def _known_rules(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
    names = [name.strip() for each in given for name in each.split(",")]
    try:
        require_rules(names)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    return names


@click.command("check", short_help="Find what would keep manifests from training.")
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))
@output_option
@click.option("--ignore", multiple=True, metavar="RULE", callback=_known_rules, help="Silence a rule. May be repeated.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    callback=require_equals_sign,
    help="Fill a template's ${NAME}, or change a Run's field or a chart's value. May be repeated.",
)
@click.option("--env", is_flag=True, help="Fill a template's variables from the environment, as envsubst does.")
@click.option("--gitops", is_flag=True, help="Argo CD or Flux will apply these manifests.")
@click.option("--kubernetes-version", metavar="1.34", help="Hold the objects to this release's schemas alone.")
@click.option("--enable-exec", is_flag=True, help="Let a kustomization run every program that it names.")
def command(
    paths: tuple[str, ...],
    output: str,
    ignore: list[str],
    assignments: tuple[str, ...],
    env: bool,
    gitops: bool,
    kubernetes_version: str | None,
    enable_exec: bool,
) -> None:
    """Find what would keep anyone's manifests from training, with no cluster.

    Each of PATHS is a file, a directory, a kustomization, a Helm chart, a Run, or - for stdin. An error gives exit
    status 1.
    """
    # All that is read lives to the end, so looking for garbage among it would only take time.
    gc.disable()
    options = ReadOptions(trusted=enable_exec, assignments=assignments, uses_environment=env)
    bundles = read_inputs(paths, options)
    report = check_bundles(bundles, kubernetes_version=kubernetes_version, gitops=gitops, ignored=ignore)
    gc.enable()
    for name in options.assigned.keys() - options.used:
        click.echo(_printable(f"warning: nothing in the input takes --set {name}."), err=True)
    if output == "json":
        skipped = [
            {"file": one.file, "reason": one.reason.name.lower(), "detail": one.detail} for one in report.skipped
        ]
        click.echo(json.dumps(dataclasses.asdict(report) | {"skipped": skipped}, indent=2))
    else:
        _show(report.findings)
        click.echo("\n".join(filter(None, [_summary(report), _left_out(report)])), err=True)
    raise SystemExit(1 if report.errors else 0)


def _show(findings: list[Finding]) -> None:
    """Every error, and the first few warnings of each rule."""
    warnings = Counter[str]()
    for finding in findings:
        warnings[finding.rule] += finding.severity == "warning"
        if finding.severity == "error" or warnings[finding.rule] <= _WARNINGS_SHOWN:
            click.echo(as_text(finding))
    more = [f"{rule} ({number - _WARNINGS_SHOWN})" for rule, number in warnings.items() if number > _WARNINGS_SHOWN]
    if more:
        click.echo(f"`-o json` lists more warnings of {', '.join(more)}.")


def as_text(finding: Finding) -> str:
    severity = paint(finding.severity, "red" if finding.severity == "error" else "yellow")
    about = "".join(f"{part}: " for part in (finding.resource, finding.field) if part)
    place, said, fix = map(
        _printable, (f"{finding.file}" + f":{finding.line}" * bool(finding.line), about + finding.message, finding.fix)
    )
    return f"{place}: {severity} [{finding.rule}] {said}\n    {fix}"


def _printable(text: str) -> str:
    """Names come from anyone's files, and a terminal would obey an escape in one."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _summary(report: CheckReport) -> str:
    if not report.objects and not report.findings:
        is_empty = all(each.reason is Omission.EMPTY for each in report.skipped)
        return f"Nothing was checked: the input {'is empty' if is_empty else 'holds no whole manifest'}."
    found = f"{counted(report.errors, 'error')}, {counted(len(report.findings) - report.errors, 'warning')}"
    return f"Checked {counted(report.objects, 'object')} with {counted(report.workloads, 'workload')}: {found}."


def _left_out(report: CheckReport) -> str:
    reasons = [reason.counted(number) for reason, number in Counter(one.reason for one in report.skipped).most_common()]
    if report.unchecked:
        reasons.append(f"the schemas of {', '.join(report.unchecked)}, which `python -m torchgang.schemas.crds` gets")
    where = " `-o json` names the files." if report.skipped else ""
    return f"Not checked, or only in part: {'; '.join(reasons)}.{where}" if reasons else ""
