"""pip resolves the requirements in one call and installs them in another, which needs their options too."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

# These say what to install, which the first call has settled.
_NAMES_PACKAGES = re.compile(
    r"(?:^|\s)(?:-[rce]|--(?:requirement|constraint|editable)[=\s])\s*(?:\"[^\"]*\"|'[^']*'|\S+)"
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_WITH_LOGIN = re.compile(r"(https?://)[^\s/]+@([^\s/]+/)")


def logical_lines(texts: list[str], env: Mapping[str, str]) -> list[str]:
    """As pip reads them. `texts` are the run's lines, and the contents of the files that they include."""
    lines = (_COMMENT.sub("", line) for line in "\n".join(texts).replace("\\\n", " ").splitlines())
    return [re.sub(r"\$\{(\w+)\}", lambda found: env.get(found[1], found[0]), line).strip() for line in lines]


def carried_options(lines: list[str]) -> list[str]:
    words = (word for line in lines if line.startswith("-") for word in shlex.split(_NAMES_PACKAGES.sub(" ", line)))
    return [word for word in words if word != "--require-hashes"]


def with_login(link: str, lines: list[str]) -> str:
    """The first call's report leaves out the password of a link."""
    for found in _WITH_LOGIN.finditer("\n".join(lines)):
        link = link.replace(found[1] + found[2], found[0])
    return link
