"""Copies a run's directory from the output volume, or removes it."""

import contextlib
import io
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from torchgang.errors import InputError
from torchgang.kube.objects import text
from torchgang.programs.kubectl import Kubectl

from .helper_pod import OutputVolume, helper_pod

# Python is the one program that every training image has. The source goes as an argument.
_IN_POD = ("python3", "-I", "-S", "-c")
_SCRIPT = Path(__file__).with_name("in_pod.py")
_RESOURCES = {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
_NO_DIRECTORY = 3


@contextlib.contextmanager
def reader_pod(kubectl: Kubectl, output: OutputVolume, image: str | None, *, writes: bool) -> Iterator[tuple[str, str]]:
    """Yields its name and its container's."""
    container = {
        "name": "files",
        "image": image or text(output.container, "image"),
        "command": [*_IN_POD, "import time; time.sleep(1e6)"],
        "resources": _RESOURCES,
    }
    with helper_pod(kubectl, output, container, writes=writes, hours=12) as name:
        yield name, "files"


def in_pod_arguments(pod: str, container: str, *arguments: str) -> list[str]:
    return ["exec", pod, f"--container={container}", "--", *_IN_POD, _SCRIPT.read_text(encoding="utf-8"), *arguments]


def remove(kubectl: Kubectl, output: OutputVolume, run: str, image: str | None) -> bool:
    """Whether there was a directory."""
    with reader_pod(kubectl, output, image, writes=True) as pod:
        return bool(kubectl.run(*in_pod_arguments(*pod, "remove", f"{output.root}/{run}")))


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, directory: Path) -> None:
    """Only plain files, and only into the directory. tarfile's own filter for that is missing before Python 3.11.4."""
    path = (directory / member.name).resolve()
    if not member.isfile() or not path.is_relative_to(directory.resolve()):
        raise tarfile.ExtractError(member.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
    path.chmod(0o755 if member.mode & 0o100 else 0o644)
    os.utime(path, (member.mtime, member.mtime))


def copy(
    kubectl: Kubectl,
    output: OutputVolume,
    directory: str,
    target: Path,
    *,
    image: str | None,
    checkpoints: bool,
    on_file: Callable[[int], None],
) -> int:
    """To `target`/`directory`. Returns the number of files, of which none is put in place until all have arrived."""
    with (
        reader_pod(kubectl, output, image, writes=False) as pod,
        tempfile.TemporaryDirectory(prefix=".arriving-", dir=target) as staging,
        tempfile.TemporaryFile() as errors,
    ):
        arguments = in_pod_arguments(*pod, "pack", f"{output.root}/{directory}", *["checkpoints"] * (not checkpoints))
        with kubectl.start(*arguments, stderr=errors) as process:
            assert process.stdout is not None
            try:
                with tarfile.open(fileobj=process.stdout, mode="r|") as archive:
                    for member in archive:
                        _extract(archive, member, Path(staging))
                        on_file(member.size)
                is_whole = True
            except tarfile.TarError:
                is_whole = False
            process.stdout.read(tarfile.RECORDSIZE)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
        if process.returncode == _NO_DIRECTORY:
            raise InputError(f"the output volume has no directory {directory}. {said.partition(chr(10))[0]}")
        if process.returncode or not is_whole:
            raise kubectl.error(said or "the copy was cut short")
        files = [path for path in Path(staging).rglob("*") if path.is_file()]
        for file in files:
            (home := target / directory / file.relative_to(staging)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, home)
    return len(files)
