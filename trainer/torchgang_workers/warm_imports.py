"""What the warm process has imported ahead, and what that would have seen if the script had imported it itself."""

from __future__ import annotations

import ast
import builtins
import contextlib
import importlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

# PyTorch's and NumPy's libraries read these as they are loaded, where Python cannot see it.
_NATIVE = re.compile(r"(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|NPY|NUMEXPR|TORCH_CPP|PYTORCH|GLOG)_\w+|TORCH_DISTRIBUTED_DEBUG")
_SETS = re.compile(
    rb"""(?:environ\s*\[|environ\.setdefault\(|environ\.update\(\s*\{?|putenv\()\s*["']?(\w+)(?!\w|["']\](?!\s*=[^=]))"""
)
_IMPORTS = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+([\w., \t]+)", re.MULTILINE)
_MOST_FILES = 200
# Lightning is not among them, since it reads its rank.
SAFE = ("transformers", "accelerate", "datasets", "peft", "trl")
# Alone, these import next to nothing.
_LAZY = {"transformers": "transformers.Trainer", "trl": "trl.SFTTrainer"}
# These must be imported before the safe ones, or may put other copies in their place.
_IN_THE_WAY = (b"unsloth", b"comet_ml", b"sys.path.insert")
NOT_AHEAD = " is not imported ahead, so each restart takes longer, because "
OF_A_RANK = ("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR")
PLAN = "TORCHGANG_WARM_PLAN"  # for the warm process: what follows `torchrun`, and the packages to leave out


def locate(words: list[str]) -> tuple[Path, Path]:
    """The script that `torchrun WORDS` runs, and the directory that it imports from."""
    if words[0] in ("-m", "--module"):
        return Path.cwd() / f"{words[1].replace('.', '/')}.py", Path.cwd()
    return Path(words[0]).absolute(), Path(words[0]).resolve().parent


class ImportsAhead:
    def __init__(self) -> None:
        self._at_start, self._variables = set(sys.modules), dict(os.environ)
        self.read: dict[str, set[str]] = {}  # by package, the variables that its import has read
        self._by_others, self.written = set[str](), dict[str, str]()

    def add(self, *modules: str, load: Callable[[str], object] = importlib.import_module) -> None:
        """They belong to one package. Those after PyTorch import each other, so what one reads counts for all."""
        package = modules[0].partition(".")[0]
        read, before = self.read.setdefault(package, set() if package == "torch" else self._by_others), dict(os.environ)
        kind: Any = type(os.environ)
        get = kind.__getitem__

        def noting(environment: Any, name: str) -> Any:
            read.add(name)
            return get(environment, name)

        kind.__getitem__ = noting
        try:
            for name in modules:
                load(name)
        finally:
            kind.__getitem__ = get
        if package != "torch":
            self.written |= {name: value for name, value in os.environ.items() if before.get(name) != value}

    def obstacle(self, source: Path, home: Path) -> str:
        """Why a script needs a new Python, as far as its text tells. That spares it a second start."""
        for file, text, _ in own_modules(source, home):
            for name in (each.decode() for each in _SETS.findall(text)):
                if any(self._is_read(name, package) for package in {"torch", *self.read}):
                    who = "the script" if file == source else file.name
                    return f"{who} sets {name}, which is read on import. Set it in `env`."
        for path in home.iterdir() if home.is_dir() else ():
            name = path.name.removesuffix(".py")
            if name in sys.modules.keys() - self._at_start and (
                path.suffix == ".py" or (path / "__init__.py").exists()
            ):
                loaded_from = getattr(sys.modules.get(name), "__file__", None)
                if loaded_from and not Path(loaded_from).resolve().is_relative_to(path.resolve()):
                    return f"{path.name} hides a module that is imported ahead."
        return ""

    def guard(self, start_anew: Callable[[str], None]) -> None:
        """Until the script has imported each package, looks whether it has changed a variable which that one read."""
        awaited, original = set(self.read), builtins.__import__

        def checked(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            package = "" if level else name.partition(".")[0]
            # The others import PyTorch, and PyTorch imports NumPy.
            for each in {package, "torch"} & awaited if package in (*awaited, "numpy") and not _has_met() else ():
                names = {*os.environ, *self._variables}
                changed = (name for name in names if os.environ.get(name) != self._variables.get(name))
                if found := sorted(name for name in changed if self._is_read(name, each)):
                    start_anew(f"the script sets {found[0]}, which is read on import. Set it in `env`.")
            if package in awaited:
                awaited.difference_update({package, "torch"})
                if not awaited and builtins.__import__ is checked:
                    builtins.__import__ = original
            return original(name, globals, locals, fromlist, level)

        # What torchrun gives a rank is not the script's doing.
        self._variables = dict(os.environ)
        builtins.__import__ = checked

    def _is_read(self, variable: str, package: str) -> bool:
        return variable in self.read.get(package, ()) or (package == "torch" and bool(_NATIVE.fullmatch(variable)))


def _has_met() -> bool:
    """A rank that has joined the others cannot start anew."""
    return bool(getattr(sys.modules.get("torch.distributed"), "is_initialized", bool)())


def own_modules(source: Path, home: Path) -> Iterator[tuple[Path, bytes, list[str]]]:
    """A script and the files beside it that it imports, at any depth: each with its text and all that it imports."""
    files = [source] if source.is_file() else []
    for file in files:
        text, modules = file.read_bytes(), list[str]()
        for origin, names in ((each.decode() for each in found) for found in _IMPORTS.findall(text)):
            named = [each.split()[0] for each in names.split(",") if each.strip()]
            modules += [origin, *(f"{origin.rstrip('.')}.{each}" for each in named)] if origin else named
        yield file, text, modules
        for module in modules:
            base = (file.parent if module.startswith(".") else home) / module.strip(".").replace(".", "/")
            found = (each for each in (Path(f"{base}.py"), base / "__init__.py") if each.is_file())
            files += [each for each in found if each not in files and len(files) < _MOST_FILES]


def wanted(source: Path, home: Path, asked: Collection[str]) -> dict[str, list[str]]:
    """By package, the modules and the names in them."""
    texts = [text for _, text, _ in own_modules(source, home)]
    is_safe = not any(word in text for word in _IN_THE_WAY for text in texts)
    found = [name for text in texts if is_safe for name in _imported(text) if name.partition(".")[0] in SAFE]
    packages: dict[str, list[str]] = {}
    for name in dict.fromkeys([*found, *(_LAZY.get(each, each) for each in asked)]):
        packages.setdefault(name.partition(".")[0], []).append(name)
    return packages


def load(name: str) -> None:
    """A module, or what one holds."""
    package, *rest = name.split(".")
    found = importlib.import_module(package)
    for part in rest:
        package += f".{part}"
        found = sys.modules.get(package) or getattr(found, part, None) or importlib.import_module(package)


def _imported(text: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{each.name}".removesuffix(".*") for each in node.names)
