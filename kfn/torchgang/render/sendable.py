"""A run as the commands that start one need it: its objects, and any code that is too large for them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torchgang.kube import manifests
from torchgang.kube.manifests import Manifest
from torchgang.render.continuing import History, Render, render_continuing
from torchgang.render.request import Request
from torchgang.render.steps.code.source import LARGE_CODE, read_large_code
from torchgang.source.tree import SourceFile


class Sendable(NamedTuple):
    objects: list[Manifest]
    large_code: list[list[SourceFile]]


def render_sendable(
    render: Render, overrides: Sequence[str], history: History | None = None, say: Callable[[str], None] = print
) -> Sendable:
    """With a `history`, it goes on in an earlier experiment."""
    request = Request(overrides, sends_code=True)
    objects = render_continuing(render, request, history, say) if history else render(request)
    notes = [each for each in objects if manifests.role(each) == LARGE_CODE]
    return Sendable([each for each in objects if each not in notes], list(map(read_large_code, notes)))
