"""Unpacks the user's source directory, which arrives in ConfigMaps or, if it is large, on the output volume."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import IO, Any

from torchgang_gang.exits import Exit
from torchgang_runtime import contract, volume
from torchgang_runtime.events import Cause, Reason
from torchgang_runtime.log import Log


def await_source(env: dict[str, str], seconds: float, log: Log) -> None:
    """Under GitOps the pods may come before the code."""
    if contract.SOURCE_DIGEST not in env:
        return
    listing, give_up_at = _listing(env), time.monotonic() + seconds
    missing = "the code, which is not on the output volume. Send it with `torchgang push`"
    while listing.name not in volume.names_in(listing.parent):
        if time.monotonic() > give_up_at:
            raise Exit(f"giving up after {seconds:g} s of waiting for {missing}, and start the run again.")
        if not log.status.cause:
            cause = Cause(Reason.CODE, f"waiting for {missing}")
            log.emit(log.status._replace(kind="waiting", cause=cause), cause.message)
        time.sleep(1)
    if log.status.cause:
        log.emit(log.status._replace(kind="status", cause=Cause()), "the code has arrived")


def unpack_source(env: dict[str, str]) -> None:
    is_stored = contract.SOURCE_DIGEST in env
    if not is_stored and contract.SOURCE_DIR not in env:
        return
    import io
    import tarfile
    import zlib

    directory = Path(env[contract.CODE_DIR])
    try:
        if is_stored:
            _unpack_stored(_listing(env), directory)
        else:
            parts = sorted(Path(env[contract.SOURCE_DIR]).glob("source.tar.gz.*"))
            _unpack(io.BytesIO(b"".join(part.read_bytes() for part in parts)), directory)
    except (OSError, EOFError, ValueError, LookupError, tarfile.TarError, zlib.error) as error:
        fix = "Send it again with `torchgang push --force`." if is_stored else "Render the run and apply it again."
        raise Exit(f"cannot unpack the source into {directory}: {error}. {fix}") from None
    # So that a script in a subdirectory can import from the top, as it can under `python -m`.
    imported = [directory, *([directory / env[contract.IMPORT_DIR]] if contract.IMPORT_DIR in env else [])]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), *map(str, imported)]))


def _listing(env: dict[str, str]) -> Path:
    return Path(env[contract.OUTPUT_DIR]).with_name(contract.CODE_STORE) / f"{env[contract.SOURCE_DIGEST]}.json"


def _unpack_stored(listing: Path, directory: Path) -> None:
    import hashlib

    files = []
    for name in json.loads(listing.read_bytes())["parts"]:
        with listing.with_name(name).open("rb") as part:
            files += _unpack(part, directory)
    # Whoever can write to the volume could otherwise choose what the pods run.
    if hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest() != listing.stem:
        raise ValueError("the files on the volume are not those that were rendered")


def _unpack(packed: IO[bytes], directory: Path) -> list[list[Any]]:
    """Returns each file's entry in the listing."""
    import gzip
    import hashlib
    import tarfile

    files = []
    with gzip.open(packed) as stream, tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as archive:
        # Not extractall, which would also set owners and times, and differs between Python releases.
        for member in archive:
            path, checksum, is_executable = directory / member.name, hashlib.sha256(), bool(member.mode & 0o100)
            if not path.parent.resolve().is_relative_to(directory.resolve()):
                raise tarfile.TarError(f"{member.name} is outside the directory")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with path.open("wb") as file:
                    while block := content.read(1 << 20):
                        checksum.update(block)
                        file.write(block)
                path.chmod(0o755 if is_executable else 0o644)
            files.append([member.name, checksum.hexdigest(), is_executable, member.linkname or None])
        # Only the end of the stream holds its checksum.
        stream.read()
    return files


def enter_working_dir(env: dict[str, str]) -> None:
    """For where the container's own cannot be used: it is yet to be unpacked, or a TrainJob's runtime has another."""
    if contract.WORKING_DIR not in env:
        return
    directory = Path(env[contract.CODE_DIR], env[contract.WORKING_DIR])
    try:
        os.chdir(directory)
    except OSError as error:
        raise Exit(f"cannot work in {directory}: {error.strerror}. Check workingDir.") from None
