"""Steers tests/scripts/worker.py in real pods."""

import io
import json
import sys
import tarfile

from tests.support import SCRIPTS

WORKER = [sys.executable, str(SCRIPTS / "worker.py")]
UNDER_TORCHRUN = ["torchrun", WORKER[1]]


def order(pods, name, code=""):
    (pods.directory / "draft").write_text(code)
    (pods.directory / "draft").rename(pods.directory / name)


def shipping(directory):
    """The variables of a pod whose code came with the manifests."""
    (directory / "code").mkdir()
    with tarfile.open(directory / "source.tar.gz.0", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("empty"), io.BytesIO())
    return {"TORCHGANG_SOURCE_DIR": directory, "TORCHGANG_CODE_DIR": directory / "code", "TORCHGANG_WORKING_DIR": "."}


def wait_for_training(pods, generation):
    for pod in pods.current.values():
        pod.wait_for(f"trains in generation {generation} ", int(pods.env["PET_NPROC_PER_NODE"]))


def finish(pods):
    order(pods, "finish")
    assert pods.wait() == pods.nodes * [0]


def saved(pods):
    return sorted(file.name.removeprefix("saved-") for file in pods.output.glob("saved-*"))


def assert_one_writer_at_a_time(pods):
    generations = [int(line.split()[0]) for line in (pods.output / "steps.log").read_text().splitlines()]
    assert len(set(generations)) > 1
    assert generations == sorted(generations)


def resuming(pattern, args=("--resume", "{{checkpoint}}"), **more):
    return {"TORCHGANG_RESUME": json.dumps({"checkpoint": pattern, "args": args, **more})}


def start_each(pods, *indexes):
    """Each pod has a code directory of its own, as in a cluster."""
    for index in indexes:
        (own := pods.directory / f"own-{len(pods.all)}").mkdir()
        pods.start(index, HOME=own, **shipping(own))
    return pods
