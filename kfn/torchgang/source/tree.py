"""Chooses the files of the user's source directory, and refuses those that must not travel."""

import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from torchgang.format import file_size

MAX_BYTES = 200 * 2**20
MAX_FILES = 50_000

# What tools leave beside source files, whether or not a .gitignore says so.
LITTER = (
    *(".git", ".hg", ".svn", "__pycache__/", "*.pyc", ".DS_Store", "Thumbs.db", "*.swp", "*~", ".idea/", ".vscode/"),
    *(".ipynb_checkpoints/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", "*.egg-info/"),
)
CREDENTIAL_NAMES = (
    *(".env", ".env.*", "*.env", "!*.example", "!*.sample", "!*.template", ".netrc", "_netrc", ".pypirc", ".npmrc"),
    *(".git-credentials", ".pgpass", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx", "kubeconfig"),
    *("*.kubeconfig", "kaggle.json", "credentials", "credentials.json", "!credentials/", "**/.docker/config.json"),
    *("**/.kube/config", "**/huggingface/token"),
)
# One by one, since a pattern that begins with fixed text is found many times faster.
_CREDENTIAL_CONTENT = (
    *(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\s|\\n)+[\w+/:,\- ]{20}", rb"client-key-data: *\S{20}"),
    *(rb"AKIA[A-Z0-9]{16}\b", rb"hf_[A-Za-z]{34}\b", rb"ghp_[A-Za-z0-9]{36}\b"),
)


@dataclass(frozen=True)
class SourceFile:
    path: str
    content: bytes = b""
    is_executable: bool = False
    link_target: str | None = None


@dataclass
class SourceTree:
    files: list[SourceFile] = field(default_factory=list)
    faults: list[tuple[str, str]] = field(default_factory=list)
    """Each a message and its fix."""


class TooLarge(Exception):
    def __init__(self, reason: str, sizes: dict[str, int]) -> None:
        amounts, counts = Counter[str](), Counter[str]()
        for path, size in sizes.items():
            top = "".join(path.partition("/")[:2])
            amounts[top] += size
            counts[top] += 1
        largest = (counts if len(sizes) > MAX_FILES else amounts).most_common(5)
        listed = (
            f"{top} ({f'{counts[top]:,} files, ' * (counts[top] > 1)}{file_size(amounts[top])})" for top, _ in largest
        )
        super().__init__(f"{reason} Its largest parts are {', '.join(listed)}.")


def read_tree(root: Path, exclude: Sequence[str], include: Sequence[str], skip: Callable[[Path], bool]) -> SourceTree:
    walk = _Walk(root.resolve(), exclude, include, skip)
    sizes: dict[str, int] = {}
    for path in walk.files(walk.root, _outer_ignore_files(walk.root), is_ignored=False):
        name = path.relative_to(walk.root).as_posix()
        sizes[name] = 0 if name in walk.links else path.stat().st_size
        if len(sizes) > MAX_FILES:
            raise TooLarge(f"The directory has more than {MAX_FILES:,} files.", sizes)
    if sum(sizes.values()) > MAX_BYTES:
        raise TooLarge(f"The directory holds more than {MAX_BYTES // 2**20} MiB.", sizes)

    credentials = GitIgnoreSpec.from_lines(CREDENTIAL_NAMES)
    for name in sorted(sizes):
        if name in walk.links:
            walk.tree.files.append(SourceFile(name, link_target=walk.links[name]))
            continue
        path = walk.root / name
        file = SourceFile(name, path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
        has_secret = credentials.match_file(name) or any(re.search(each, file.content) for each in _CREDENTIAL_CONTENT)
        if has_secret and not walk.is_listed(name):
            message = f"{name} looks like it holds a credential, and others in the namespace can read the code."
            walk.tree.faults.append((message, "Add it to code.exclude and use a Secret, or list it in code.include."))
        walk.tree.files.append(file)
    return walk.tree


_MOST_LEVELS = 100
IgnoreFiles = list[tuple[Path, GitIgnoreSpec]]


class _Walk:
    def __init__(
        self, root: Path, exclude: Sequence[str], include: Sequence[str], skip: Callable[[Path], bool]
    ) -> None:
        self.root, self.skip = root, skip
        self.litter = GitIgnoreSpec.from_lines(LITTER)
        self.exclude = GitIgnoreSpec.from_lines(exclude)
        self.is_listed = GitIgnoreSpec.from_lines(include).match_file
        self.include = [pattern.lstrip("/") for pattern in include]
        self.links: dict[str, str] = {}
        self.tree = SourceTree()

    def files(self, directory: Path, ignore_files: IgnoreFiles, *, is_ignored: bool) -> Iterator[Path]:
        ignore_files = ignore_files + _ignore_file_in(directory)
        for path in sorted(directory.iterdir()):
            name = path.relative_to(self.root).as_posix()
            slash = "/" if path.is_dir() else ""
            if self.litter.match_file(name + slash) or self.exclude.match_file(name + slash) or self.skip(path):
                continue
            is_listed = self.is_listed(name + slash)
            is_unwanted = is_ignored or _is_ignored(path, slash, ignore_files) or _is_environment(path)
            # An ignored directory may be huge, so it is entered only for a pattern that spells out its path.
            leads_to_listed = slash and any(pattern.startswith(f"{name}/") for pattern in self.include)
            if is_unwanted and not is_listed and not leads_to_listed:
                continue
            if fault := _fault_in_path(name):
                self.tree.faults.append(fault)
            elif path.is_symlink() and not self._is_followed(path, name, is_listed):
                yield from [path] if name in self.links else []
            elif slash:
                yield from self.files(path, ignore_files, is_ignored=is_unwanted and not is_listed)
            elif path.is_file():
                yield path

    def _is_followed(self, link: Path, name: str, is_listed: bool) -> bool:
        """A link within the directory stays a link. One that leaves it is copied, if it is listed."""
        target = Path(os.path.realpath(link))
        if not link.exists():
            self.tree.faults.append((f"The link {name} leads nowhere.", "Fix it, or add it to code.exclude."))
        elif target.is_relative_to(self.root):
            self.links[name] = Path(os.path.relpath(target, link.parent)).as_posix()
        elif any(directory.resolve().is_relative_to(target) for directory in link.parents):
            self.tree.faults.append((f"The link {name} leads to a directory that holds it.", "Add it to code.exclude."))
        elif is_listed:
            return True
        else:
            fix = "Add it to code.exclude, or list it in code.include to send a copy of what it points at."
            self.tree.faults.append((f"The link {name} leaves the directory.", fix))
        return False


def _fault_in_path(name: str) -> tuple[str, str] | None:
    shown = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if shown != name:
        return f"The name of {shown} is not UTF-8.", "Rename it, or add it to code.exclude."
    if name.count("/") >= _MOST_LEVELS:
        top = name.partition("/")[0]
        return f"{top}/ is more than {_MOST_LEVELS} directories deep.", "Add it to code.exclude."
    return None


def _is_environment(path: Path) -> bool:
    return path.is_dir() and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").is_dir())


def _is_ignored(path: Path, slash: str, ignore_files: IgnoreFiles) -> bool:
    for directory, patterns in reversed(ignore_files):
        verdict = patterns.check_file(path.relative_to(directory).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return False


def _ignore_file_in(directory: Path) -> IgnoreFiles:
    path = directory / ".gitignore"
    if not path.is_file():
        return []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [(directory, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _outer_ignore_files(root: Path) -> IgnoreFiles:
    """Those between the repository's top and the directory, unless they ignore the one that the user has named."""
    top = next((directory for directory in (root, *root.parents) if (directory / ".git").exists()), root)
    found = [
        entry
        for directory in reversed(root.parents)
        if directory.is_relative_to(top)
        for entry in _ignore_file_in(directory)
    ]
    return [] if _is_ignored(root, "/", found) else found
