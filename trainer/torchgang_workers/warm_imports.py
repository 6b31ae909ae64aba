"""What the warm process has imported ahead, and what that would have seen if the script had imported it itself."""

from __future__ import annotations

import builtins
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# PyTorch's and NumPy's libraries read these as they are loaded, where Python cannot see it.
_NATIVE = re.compile(r"(OMP|GOMP|KMP|MKL|OPENBLAS|GOTO|NPY|NUMEXPR|TORCH_CPP|PYTORCH|GLOG)_\w+|TORCH_DISTRIBUTED_DEBUG")
_SETS = re.compile(
    rb"""(?:environ\s*\[|environ\.setdefault\(|environ\.update\(\s*\{?|putenv\()\s*["']?(\w+)(?!\w|["']\](?!\s*=[^=]))"""
)
_IMPORTS = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+([\w., \t]+)", re.MULTILINE)
_MOST_FILES = 200


class ImportsAhead:
    def __init__(self) -> None:
        self._at_start, self._variables = set(sys.modules), dict(os.environ)
        self.read: dict[str, set[str]] = {}  # by package, the variables that its import has read

    def add(self, *modules: str) -> None:
        """They belong to one package."""
        read = self.read.setdefault(modules[0].partition(".")[0], set())
        kind: Any = type(os.environ)
        get = kind.__getitem__

        def noting(environment: Any, name: str) -> Any:
            read.add(name)
            return get(environment, name)

        kind.__getitem__ = noting
        try:
            for name in modules:
                importlib.import_module(name)
        finally:
            kind.__getitem__ = get

    def obstacle(self, source: Path, home: Path) -> str:
        """Why a script needs a new Python, as far as its text tells. That spares it a second start."""
        for file, text, _ in own_modules(source, home):
            for name in (each.decode() for each in _SETS.findall(text)):
                if self._is_read(name, "torch"):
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
            for each in {package, "torch"} & awaited if package in (*awaited, "numpy") else ():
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
