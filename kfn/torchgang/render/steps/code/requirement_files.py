"""Refuses a file of requirements that code.dir does not send."""

import posixpath
import re

from torchgang.errors import suggest
from torchgang.render.draft import Draft
from torchgang.source.tree import SourceFile

# A relative path, and no URL or variable.
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[=\s]+)([\w.][\w./-]*)(?:\s|$)")


def check_requirement_files(draft: Draft, files: list[SourceFile]) -> None:
    home = draft.spec.working_dir or "."
    for index, line in enumerate(() if posixpath.isabs(home) else draft.spec.requirements):
        if not (found := _INCLUDE.match(line.strip())):
            continue
        path = posixpath.normpath(posixpath.join(home, found[1]))
        if not any(path == file.path or (file.link_target and path.startswith(f"{file.path}/")) for file in files):
            fix = suggest(path, [file.path for file in files if file.path.endswith((".txt", ".in"))][:1000])
            fix = fix if fix.startswith("Did") else "Correct its path, or list it in code.include if it is ignored."
            draft.refuse(("requirements", index), f"{path} is not among the files of code.dir.", fix)
