"""Spells out `pyproject.toml` and `uv.lock` among the requirements, since the pod's Python may not read TOML."""

import json
import posixpath
import re
from functools import partial

from torchgang.render.draft import Draft
from torchgang_runtime import contract

_PROJECT_FILE = re.compile(r"(?:-r\s*|--requirement[=\s]+)?((?:\S+/)?(?:pyproject\.toml|uv\.lock))(?:\[(.*)\])?")


def read_project(draft: Draft) -> None:
    found = [_PROJECT_FILE.fullmatch(line.strip()) for line in draft.spec.requirements]
    if not any(found) or (draft.ships_source and not draft.source) or "code" in draft.left_out:
        return
    # Imported here: most of its cost is of no use to other runs.
    from torchgang.source.project import ProjectError, read_requirements

    lines: list[str] = []
    constraints: list[str] = []
    working_dir = draft.spec.working_dir or "."
    for index, (line, match) in enumerate(zip(draft.spec.requirements, found, strict=True)):
        if not match:
            lines.append(line)
            continue
        path = posixpath.normpath(posixpath.join(working_dir, match[1]))
        if path not in draft.source:
            fix = "Correct its path, or list it in code.include if it is ignored."
            fix = fix if draft.ships_source else "Set code.dir, or list the packages themselves."
            draft.refuse(("requirements", index), f"{path} is not among the files of code.dir.", fix)
            continue
        try:
            read = partial(read_requirements, draft.source, path, re.findall(r"[^\s,]+", match[2] or ""), working_dir)
            project = draft.once(f"project {draft.spec.code} {working_dir} {line}", read)
        except ProjectError as error:
            draft.refuse(("requirements", index), *error.args)
            continue
        if project.own_indexes and not _names_an_index(draft):
            name, host = min(project.own_indexes.items())
            message = f"{path} takes {name} from {host}, but the pod asks its own index for a package of that name."
            draft.warn(("requirements", index), message, "Set PIP_INDEX_URL or PIP_EXTRA_INDEX_URL in env.")
        lines += project.lines
        constraints += project.constraints
        # As an editable install would have it.
        source = posixpath.join(posixpath.dirname(path), "src")
        if any(each.startswith(f"{source}/") for each in draft.source):
            draft.set_env(contract.IMPORT_DIR, source)
    draft.set_env(contract.PROJECT, json.dumps({"requirements": lines, "constraints": constraints}))


def _names_an_index(draft: Draft) -> bool:
    spec = draft.spec
    options = [*(variable.name for variable in spec.env), *spec.requirements]
    return bool(spec.env_from) or any(
        re.match(r"(?i)-[if]|(--|PIP_).*(index.url|find.links)", each) for each in options
    )
