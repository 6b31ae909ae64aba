"""What a project's pyproject.toml or uv.lock needs, in pip's terms. PyTorch's own version is left to the image."""

import posixpath
import tomllib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchgang.errors import suggest
from torchgang.kube.objects import Object, mapping, mappings, text, texts
from torchgang_runtime.contract import PYTORCH_PACKAGES

_LOCAL = ("editable", "directory", "path")
_RELOCK = "Write it anew with `uv lock`."


class ProjectError(Exception):
    """A message and its fix."""


@dataclass
class ProjectNeeds:
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    own_indexes: dict[str, str] = field(default_factory=dict)
    """For each package that was not locked from PyPI, the host of its index."""


def read_requirements(files: Mapping[str, bytes], path: str, extras: list[str], working_dir: str) -> ProjectNeeds:
    """Paths in the result start from `working_dir`."""
    home = posixpath.dirname(path)

    def local(relative: str) -> str:
        place = posixpath.normpath(posixpath.join(home, relative))
        if place != "." and not any(f"{each}/".startswith(f"{place}/") for each in files):
            raise ProjectError(f"{path} needs {relative}, which is not in code.dir.", "Widen code.dir, or include it.")
        return f"./{posixpath.relpath(place, working_dir)}".removesuffix("/.")

    described = posixpath.join(home, "pyproject.toml")
    pyproject = read_toml(described, files.get(described, b""))
    if path == described:
        return _from_pyproject(pyproject, path, extras, local("."))
    lock = read_toml(path, files[path])
    if lock.get("version") != 1:
        raise ProjectError(f"{path} is not in uv's format 1.", "Use `uv export`, and list its file after -r.")
    packages = mappings(lock, "package")
    root = next((each for each in packages if "." in mapping(each, "source").values()), None)
    if root is None:
        raise ProjectError(f"{path} has no project of its own.", "Use `uv export`, and list its file after -r.")
    locked = {text(each, "name") for each in mappings(root, "metadata", "requires-dist")}
    for line in texts(pyproject, "project", "dependencies"):
        if (name := canonicalize_name(_parse(line, described).name)) not in locked:
            raise ProjectError(f"{path} lacks {name}, which {described} lists.", _RELOCK)
    walk = _LockWalk(path, packages, local)
    walk.visit(root, _known(extras, mapping(root, "optional-dependencies"), path), is_direct=True)
    return ProjectNeeds(
        list(dict.fromkeys(walk.needs.lines)), sorted(set(walk.needs.constraints)), walk.needs.own_indexes
    )


