import dataclasses
import gc
import json

import click

from torchgang.checks.engine import CheckReport, check_bundles, require_rules
from torchgang.checks.inputs.bundles import read_inputs
from torchgang.commands.terminal import output_option, paint
from torchgang.errors import Finding, InputError
from torchgang.format import counted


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
@click.option("--gitops", is_flag=True, help="Argo CD or Flux will apply these manifests.")
@click.option("--kubernetes-version", metavar="1.34", help="Hold the objects to this release's schemas alone.")
@click.option("--enable-exec", is_flag=True, help="Let a kustomization run every program that it names.")
def command(
    paths: tuple[str, ...],
    output: str,
    ignore: list[str],
    gitops: bool,
    kubernetes_version: str | None,
    enable_exec: bool,
) -> None:
    """Find what would keep anyone's manifests from training, with no cluster.

    Each of PATHS is a file, a directory, a kustomization, a Run, or - for stdin. An error gives exit status 1.
    """
    # All that is read lives to the end, so looking for garbage among it would only take time.
    gc.disable()
    bundles = list(read_inputs(paths, trusted=enable_exec))
    report = check_bundles(bundles, kubernetes_version=kubernetes_version, gitops=gitops, ignored=ignore)
    gc.enable()
    if output == "json":
        whole = dataclasses.asdict(report)
        click.echo(json.dumps(whole, indent=2))
    else:
        for finding in report.findings:
            click.echo(as_text(finding))
        click.echo(_summary(report), err=True)
    raise SystemExit(1 if report.errors else 0)


def as_text(finding: Finding) -> str:
    severity = paint(finding.severity, "red" if finding.severity == "error" else "yellow")
    about = "".join(f"{part}: " for part in (finding.resource, finding.field) if part)
    return f"{finding.file}:{finding.line}: {severity} [{finding.rule}] {about}{finding.message}\n    {finding.fix}"


def _summary(report: CheckReport) -> str:
    found = f"{counted(report.errors, 'error')}, {counted(len(report.findings) - report.errors, 'warning')}"
    summary = f"Checked {counted(report.objects, 'object')} with {counted(report.workloads, 'workload')}: {found}."
    if report.unchecked:
        summary += (
            f"\nThere is no schema here for {', '.join(report.unchecked)}. "
            "`python -m torchgang.schemas.crds` gets them."
        )
    return summary
