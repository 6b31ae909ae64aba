"""A container's command and environment: what the kubelet does to them, and what a shell takes for its script."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from torchgang.kube.objects import Object, text_map

from .gang import PodIdentity

# Linux's MAX_ARG_STRLEN, which holds for each argument and each NAME=VALUE.
LONGEST_ARGUMENT = 2**17

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh"}


class ShellCall(NamedTuple):
    position: int  # of the shell's own name
    is_inline: bool  # with -c
    script: str  # its text if it is inline, or else its path; empty if there is none
    rest: list[str]  # after an inline script, the first of these is its $0


def shell_call(words: Sequence[str]) -> ShellCall | None:
    """Of the first shell among the words."""
    at = next((number for number, word in enumerate(words) if PurePosixPath(word).name in _SHELLS), None)
    if at is None:
        return None
    is_inline, rest = False, iter(words[at + 1 :])
    for word in rest:
        if not word.startswith(("-", "+")):
            return ShellCall(at, is_inline, word, list(rest))
        if not word.startswith("--"):
            is_inline = is_inline or "c" in word
            if word.endswith("o"):
                next(rest, None)
    return ShellCall(at, False, "", [])


def expand(text: str, env: Mapping[str, str]) -> str:
    """Kubernetes' $(NAME): an unknown name stays as it is, and $$ is one $."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else env.get(found[1], found[0]), text)


def label_or_annotation(path: str, template: Object, identity: PodIdentity) -> str | None:
    """The value of a fieldRef to one, which is empty if the pod lacks it. None for any other field."""
    if not (found := _FIELD.fullmatch(path)):
        return None
    injected: Mapping[str, str] = getattr(identity, found[1])
    return {**text_map(template, "metadata", found[1]), **injected}.get(found[2], "")


def with_injected(env: Mapping[str, str], identity: PodIdentity) -> dict[str, str]:
    return {**env, **identity.env} if identity.env_wins else {**identity.env, **env}
