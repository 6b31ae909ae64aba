"""The files of a run's volume, reached through a helper pod."""

import contextlib
import json
import posixpath
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from torchgang.errors import InputError
from torchgang.format import one_line
from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl

from . import transfer
from .helper_pod import RunVolume, helper_pod
from .transfer import FileChoice, OnProgress, Receipt, TransferError

# Python is the one program that every training image has. The source goes as an argument.
_IN_POD = ("python3", "-I", "-S", "-X", "utf8", "-c")
_SCRIPT = Path(__file__).with_name("in_pod.py")
_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}


class VolumeEntry(NamedTuple):
    name: str
    kind: Literal["directory", "file", "link"]
    size: int
    time: float


class PathFacts(NamedTuple):
    """What is at a path of the volume."""

    path: str
    kind: Literal["directory", "file", "link", "absent"]  # only a broken link is a link
    real: str  # with the links above it followed
    nearest: str  # the directory that it is, or the nearest above it
    beside: list[str]  # if it is absent, some of the names in that directory


@contextlib.contextmanager
def reader_pod(kubectl: Kubectl, volume: RunVolume, image: str | None, *, writes: bool) -> Iterator[tuple[str, str]]:
    """Yields its name and its container's."""
    container = {
        "name": "files",
        "image": image or text(volume.container, "image"),
        "command": [*_IN_POD, "import time; time.sleep(1e6)"],
        "resources": _RESOURCES,
    }
    with helper_pod(kubectl, volume, container, writes=writes, hours=12) as name:
        yield name, "files"


def in_pod_arguments(pod: str, container: str, *arguments: str, script: Path = _SCRIPT) -> list[str]:
    return ["exec", pod, f"--container={container}", "--", *_IN_POD, script.read_text(encoding="utf-8"), *arguments]


@contextlib.contextmanager
def open_volume(kubectl: Kubectl, volume: RunVolume, image: str | None, *, writes: bool) -> Iterator["VolumeFiles"]:
    with reader_pod(kubectl, volume, image, writes=writes) as pod:
        yield VolumeFiles(kubectl, volume, pod)


class VolumeFiles:
    """Paths start from the volume's top, which is ""."""

    def __init__(self, kubectl: Kubectl, volume: RunVolume, pod: tuple[str, str]) -> None:
        self._kubectl, self._volume, self._pod = kubectl, volume, pod

    def look(self, *paths: str) -> list[PathFacts]:
        return [PathFacts(*each) for each in self._ask("look", *paths)]

    def require(self, *paths: str) -> list[PathFacts]:
        found = self.look(*paths)
        for each in (each for each in found if each.kind == "absent"):
            lacking = each.path.removeprefix(each.nearest).strip("/").partition("/")[0]
            beside = sorted(map(one_line, get_close_matches(lacking, each.beside, n=20, cutoff=0)))
            fix = f"Beside it are: {', '.join(beside)}." if beside else "Nothing is beside it."
            raise InputError(f"the {self._volume.role} volume has no {posixpath.join(each.nearest, lacking)}. {fix}")
        return found

    def entries(self, path: str, *, recursive: bool = False) -> Iterator[VolumeEntry]:
        return (VolumeEntry(*each) for each in self._ask("entries", path, *["recursive"] * recursive))

    def measure(self, path: str) -> tuple[int, int]:
        """The number of files that `remove` would remove, and their bytes."""
        ((files, size),) = self._ask("measure", path)
        return files, size

    def runs(self) -> list[str]:
        return [name for (name,) in self._ask("runs")]

    def packages(self) -> dict[str, list[str]]:
        return dict(self._ask("packages"))

    def read(self, path: str) -> str:
        return str(next(iter(list(self._ask("read", path)))))

    def remove(self, *paths: str) -> None:
        list(self._ask("remove", *paths))

    def upload(self, sources: Sequence[tuple[Path, str]], into: str, on_progress: OnProgress) -> Receipt:
        """Each source goes under the name beside it, into the directory `into`, which must exist."""
        staging = posixpath.join(into, _staging_name())
        request = {"staging": posixpath.join(self._volume.root, staging)}
        try:
            with self._transfer(request, stdin=subprocess.PIPE) as process:
                assert process.stdin
                # If the other end has given up, it says why.
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    transfer.send(sources, process.stdin, FileChoice(), on_progress)
                answer = _output_of(process).read()
            if not answer.endswith(b"\n"):
                raise InputError(f"{transfer.CUT_SHORT}. Try again.")
        except BaseException:
            with contextlib.suppress(InputError):
                self.remove(staging)
            raise
        return Receipt(*json.loads(answer))

    def download(
        self, sources: Sequence[tuple[str, str]], into: Path, choice: FileChoice, on_progress: OnProgress
    ) -> Receipt:
        request = {
            "sources": [(posixpath.join(self._volume.root, path), name) for path, name in sources],
            "choice": choice,
        }
        with self._transfer(request) as process:
            return transfer.receive(_output_of(process), into.resolve() / _staging_name(), on_progress)

    def _transfer(
        self, request: object, stdin: int = subprocess.DEVNULL
    ) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
        verb, *rest = in_pod_arguments(*self._pod, json.dumps(request), script=Path(transfer.__file__))
        return self._call([verb, *["--stdin"] * (stdin == subprocess.PIPE), *rest], stdin)

    def _ask(self, function: str, *arguments: str) -> Iterator[Any]:
        with self._call(in_pod_arguments(*self._pod, function, self._volume.root, *arguments)) as process:
            yield from (json.loads(line) for line in _output_of(process) if line.endswith(b"\n"))

    @contextlib.contextmanager
    def _call(self, arguments: list[str], stdin: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen[bytes]]:
        fault = None
        with tempfile.TemporaryFile() as errors:
            with self._kubectl.start(*arguments, stdin=stdin, stderr=errors) as process:
                try:
                    yield process
                    _output_of(process).read()
                except TransferError as error:
                    fault = error
                except BaseException:
                    process.kill()
                    raise
            errors.seek(0)
            said = errors.read().decode(errors="replace")
        # An end that has only lost the other does not know the cause.
        if fault and said.startswith(transfer.CUT_SHORT):
            raise InputError(f"{fault}. Nothing was copied.")
        if process.returncode == transfer.REFUSED:
            reason = one_line(said.partition("\n")[0].replace(f"{self._volume.root}/", f"{self._volume.role}:"))
            raise InputError(f"on the {self._volume.role} volume: {reason}.")
        if process.returncode and (said or not fault):
            raise self._kubectl.error(said)
        if fault:
            raise InputError(f"{fault}. Nothing was copied.")


def _output_of(process: subprocess.Popen[bytes]) -> IO[bytes]:
    assert process.stdout
    return process.stdout


def _staging_name() -> str:
    return f".arriving-{secrets.token_hex(4)}"
