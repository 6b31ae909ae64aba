"""Runs in the user's image, on Python 3.9 or later. The first argument names the function, and the rest are its."""

import collections
import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def _say(*fields: object) -> None:
    print(json.dumps(fields))


def _kind(path: Path) -> str:
    return "directory" if path.is_dir() else "file" if path.exists() else "link" if path.is_symlink() else "absent"


def _below(top: Path) -> Iterator[Path]:
    """Links are not followed."""
    for directory, directories, names in os.walk(top):
        directories.sort()
        yield from (Path(directory, name) for name in sorted(directories + names))


def look(root: Path, *names: str) -> None:
    # A run may have its data below the top of the volume.
    with contextlib.suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
    for name in names:
        path = root / name
        nearest = next(each for each in (path, *path.parents) if each.is_dir())
        real = os.path.relpath(path.parent.resolve() / path.name, root.resolve())
        beside = sorted(each.name for each in nearest.iterdir())[:2000] if _kind(path) == "absent" else []
        _say(name, _kind(path), real, "/".join(Path(os.path.relpath(nearest, root)).parts), beside)


def entries(root: Path, name: str, recursive: str = "") -> None:
    top = root / name
    for path in [top] if not top.is_dir() else _below(top) if recursive else sorted(top.iterdir()):
        with contextlib.suppress(FileNotFoundError):
            status, kind = path.stat() if path.exists() else path.lstat(), _kind(path)
            shown = path.name if path == top else str(path.relative_to(top))
            _say(shown, kind, status.st_size if kind == "file" else 0, status.st_mtime)


def measure(root: Path, name: str) -> None:
    top = root / name
    paths = _below(top) if top.is_dir() and not top.is_symlink() else [top]
    sizes = [path.lstat().st_size for path in paths if path.is_symlink() or path.is_file()]
    _say(len(sizes), sum(sizes))


def read(root: Path, name: str) -> None:
    print(json.dumps((root / name).read_text()))


def runs(root: Path) -> None:
    for name in sorted({file.parents[1].name for file in root.glob("*/*/experiment.json")}):
        _say(name)


def packages(root: Path) -> None:
    """Each set, with the revisions whose launchers have marked it."""
    for home in sorted(each for pattern in (".packages/*", "*/.packages/*") for each in root.glob(pattern)):
        _say(str(home.relative_to(root)), [mark.name.removeprefix("used-by-") for mark in home.glob("used-by-*")])


def remove(root: Path, *names: str) -> None:
    for path in (root / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def shell(notes: Path, writes: str, *command: str) -> None:
    """Becomes the command, or a shell, with what the launcher has noted of its workers' environment."""
    if found := sorted(Path(tempfile.gettempdir()).glob(str(notes)), key=lambda path: path.stat().st_mtime):
        note = json.loads(found[-1].read_bytes())
        os.environ.update(note["env"] | ({} if writes else note.get("apart", {})))
        os.chdir(note["directory"])
    else:
        print("warning: no launcher has noted the workers' variables here. These are the container's.", file=sys.stderr)
    # Python ignores this one, and so would all that it starts.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    words = command or (shutil.which("bash") or "sh",)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"cannot start {words[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def logs(root: Path, request: str) -> None:
    """Each line after its pod's number. A file's name is the time at which it was begun, and the revision."""
    wanted = json.loads(request)
    files = sorted(root.glob(wanted["pattern"]), key=lambda path: path.name)
    lines: dict[int, collections.deque[bytes]] = {}
    for path in files:
        pod, begun, revision = int(path.parent.name[4:]), path.name[:15], path.name[23:]
        is_known = any(pod == each and first <= begun <= last for each, first, last in wanted["apart_from"])
        if revision == files[-1].name[23:] and not is_known:
            # A pod that still runs removes its oldest files.
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                kept = lines.setdefault(pod, collections.deque(maxlen=max(wanted["tail"], 0)))
                for line in (b"%d %s\n" % (pod, each.rstrip(b"\n")) for each in file):
                    (sys.stdout.buffer.write if wanted["tail"] < 0 else kept.append)(line)
    for kept in lines.values():
        sys.stdout.buffer.writelines(kept)


def read_experiments(run: Path) -> Iterator[dict[str, object]]:
    """The files that describe each, as text, and the last value of each metric in its history."""

    def end_of(path: Path) -> str:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            file.seek(max(path.stat().st_size - (1 << 20), 0))
            return file.read().decode("utf-8-sig", errors="replace")
        return ""

    def last_of_each_kind(path: Path) -> list[str]:
        """Lines that differ only in their numbers have the same keys, and all but the last need no parsing."""
        lines: dict[bytes, bytes] = {}
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            while line := file.readline(1 << 20):
                kind = re.sub(rb":\s*-?\d[\d.eE+-]*", b":", line)
                if lines.pop(kind, None) is None and len(lines) > 10_000:
                    del lines[next(iter(lines))]
                lines[kind] = line
        return [line.decode("utf-8-sig", errors="replace") for line in lines.values()]

    def last_values(*histories: Path) -> dict[str, float]:
        values = {}
        for line in (line for history in histories for line in last_of_each_kind(history)):
            with contextlib.suppress(ValueError, AttributeError, RecursionError, OverflowError):
                values.update(
                    {key: float(each) for key, each in json.loads(line).items() if type(each) in (int, float)}
                )
        return values

    for description in sorted(run.glob("*/experiment.json")):
        directory = description.parent
        records = list(directory.glob(".generations/[!.]*"))
        yield {
            "name": directory.name,
            "definition": end_of(description),
            "statuses": [end_of(path) for path in records if ".status-" in path.name],
            "metrics": last_values(directory / "metrics.jsonl", directory / "reports.jsonl"),
            "has_files": any(
                path.name not in ("logs", ".generations", "experiment.json") for path in directory.iterdir()
            ),
            "is_finished": any(path.name == "finished" for path in records),
            "used_at": max(path.stat().st_mtime for path in [description, *directory.glob(".generations/*.json")]),
        }


def experiments(run: Path) -> None:
    for found in read_experiments(run):
        print(json.dumps(found))


def ask_for_stacks(launcher: Path) -> None:
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if os.fsencode(launcher) in file.read_bytes().split(b"\0")[:4]:
                os.kill(int(file.parent.name), signal.SIGURG)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
    except OSError as error:
        print(f"{error.filename}: {error.strerror}", file=sys.stderr)
        sys.exit(3)
