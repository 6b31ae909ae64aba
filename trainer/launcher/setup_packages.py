"""Gives the workers their extra packages. On a bucket each file would be a request, so there they are one archive."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path

from torchgang_runtime import contract, volume

from .log import Log
from .setup_requirements import install_requirements


def provide_packages(env: dict[str, str], log: Log) -> None:
    if contract.REQUIREMENTS not in env:
        return
    before = env.get("PYTHONPATH", "").split(os.pathsep)
    if volume.is_on_bucket(Path(env[contract.OUTPUT_DIR])):
        _install_through_archive(env, log)
    else:
        install_requirements(env, log)
    added = (Path(each) for each in env["PYTHONPATH"].split(os.pathsep) if each not in before)
    for torch in (found.stem for directory in added for found in directory.glob("torch-*.dist-info")):
        log.say(f"warning: the requirements bring {torch}, which hides any in the image and may need a newer driver")


def _install_through_archive(env: dict[str, str], log: Log) -> None:
    """One pod installs on its own disk and the others unpack its result, so that all have the same versions."""
    import tarfile
    import tempfile

    experiment, local = Path(env[contract.OUTPUT_DIR]), Path(tempfile.gettempdir(), ".torchgang-packages")
    key = zlib.crc32(json.dumps([env[contract.REQUIREMENTS], env.get(contract.IMAGE)]).encode())
    home = experiment.with_name(contract.PACKAGE_STORE) / f"{experiment.name}-{key:08x}"
    own = env | {contract.OUTPUT_DIR: str(local / "run" / experiment.name)}

    def archives() -> list[Path]:
        return [home / Path(name).stem for name in sorted(volume.names_in(home)) if name.endswith(".done")]

    def install_and_pack() -> None:
        install_requirements(dict(own), log)
        path = home / f"{os.urandom(4).hex()}.tar"
        with path.open("wb") as file, tarfile.open(fileobj=file, mode="w|") as archive:
            archive.add(local, ".")
        volume.write_durably(home / f"{path.name}.done", b"\n")

    local.mkdir(exist_ok=True)
    with volume.writing_to(home):
        volume.once(
            home / "lock",
            is_done=lambda: bool(archives()),
            work=install_and_pack,
            on_wait=lambda: log.say("waiting for another pod to install the requirements"),
        )
    if not volume.names_in(local):
        # Whoever could forge this archive could as well forge the packages in it. Python 3.9 has no filters.
        with tarfile.open(archives()[0], mode="r|") as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall(local)
    # It finds them installed, unless a file that the requirements include has changed.
    install_requirements(own, log)
    env.update(PATH=own["PATH"], PYTHONPATH=own["PYTHONPATH"])
