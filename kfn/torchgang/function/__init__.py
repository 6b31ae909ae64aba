"""`torchgang-fn`, the KRM function: a ResourceList in, a ResourceList out."""

import sys

from torchgang.errors import Finding, FindingsError, InputError
from torchgang.function.config import find_run
from torchgang.function.resource_list import ResourceList
from torchgang.render.pipeline import render_run
from torchgang.render.request import Request, request_of_command
from torchgang.start_up import shorten_start_up
from torchgang.workloads.apply_conflicts import apply_warnings

USAGE = "torchgang-fn reads a KRM ResourceList on stdin and takes no arguments. For a Run file, use `torchgang render`."


def main() -> None:
    shorten_start_up()
    if sys.argv[1:] or sys.stdin.isatty():
        print(USAGE, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    output, findings = process(sys.stdin.buffer.read())
    # Kustomize never shows `results`.
    for finding in findings:
        print(finding, file=sys.stderr)
    sys.stdout.buffer.write(output.encode())
    sys.exit(int(any(finding.severity == "error" for finding in findings)))


def process(content: bytes) -> tuple[str, list[Finding]]:
    """After an error the items come back as they were."""
    try:
        resources = ResourceList(content)
    except InputError as error:
        return "", [Finding(rule="function", message=str(error), fix=USAGE)]
    objects, request = list(resources.items), request_of_command()
    try:
        document, directory = find_run(resources)
        render_run(document, objects, directory, request or Request())
    except FindingsError as error:
        findings = error.findings
    except InputError as error:
        findings = [Finding(rule="function", message=str(error), fix="")]
    else:
        resources.replace_items(objects)
        # When a command of ours runs kustomize, that command knows how the objects are applied.
        findings = [*document.findings, *(() if request else apply_warnings(objects))]
    return resources.dump(findings), findings
