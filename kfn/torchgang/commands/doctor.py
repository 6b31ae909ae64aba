import contextlib
import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from torchgang import package
from torchgang.cluster.actions.submit import in_own_namespace
from torchgang.cluster.model.surroundings import CLOUDS, platform_of, readable
from torchgang.commands.shared.cluster_options import say, with_kubectl
from torchgang.commands.shared.options import extends_option, set_option
from torchgang.commands.shared.terminal import output_option, paint, printable
from torchgang.commands.shared.volume_options import platform_type
from torchgang.doctor.proof import Proof
from torchgang.doctor.survey import survey
from torchgang.doctor.verdict import Verdict
from torchgang.errors import InputError
from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.programs.kubectl import Kubectl
from torchgang.render import render_document
from torchgang.render.request import Request
from torchgang.run.document import Document
from torchgang.run.extends import inherit
from torchgang.run.overrides import apply_override

# Of a team's defaults, only where and as whom a run trains counts.
_NOT_FOR_IT = (
    *("code", "command", "args", "workingDir", "params", "sweep", "requirements", "resume", "initFrom", "experiment"),
    *("reopen", "minNodes", "spares", "groups", "framework", "mpi", "suspend", "launcher"),
)
_COLOURS = {"ok": "green", "warning": "yellow", "missing": "red", "unchecked": "yellow"}


@click.command("doctor", short_help="Say what this cluster lacks, and prove the rest.")
@click.option("--train", is_flag=True, help="Also train on two nodes for some minutes, through a stopped pod.")
@click.option("--platform", type=platform_type, help="The kind of cluster. By default it is worked out.")
@extends_option
@set_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@output_option
@with_kubectl
def command(
    kubectl: Kubectl,
    train: bool,
    platform: str | None,
    extends: str | None,
    overrides: tuple[str, ...],
    yes: bool,
    output: str,
) -> None:
    """Say what a run needs of this cluster and namespace, and how to get what is missing.

    Without --train it changes nothing. The status is 1 if something is missing.
    """
    report: list[Verdict] = []

    def document(settings: Sequence[str]) -> Document:
        run = {"apiVersion": manifests.API_VERSION, "kind": "Run", "metadata": {"name": "doctor"}}
        made = Document("torchgang doctor", run | {"spec": {"extends": extends} if extends else {}})
        for override in inherit(made, Path(), [*overrides, *settings]):
            apply_override(made, override)
        return made

    def render(settings: Sequence[str]) -> list[Manifest]:
        own = [*(f"{field}=null" for field in _NOT_FOR_IT), "nodes=2", f"metadata.namespace={kubectl.namespace}"]
        made = document([f"platform={chosen}", *own, *settings])
        return render_document(made, [], Path(), Request(sends_code=True))

    def show(verdicts: Iterable[Verdict]) -> None:
        for verdict in (each for each in verdicts if each not in report):
            report.append(verdict)
            click.echo(_as_text(verdict), err=output == "json")

    kubectl = in_own_namespace(kubectl, [written := document([]).value])
    nodes = readable(kubectl, "nodes")
    found, given = platform_of(kubectl, nodes), platform or written["spec"].get("platform")
    chosen = str(given or found or package.DEFAULT_PLATFORM)
    show([_of_platform(given, found)])
    show(survey(kubectl, chosen, nodes, render([])))
    if train and all(each.state != "missing" for each in report):
        say((proof := Proof(kubectl, render, say, None if chosen in CLOUDS else nodes)).describe())
        if not yes and sys.stdin.isatty():
            click.confirm("Go on?", abort=True, err=True)
        with contextlib.closing(proof.run()) as verdicts:
            show(verdicts)
    elif train:
        show([Verdict("training", "unchecked", "Nothing was trained.", "First see to what is missing.")])
    if output == "json":
        click.echo(json.dumps({"platform": chosen, "checks": [each._asdict() for each in report]}, indent=2))
    if topics := dict.fromkeys(each.topic for each in report if each.state == "missing"):
        raise InputError(f"something is missing in: {', '.join(topics)}.")
    if not train:
        say("With --train, this proves on two nodes that a run trains and recovers.")


def _of_platform(given: str | None, found: str | None) -> Verdict:
    if given and found not in (None, given, "onprem", "local"):
        return Verdict("platform", "warning", f"{given} is asked for, and this cluster is {found}.", f"Use {found}.")
    if not given and not found:
        return Verdict(
            "platform", "unchecked", "It is no known cloud's, and you may not list nodes.", "Add --platform."
        )
    return Verdict("platform", "ok", f"It is {given or found}.")


def _as_text(verdict: Verdict) -> str:
    lines = [
        line
        for each in (verdict.message, verdict.fix)
        for line in textwrap.wrap(printable(each), 96, break_on_hyphens=False)
    ]
    return f"{paint(verdict.state.ljust(11), _COLOURS[verdict.state])}{verdict.topic:12}" + f"\n{'':23}".join(lines)
