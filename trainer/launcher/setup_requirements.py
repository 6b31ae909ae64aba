"""Installs the run's extra Python packages onto the output volume: once, however many pods start and restart."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from torchgang_runtime import contract, volume
from torchgang_runtime.events import Cause, Reason

from .exits import Exit
from .log import Log
from .setup_pip_options import carried_options, logical_lines, with_login

_PIP = ("-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check")
RETRY_SECONDS = 180.0
_INCLUDES = re.compile(r"(?:^|\s)(?:-r|-c|--requirement[=\s]|--constraint[=\s])\s*[\"']?([^\s\"']+)", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)
# A place outside the code where pip looks for packages, as it would in an index.
_SEARCHED = re.compile(r"(?:^|\s)(?:-f|-i|--find-links|--index-url|--extra-index-url)[=\s]*[\"']?(?:file:)?/\S*", re.M)
# What pip takes for a path, and not for a name.
_PATH = re.compile(r"^\.|file:|^(?!.*://).*(/|=\.|\.(whl|zip|gz)$)")
# In pip's full log: an index that cannot be reached or is out of order, unlike one that lacks the package.
_OUTAGE = re.compile(
    r"Could not fetch URL \S+ (?!40[0-47] )|HTTP error (5\d\d|429)|Max retries exceeded|ReadTimeoutError|ProtocolError"
    r"|IncompleteRead|Could not resolve host|Failed to connect to"
)


class _Outage(Exception):
    pass


def install_requirements(env: dict[str, str], log: Log) -> None:
    if not _arguments(json.loads(env.get(contract.REQUIREMENTS, "[]"))):
        return
    lines: list[str] = json.loads(env[contract.REQUIREMENTS])
    home = Path(env[contract.OUTPUT_DIR]).parent / ".packages" / _key(lines, env)
    with volume.writing_to(home):
        home.mkdir(parents=True, exist_ok=True)
        volume.once(
            home / "lock",
            is_done=lambda: _finished(home) is not None,
            work=lambda: _install_with_retries(lines, home, env, log),
            on_wait=lambda: _say(log, "waiting for another pod to install the requirements"),
        )
    target = _finished(home)
    assert target is not None
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(target)]))
    env["PATH"] = os.pathsep.join([str(target / "bin"), *os.get_exec_path(env)])


def _key(lines: list[str], env: dict[str, str]) -> str:
    """A run's experiments share their packages, as long as nothing that decides them differs."""
    import hashlib

    contents, is_outside = _included("\n".join(lines))
    words = _SEARCHED.sub("", _INCLUDES.sub("", _COMMENT.sub("", "\n".join(lines + contents)))).split()
    # A path, such as "." for the project itself, stands for code, which can change even in a pinned experiment.
    experiment = None
    if is_outside or any(map(_PATH.search, words)):
        parts = sorted(Path(env[contract.SOURCE_DIR]).glob("source.*")) if contract.SOURCE_DIR in env else []
        experiment = [env[contract.OUTPUT_DIR], *(hashlib.sha256(part.read_bytes()).hexdigest() for part in parts)]
    described = [lines, contents, experiment, env.get(contract.IMAGE), sys.version_info[:2], os.uname().machine]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:10]


def _included(text: str) -> tuple[list[str], bool]:
    """The files that -r and -c name, at any depth, and whether one of them cannot be read here, as a URL cannot."""
    contents: dict[Path, str] = {}
    unread, is_outside = [(Path(), text)], False
    for home, including in unread:
        for name in _INCLUDES.findall(_COMMENT.sub("", including)):
            path = (home / name).resolve()
            if not path.is_file():
                is_outside = True
            elif path not in contents:
                contents[path] = path.read_text(encoding="utf-8-sig", errors="replace")
                unread.append((path.parent, contents[path]))
    return list(contents.values()), is_outside


def _finished(home: Path) -> Path | None:
    markers = sorted(name for name in volume.names_in(home) if name.endswith(".done"))
    return home / Path(markers[0]).stem if markers else None


