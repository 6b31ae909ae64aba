"""A run as the commands that start one need it: its objects, and any code that is too large for them."""

import contextlib
import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.kube.objects import mappings, text
from torchgang.render.continuing import History, Render, render_continuing
from torchgang.render.request import Request
from torchgang.render.steps.code.source import LARGE_CODE, read_large_code
from torchgang.source.tree import SourceFile
from torchgang.workloads import read_gangs
from torchgang_runtime import contract


class Sendable(NamedTuple):
    objects: list[Manifest]
    large_code: list[list[SourceFile]]
    has_looked_up: bool  # an experiment for `initFrom`


# Given a run's name and the objects of another on the same volume, its newest finished experiment.
Finder = Callable[[str, list[Manifest]], str]


def render_sendable(
    render: Render,
    overrides: Sequence[str],
    history: History | None = None,
    say: Callable[[str], None] = print,
    newest_finished: Finder | None = None,
) -> Sendable:
    """With a `history`, it goes on in an earlier experiment."""
    request = Request(overrides, sends_code=True, finished={})
    with contextlib.redirect_stderr(warnings := io.StringIO()):
        objects = render(replace(request, continued={} if history else None))
    runs = sorted({source for source in first_weights(objects) if "/" not in source}) if newest_finished else []
    if newest_finished and runs:
        request = replace(request, finished=(finished := {run: newest_finished(run, objects) for run in runs}))
        for run, experiment in finished.items():
            say(f"The first weights come from {run}/{experiment}, the newest experiment of {run} that has finished.")
    if history:
        objects = render_continuing(render, request, objects, history, say)
    elif runs:
        objects = render(request)
    else:
        sys.stderr.write(warnings.getvalue())
    notes = [each for each in objects if manifests.role(each) == LARGE_CODE]
    return Sendable([each for each in objects if each not in notes], list(map(read_large_code, notes)), bool(runs))


def first_weights(objects: Sequence[Manifest]) -> set[str]:
    """What `initFrom` is, in all the trials."""
    containers = (group.container for gang in read_gangs(objects, uid="") for group in gang.groups)
    variables = (each for container in containers for each in mappings(container, "env"))
    return {text(each, "value") for each in variables if text(each, "name") == contract.INIT_FROM}
