"""Refuses a script or a module of code.dir that would not start."""

import ast
import posixpath
import sys
import warnings
from pathlib import Path

from torchgang.errors import suggest
from torchgang.render.draft import Draft, base_container
from torchgang.run.model import Code
from torchgang.source.tree import SourceFile
from torchgang_runtime import contract

SHELL_SUFFIXES = (".sh", ".bash")
_MOST_CHOICES = 8


def check_entrypoint(draft: Draft, code: Code, files: list[SourceFile], root: Path) -> None:
    if code.module:
        _check_module(draft, code.module, files)
        return
    entrypoint = code.entrypoint or base_container()["args"][-1]
    wanted = posixpath.normpath(entrypoint)
    if wanted in draft.source and wanted.endswith(SHELL_SUFFIXES):
        fix = f"Write command: [bash, {entrypoint}], which runs once per pod."
        draft.refuse("code.entrypoint", f"{entrypoint} would be started as Python.", fix)
    elif wanted in draft.source:
        _check_syntax(draft, "code.entrypoint", wanted)
    elif posixpath.isabs(wanted) or _is_behind_link(wanted, files):
        return
    elif (root / wanted).is_file() and not wanted.startswith("../"):
        draft.refuse("code.entrypoint", f"{entrypoint} is ignored or excluded.", "List it in code.include.")
    elif _file_of(draft, module := entrypoint.removeprefix("-m").strip(), [".", "src"]):
        draft.refuse("code.entrypoint", f"{module} is a module, and not a file.", f"Write code.module: {module}.")
    else:
        fix = _suggest_script(wanted, [path for path in draft.source if path.endswith(".py")])
        draft.refuse("code.entrypoint", f"There is no {entrypoint} in {root}/.", fix)


def _check_module(draft: Draft, module: str, files: list[SourceFile]) -> None:
    homes = [posixpath.normpath(draft.spec.working_dir or "."), ".", "src"]
    if found := _file_of(draft, module, homes):
        if not _file_of(draft, module, homes[:-1]):
            draft.set_env(contract.IMPORT_DIR, "src")
        _check_syntax(draft, "code.module", found)
        return
    tops = [posixpath.normpath(f"{home}/{module.partition('.')[0]}/") + "/" for home in homes]
    if any(_is_behind_link(f"{top}{module.partition('.')[2].replace('.', '/')}", files) for top in tops):
        return
    scripts = (path.removeprefix("src/").removesuffix(".py") for path in draft.source if path.endswith(".py"))
    fix = _suggest_script(module, [path.removesuffix("/__main__").replace("/", ".") for path in scripts])
    if any(path.startswith(tuple(tops)) and path.endswith("/__init__.py") for path in draft.source):
        draft.refuse("code.module", f"code.dir has no module {module} that can be run.", fix)
    elif not draft.spec.requirements and not draft.spec.image:
        draft.warn("code.module", f"code.dir has no module {module}, so the image must have it.", fix)


def _file_of(draft: Draft, module: str, homes: list[str]) -> str | None:
    stems = (posixpath.normpath(f"{home}/{module.replace('.', '/')}") for home in homes)
    return next(
        (path for stem in stems for path in (f"{stem}/__main__.py", f"{stem}.py") if path in draft.source), None
    )


def _is_behind_link(path: str, files: list[SourceFile]) -> bool:
    return any(file.link_target and path.startswith(f"{file.path}/") for file in files)


def _suggest_script(wanted: str, scripts: list[str]) -> str:
    if not scripts:
        return "Point code.dir at the directory that holds it."
    namesakes = [each for each in scripts if posixpath.basename(each) == posixpath.basename(wanted)]
    if namesakes:
        return f"Did you mean {' or '.join(namesakes[:_MOST_CHOICES])}?"
    if (fix := suggest(wanted, scripts[:5000])).startswith("Did"):
        return fix
    likely = sorted(scripts, key=lambda each: ("train" not in each, each.count("/") + each.count("."), each))
    return suggest(wanted, likely[:_MOST_CHOICES])


def _check_syntax(draft: Draft, field: str, path: str) -> None:
    """A warning, since the image may have a newer Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            content = draft.source[path] if path.endswith(".py") else b""
            draft.once(f"syntax {draft.spec.code} {path}", lambda: ast.parse(content))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        said = f"line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) else error
        message = f"{path} is not valid in Python {sys.version_info.major}.{sys.version_info.minor} ({said})."
        draft.warn(field, message, "Fix it, unless the image's Python is newer and can read it.")