def _arguments(lines: list[str]) -> list[str]:
    import shlex

    bare = filter(None, (_COMMENT.sub("", line).strip() for line in lines))
    return [word for line in bare for word in (shlex.split(line) if line.startswith("-") else [line])]


def _say(log: Log, message: str) -> None:
    log.emit(log.status._replace(kind="status", cause=Cause(Reason.REQUIREMENTS, message)), message)


def _install_with_retries(lines: list[str], home: Path, env: dict[str, str], log: Log) -> None:
    _say(log, f"installing {', '.join(line for line in lines if '://' not in line)}")
    pause, give_up_at = 2.0, None
    while True:
        try:
            return _install(lines, home, env)
        except _Outage as outage:
            give_up_at = give_up_at or time.monotonic() + RETRY_SECONDS
            if time.monotonic() >= give_up_at:
                raise _refusal(f"the package index has not answered for {RETRY_SECONDS:g} s", str(outage)) from None
        _say(log, f"waiting for the package index, which does not answer: trying again in {pause:g} s")
        time.sleep(pause)
        pause = min(2 * pause, 20)


def _install(lines: list[str], home: Path, env: dict[str, str]) -> None:
    import tempfile

    # A fresh name and a marker written last, as some volumes cannot rename a directory.
    target = home / os.urandom(4).hex()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            # --target alone disregards what the image has, and would download PyTorch again.
            report = Path(scratch) / "report.json"
            arguments = _arguments(lines)
            _pip(["--dry-run", "--report", str(report), *arguments], env, Path(scratch))
            staged = Path(scratch) / "packages"
            staged.mkdir()
            if missing := [_link(package) for package in json.loads(report.read_bytes())["install"]]:
                written = logical_lines(lines + _included("\n".join(lines))[0], env)
                links = [with_login(link, written) for link in missing]
                _pip(["--no-deps", "--target", str(staged), *carried_options(written), *links], env, Path(scratch))
            _copy(staged, target)
        (home / f"{target.name}.done").touch()
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        raise


def _link(package: dict[str, Any]) -> str:
    source = package["download_info"]
    link = source["url"]
    if vcs := source.get("vcs_info"):
        link = f"{vcs['vcs']}+{link}@{vcs['commit_id']}"
    if "subdirectory" in source:
        link += f"#subdirectory={source['subdirectory']}"
    return f"{package['metadata']['name']} @ {link}"


def _copy(source: Path, target: Path) -> None:
    """Unlike shutil.copytree this sets no times, and modes only at creation: SMB and FUSE refuse both."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_dir():
            _copy(path, target / path.name)
            continue
        created = os.open(target / path.name, os.O_WRONLY | os.O_CREAT, path.stat().st_mode & 0o777)
        with path.open("rb") as original, os.fdopen(created, "wb") as copy:
            shutil.copyfileobj(original, copy)


def _pip(arguments: list[str], env: dict[str, str], scratch: Path) -> None:
    python = shutil.which("python3", path=env.get("PATH")) or sys.executable
    # Without PYTHONPATH, so that neither the workers' hook nor a module of the user's runs inside pip.
    own = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    # Only its full log tells an index that is down from one that lacks the package.
    full_log = scratch / f"{os.urandom(4).hex()}.log"
    full_log.touch()
    command = [python, *_PIP, "--log", str(full_log), *arguments]
    done = subprocess.run(command, env=own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode != 0:
        said = "\n".join(done.stdout.decode(errors="replace").strip().splitlines()[-8:])[-1200:]
        if _OUTAGE.search(full_log.read_text(errors="replace")):
            raise _Outage(said)
        raise _refusal("pip could not install the requirements", said)


def _refusal(problem: str, said: str) -> Exit:
    return Exit(
        f"{problem}:\n{said}\nThe image needs pip 22.2 or later, and the pod a package index (set PIP_INDEX_URL in env "
        "for a mirror). Or install them in the image."
    )
