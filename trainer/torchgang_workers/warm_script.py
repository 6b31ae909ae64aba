"""Turns a fork of the warm server into `python -u SCRIPT`, as nearly as can be. Where it cannot, it becomes that."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import io
import os
import runpy
import string
import sys
import threading
import types
import zipfile
from importlib.machinery import SourceFileLoader
from pathlib import Path

from torchgang_runtime import contract

from . import hook
from .warm_imports import ImportsAhead, locate


def run_script(words: list[str], imports: ImportsAhead) -> None:
    """`words` are what follows `torchrun`."""
    is_module = words[0] in ("-m", "--module")
    # torchrun fills in ${local_rank}.
    target, *arguments = (
        string.Template(word).safe_substitute(local_rank=os.environ["LOCAL_RANK"]) for word in words[is_module:]
    )
    command = [sys.executable, "-u", *["-m"] * is_module, target, *arguments]
    source, home = locate([*words[:is_module], target])
    variables, directory = dict(os.environ), Path.cwd()

    def start_anew(reason: str) -> None:
        if reason and variables["RANK"] == "0":
            print(f"torchgang: the workers import PyTorch anew, because {reason}", file=sys.stderr, flush=True)
        os.chdir(directory)
        os.execve(sys.executable, command, variables)

    obstacle = imports.obstacle(source, home)
    if obstacle or not (is_module or (source.is_file() and source.suffix not in (".pyc", ".zip", ".pyz"))):
        start_anew(obstacle)

    os.environ.update(imports.written)
    hook.watch(Path(os.environ[contract.STATUS_DIR]))
    # A fork would draw the same numbers as its siblings. Python's own generator sees to that itself.
    sys.modules["torch"].default_generator.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if names_of_caches := getattr(sys.modules.get("datasets.fingerprint"), "fingerprint_rng", None):
        names_of_caches.seed()
    sys.argv, sys.orig_argv = [target, *arguments], command
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, str(home))
    sys.path_importer_cache.clear()
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    imports.guard(start_anew)
    try:
        if is_module:
            # Unlike run_module, this runs it in `__main__` itself, as `python -m` does.
            sys.argv[0] = "-m"
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        else:
            vars(main).update(
                __file__=str(source), __cached__=None, __loader__=SourceFileLoader("__main__", str(source))
            )
            exec(compile(source.read_bytes(), source, "exec", dont_inherit=True), vars(main))
    except SystemExit as end:
        if end.code == contract.EXIT_STOPPED:
            _exit_at_once(contract.EXIT_STOPPED)
        raise
    except Exception as error:
        # Without our own frames.
        trace = error.__traceback__.tb_next if error.__traceback__ else None
        sys.last_value = error  # as Python does: exit hooks tell a crash by it
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    else:
        return
    sys.exit(1)


def _exit_at_once(status: int) -> None:
    """The next generation waits for this process, and unloading PyTorch would take as long as all the rest."""
    os.environ[contract.EXITS_AT_ONCE] = "1"
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # From the outside in, as a compressed file writes its end into the one below it when it is closed.
    files = [each for each in gc.get_objects() if issubclass(type(each), (io.IOBase, zipfile.ZipFile))]
    for file in sorted(
        files,
        key=lambda each: (
            not isinstance(each, io.TextIOBase),
            type(each).__module__ == "_io",
            isinstance(each, io.FileIO),
        ),
    ):
        with contextlib.suppress(Exception):
            file.close()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(status)
