"""Unpacks the user's source directory, which arrives as the parts of one archive."""

from __future__ import annotations

import os
from pathlib import Path

from torchgang_runtime import contract

from .exits import Exit


def unpack_source(env: dict[str, str]) -> None:
    if contract.SOURCE_DIR not in env:
        return
    import io
    import tarfile
    import zlib

    parts = sorted(Path(env[contract.SOURCE_DIR]).glob("source.tar.gz.*"))
    directory = Path(env[contract.CODE_DIR])
    try:
        # Decompressed whole, as only the end of the stream holds its checksum.
        content = zlib.decompress(b"".join(part.read_bytes() for part in parts), wbits=31)
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:", encoding="utf-8") as archive:
            # Not extractall, which would also set owners and times, and differs between Python releases.
            for member in archive:
                path = directory / member.name
                if not path.parent.resolve().is_relative_to(directory.resolve()):
                    raise tarfile.TarError(f"{member.name} is outside the directory")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)
                if member.issym():
                    path.symlink_to(member.linkname)
                else:
                    path.write_bytes(content[member.offset_data : member.offset_data + member.size])
                    path.chmod(member.mode)
    except (OSError, tarfile.TarError, zlib.error) as error:
        message = f"cannot unpack the source into {directory}: {error}. Render the run and apply it again."
        raise Exit(message) from None
    # So that a script in a subdirectory can import from the top, as it can under `python -m`.
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(directory)]))


def enter_working_dir(env: dict[str, str]) -> None:
    """For where the container's own cannot be used: it is yet to be unpacked, or a TrainJob's runtime has another."""
    if contract.WORKING_DIR not in env:
        return
    directory = Path(env[contract.CODE_DIR], env[contract.WORKING_DIR])
    try:
        os.chdir(directory)
    except OSError as error:
        raise Exit(f"cannot work in {directory}: {error.strerror}. Check workingDir.") from None