def read_toml(path: str, content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ProjectError(f"{path} is not TOML in UTF-8: {error}.", "Fix it.") from None


def _known(extras: list[str], offered: Collection[str], path: str) -> list[str]:
    names = [canonicalize_name(extra) for extra in extras]
    if unknown := [name for name in names if name not in offered]:
        raise ProjectError(
            f"{path} has no extra {unknown[0]}.", suggest(unknown[0], offered) if offered else "Drop it."
        )
    return list(names)


def _parse(line: str, path: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise ProjectError(f"{line!r} in {path} is not a requirement.", "Write it as in name>=1.2.") from None


def _line(name: str, extras: Collection[str], marker: object = None) -> str:
    return name + f"[{','.join(sorted(extras))}]" * bool(extras) + f" ; {marker}" * bool(marker)


def _from_pyproject(pyproject: Object, path: str, extras: list[str], itself: str) -> ProjectNeeds:
    project, dynamic = mapping(pyproject, "project"), texts(pyproject, "project", "dynamic")
    is_poetrys = "dependencies" not in project and mapping(pyproject, "tool", "poetry", "dependencies")
    if is_poetrys or "dependencies" in dynamic or (extras and "optional-dependencies" in dynamic):
        # Only its build back end knows them.
        return ProjectNeeds([_line(itself, extras)])
    if not project:
        raise ProjectError(f"{path} has no [project] table.", "List the packages themselves.")
    if not isinstance(project.get("dependencies", []), list):
        raise ProjectError(f"The dependencies in {path} are not a list.", 'Write dependencies = ["name>=1.2"].')
    optional: dict[str, Any] = {
        canonicalize_name(name): lines for name, lines in mapping(project, "optional-dependencies").items()
    }
    elsewhere = set(map(canonicalize_name, mapping(pyproject, "tool", "uv", "sources")))
    needs, chosen = ProjectNeeds(), _known(extras, optional, path)
    lines = [*texts(project, "dependencies"), *(line for extra in chosen for line in texts(optional, extra))]
    for line in lines:
        wanted = _parse(line, path)
        name = canonicalize_name(wanted.name)
        if name == canonicalize_name(text(project, "name")):
            more = [extra for extra in _known(sorted(wanted.extras), optional, path) if extra not in chosen]
            chosen += more
            lines += [line for extra in more for line in texts(optional, extra)]
        elif name in PYTORCH_PACKAGES:
            needs.lines.append(_line(name, (), wanted.marker))
        elif name in elsewhere:
            # pip would take whatever has that name in the index.
            raise ProjectError(f"{path} takes {name} from [tool.uv.sources].", "Run `uv lock`, and list uv.lock.")
        else:
            needs.lines.append(line.strip())
    return needs


class _LockWalk:
    """The project's own dependencies are asked for, and all below them are pinned. pip weighs their markers."""

    def __init__(self, path: str, packages: list[dict[str, Any]], local: Callable[[str], str]) -> None:
        self._path, self._packages, self._local = path, packages, local
        self._seen: set[tuple[int, str]] = set()
        self.needs = ProjectNeeds()

    def visit(self, package: Object, extras: list[str], *, is_direct: bool) -> None:
        for extra in ["", *extras]:
            if (id(package), extra) not in self._seen:
                self._seen.add((id(package), extra))
                for edge in mappings(package, *(("optional-dependencies", extra) if extra else ("dependencies",))):
                    self._follow(edge, is_direct)

    def _follow(self, edge: Object, is_direct: bool) -> None:
        name, extras, marker = text(edge, "name"), texts(edge, "extra"), text(edge, "marker")
        if name in PYTORCH_PACKAGES:
            self.needs.lines += [_line(name, (), marker)] * is_direct
            return
        keys = [key for key in ("name", "version", "source") if key in edge]
        package = next((each for each in self._packages if all(each.get(key) == edge[key] for key in keys)), None)
        if package is None:
            raise ProjectError(f"{self._path} needs {name}, and does not lock it.", _RELOCK)
        source = mapping(package, "source")
        is_unpackaged = "virtual" in source or "." in source.values()
        if place := next((text(source, key) for key in _LOCAL if key in source and not is_unpackaged), None):
            self.needs.lines.append(_line(self._local(place), extras, marker))
        elif not is_unpackaged:
            self.needs.lines += [_line(name, extras, marker)] * is_direct
            forks = " or ".join(f"({each})" for each in texts(package, "resolution-markers"))
            self.needs.constraints.append(_line(_pin(package), (), forks))
            if "registry" in source and (host := _host_of(text(source, "registry"))) != "pypi.org":
                self.needs.own_indexes[name] = host
        self.visit(package, extras, is_direct=is_unpackaged)


def _host_of(index: str) -> str:
    """Without a password. A directory of wheels stands for itself."""
    return index.partition("://")[2].partition("/")[0].rpartition("@")[2] or index


def _pin(package: Object) -> str:
    name, source = text(package, "name"), mapping(package, "source")
    if "git" in source:
        url = urlsplit(text(source, "git"))
        link = f"git+{url._replace(query='', fragment='').geturl()}@{url.fragment}"
        subdirectory = text(parse_qs(url.query), "subdirectory", 0)
    else:
        link, subdirectory = text(source, "url"), text(source, "subdirectory")
    if not link:
        return f"{name}=={text(package, 'version')}"
    return f"{name} @ {link}" + f"#subdirectory={subdirectory}" * bool(subdirectory)
