"""Runs in the user's image, on Python 3.9 or later. The first argument names the function, and the rest are its."""

import collections
import contextlib
import json
import os
import shutil
import signal
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path


def pack(top: Path, *left_out: str) -> None:
    if not top.is_dir():
        others = sorted(path.name for path in top.parent.iterdir() if path.is_dir()) if top.parent.is_dir() else []
        print(
            f"Beside it are: {', '.join(others[:20])}." if others else "Nothing has been written yet.", file=sys.stderr
        )
        sys.exit(3)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        for directory, below, names in os.walk(top):
            below[:] = sorted(name for name in below if name not in left_out)
            for path in filter(Path.is_file, (Path(directory, name) for name in sorted(names))):
                # A run that is still going replaces its checkpoints.
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    archive.addfile(archive.gettarinfo(arcname=str(path.relative_to(top)), fileobj=file), file)


def remove(top: Path) -> None:
    if top.exists():
        shutil.rmtree(top)
        print(top)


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
    """The files that describe each, as text, and the last value of each metric near the end of its history."""

    def end_of(path: Path) -> str:
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            file.seek(max(path.stat().st_size - (1 << 20), 0))
            return file.read().decode("utf-8-sig", errors="replace")
        return ""

    def last_values(*histories: Path) -> dict[str, float]:
        values = {}
        for line in (line for history in histories for line in end_of(history).splitlines()):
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
        sys.exit(f"{error.filename}: {error.strerror}")
