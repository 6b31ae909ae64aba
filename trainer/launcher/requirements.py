"""Installs the run's extra Python packages onto the output volume: once, however many pods and runs need them.

A list of requirements is resolved once, and the packages that it comes to are stored under their own checksum. So lists
that differ only in their wording, or in a local package, share them.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torchgang_gang.exits import Exit
from torchgang_runtime import contract, volume
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.log import Log

from .packages import archives_of, publish, unpack
from .pip_options import carried_options, logical_lines, with_login

_PIP = ("-m", "pip", "install", "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check")
RETRY_SECONDS, REMINDER_SECONDS = 180.0, 30.0
_COLLECTED = re.compile(r"^\S+ +Collecting ([\w.-]+)", re.MULTILINE)
_INCLUDES = re.compile(r"(?:^|\s)(?:-r|-c|--requirement[=\s]|--constraint[=\s])\s*[\"']?([^\s\"']+)", re.MULTILINE)
_COMMENT = re.compile(r"(?:^|\s)#.*", re.MULTILINE)
# A place outside the code where pip looks for packages, as it would in an index.
_SEARCHED = re.compile(r"(?:^|\s)(?:-f|-i|--find-links|--index-url|--extra-index-url)[=\s]*[\"']?(?:file:)?/\S*", re.M)
_SEARCHED_IN_CODE = re.compile(r"(?:^|\s)(?:-f\s*|--find-links[=\s]+)(?!\s|\S*://)")
# What pip takes for a path, and not for a name.
_PATH = re.compile(r"^\.|file:|^(?!.*://).*(/|=\.|\.(whl|zip|gz)$)")
# In pip's full log: an index that cannot be reached or is out of order, unlike one that lacks the package.
_OUTAGE = re.compile(
    r"Could not fetch URL \S+ (?!40[0-47] )|HTTP error (5\d\d|429)|Max retries exceeded|ReadTimeoutError|ProtocolError"
    r"|IncompleteRead|Could not resolve host|Failed to connect to"
)


# Likewise: the two sides of a conflict.
_CONFLICT = re.compile(r"^\S+ {4,}(.*(?: depends on |The user requested ).*)", re.MULTILINE)
_LIST_PACKAGES = "import glob, sys; [print(*glob.glob(path + '/*-info'), sep='\\n') for path in sys.path]"


class _Wanted(NamedTuple):
    lines: list[str]
    constraints: list[str]


class _Outage(Exception):
    pass


def install_requirements(env: dict[str, str], scratch: Path, log: Log) -> None:
    if not _arguments(json.loads(env.get(contract.REQUIREMENTS, "[]"))):
        return
    written: list[str] = json.loads(env[contract.REQUIREMENTS])
    present, wanted = _packages_of_image(env), _Wanted(written, [])
    if contract.PROJECT in env:
        project = json.loads(env[contract.PROJECT])
        # After the version, conda's have the Python's: torch-2.4.0-py3.11.
        kept = ["==".join(each.split("-")[:2]) for each in present if each.split("-")[0] in contract.PYTORCH_PACKAGES]
        wanted = _Wanted(project["requirements"], project["constraints"] + kept)
        log.say(f"keeping the image's {', '.join(kept)}" if kept else "the image has no PyTorch to keep")
    home = _home(wanted, present, env)
    _once(home, lambda: _install_with_retries(written, wanted, home, env, log), log)
    archives = archives_of(home)
    for each in {archive.parent for archive in archives}:
        with contextlib.suppress(OSError):  # they may be another user's
            volume.create(each / f"{contract.USED_BY}{env.get(contract.REVISION)}", b"\n", has_rivals=False)
    targets = [unpack(archive, scratch) for archive in archives]
    for torch in (found.stem for target in targets for found in target.glob("torch-*.dist-info")):
        log.say(f"warning: the requirements bring {torch}, which hides any in the image and may need a newer driver")
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *map(str, targets)]))
    env["PATH"] = os.pathsep.join([*(str(target / "bin") for target in targets), *os.get_exec_path(env)])


def _packages_of_image(env: dict[str, str]) -> list[str]:
    """As NAME-VERSION. Its name does not tell, since a tag can move."""
    listed = subprocess.run([_python(env), "-I", "-c", _LIST_PACKAGES], env=env, capture_output=True).stdout
    return sorted({Path(os.fsdecode(line)).stem for line in listed.splitlines() if line})


def _home(wanted: _Wanted, present: list[str], env: dict[str, str]) -> Path:
    """The same for all runs, as long as nothing that decides their packages differs."""
    contents, is_outside = _included("\n".join(wanted.lines))
    text = _SEARCHED.sub("", _INCLUDES.sub("", _COMMENT.sub("", "\n".join(wanted.lines + contents))))
    # Without the password in an index's address, which may be new each day.
    options = {name: re.sub(r"//\S*?@", "//", value) for name, value in env.items() if name.startswith("PIP_")}
    described = [wanted, contents, present, options]
    # A path, such as "." for the project itself, stands for code, which can change even in a pinned experiment.
    if not (is_outside or _SEARCHED_IN_CODE.search(text) or any(map(_PATH.search, text.split()))):
        return _store(env) / _key(described, env)
    parts = sorted(Path(env[contract.SOURCE_DIR]).glob("source.*")) if contract.SOURCE_DIR in env else []
    code = [env.get(contract.SOURCE_DIGEST), *(_checksum(part.read_bytes()) for part in parts)]
    experiment = Path(env[contract.OUTPUT_DIR])
    return experiment.with_name(contract.PACKAGE_STORE) / _key([described, experiment.name, code], env)


def _store(env: dict[str, str]) -> Path:
    run = Path(env[contract.OUTPUT_DIR]).parent
    shared = run.parent / contract.PACKAGE_STORE
    # It may be another user's, or this one may have only a directory that was made for the run.
    is_open = os.access(shared if shared.exists() else run.parent, os.W_OK)
    return shared if is_open else run / contract.PACKAGE_STORE


def _key(described: object, env: dict[str, str]) -> str:
    machine = [env.get(contract.IMAGE), sys.version_info[:2], os.uname().machine]
    return _checksum(json.dumps([described, machine], sort_keys=True).encode())[:16]


def _checksum(content: bytes) -> str:
    import hashlib

    return hashlib.sha256(content).hexdigest()


def _once(home: Path, work: Callable[[], None], log: Log) -> None:
    with volume.writing_to(home):
        home.mkdir(parents=True, exist_ok=True)
        volume.once(
            home / "lock",
            is_done=lambda: bool(archives_of(home)),
            work=work,
            on_wait=lambda: _say(log, "waiting for another pod to install the requirements"),
        )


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


def _arguments(lines: list[str]) -> list[str]:
    import shlex

    bare = filter(None, (_COMMENT.sub("", line).strip() for line in lines))
    return [word for line in bare for word in (shlex.split(line) if line.startswith("-") else [line])]


def _say(log: Log, message: str) -> None:
    log.emit(log.status._replace(kind="status", cause=Cause(Reason.REQUIREMENTS, message)), message)


def _install_with_retries(written: list[str], wanted: _Wanted, home: Path, env: dict[str, str], log: Log) -> None:
    _say(log, f"installing {', '.join(line for line in written if '://' not in line)}")
    pause, give_up_at = 2.0, None
    while True:
        try:
            return _install(wanted, home, env, log)
        except _Outage as outage:
            give_up_at = give_up_at or time.monotonic() + RETRY_SECONDS
            if time.monotonic() >= give_up_at:
                raise _refusal(f"the package index has not answered for {RETRY_SECONDS:g} s", str(outage)) from None
        _say(log, f"waiting for the package index, which does not answer: trying again in {pause:g} s")
        time.sleep(pause)
        pause = min(2 * pause, 20)


def _install(wanted: _Wanted, home: Path, env: dict[str, str], log: Log) -> None:
    import tempfile

    arguments = _arguments(wanted.lines)
    lines = logical_lines(wanted.lines + _included("\n".join(wanted.lines))[0], env)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)

        def put(packages: list[dict[str, Any]], where: Path, needs: Path | None = None) -> None:
            staged = Path(tempfile.mkdtemp(dir=scratch))
            if packages:
                links = [with_login(_link(package), lines) for package in packages]
                options = ["--no-deps", "--target", str(staged), *carried_options(lines)]
                _pip("installs", [*options, *links], env, scratch, log)
            publish(staged, where, needs)

        # --target alone disregards what the image has, and would download PyTorch again.
        report, constraints = scratch / "report.json", scratch / "constraints.txt"
        constraints.write_text("\n".join(wanted.constraints), encoding="utf-8")
        options = ["--dry-run", "--report", str(report), "--constraint", str(constraints)]
        _pip("resolves", [*options, *arguments], env, scratch, log)
        missing = json.loads(report.read_bytes())["install"]
        fixed = [package for package in missing if _identity(package)]
        shared = _store(env) / _key(sorted(map(_identity, fixed)), env) if fixed else None
        if shared:
            _once(shared, lambda: put(fixed, shared), log)
        put([package for package in missing if not _identity(package)], home, shared)


def _identity(package: dict[str, Any]) -> str:
    """What stands for its content. A local directory has nothing of the kind."""
    source = package["download_info"]
    if checksum := source.get("archive_info", {}).get("hash"):
        return f"{checksum} {source.get('subdirectory')}"
    return "" if source["url"].startswith("file:") and "vcs_info" not in source else _link(package)


def _link(package: dict[str, Any]) -> str:
    source = package["download_info"]
    link = source["url"]
    if vcs := source.get("vcs_info"):
        link = f"{vcs['vcs']}+{link}@{vcs['commit_id']}"
    if "subdirectory" in source:
        link += f"#subdirectory={source['subdirectory']}"
    return f"{package['metadata']['name']} @ {link}"


def _python(env: dict[str, str]) -> str:
    return shutil.which("python3", path=env.get("PATH")) or sys.executable


def _pip(doing: str, arguments: list[str], env: dict[str, str], scratch: Path, log: Log) -> None:
    # Without PYTHONPATH, so that neither the workers' hook nor a module of the user's runs inside pip.
    own = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    # Only its full log tells an index that is down from one that lacks the package.
    full_log = scratch / f"{os.urandom(4).hex()}.log"
    full_log.touch()
    command = [_python(env), *_PIP, "--log", str(full_log), *arguments]
    pip, output = subprocess.Popen(command, env=own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT), None
    while output is None:
        try:
            output = pip.communicate(timeout=REMINDER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            found = _COLLECTED.findall(full_log.read_text(errors="replace"))
            log.say(
                f"pip still {doing} the requirements"
                + (f": {len(found)} so far, the last {found[-1]}" if found else "")
            )
    if pip.returncode != 0:
        said = "\n".join(output.decode(errors="replace").strip().splitlines()[-8:])[-1200:]
        if _OUTAGE.search(logged := full_log.read_text(errors="replace")):
            raise _Outage(said)
        said += "".join(f"\n{line}" for line in _CONFLICT.findall(logged)[-6:])
        raise _refusal("pip could not install the requirements", said)


def _refusal(problem: str, said: str) -> Exit:
    return Exit(
        f"{problem}:\n{said}\nThe image needs pip 22.2 or later, and the pod a package index (set PIP_INDEX_URL in env "
        "for a mirror). Or install them in the image."
    )
