"""The user's own project, on a real cluster."""

import json
import random
import shutil

import pytest

from tests.function.runs import build, with_function, write_files, write_run
from tests.support import ROOT, contents_of
from torchgang.kube import manifests

TEXT = "$(HOME) ${HOME} $$ $é 'a' \"b\" \\ \n é"
START = """\
#!/bin/sh
set -e
printf '%s|%s' "$1" "$TEXT" > "$TORCHGANG_OUTPUT_DIR/text"
cat weights/start.bin > "$TORCHGANG_OUTPUT_DIR/start.bin"
exec torchrun train.py
"""


def identities(space):
    return {(each["metadata"]["uid"], each["metadata"].get("generation")) for each in space.get("jobs,pods")}


def test_a_project_trains_stays_put_when_applied_again_and_trains_anew_when_changed(space, tmp_path):
    shutil.copytree(ROOT / "examples/project/src", tmp_path / "src")
    # Several ConfigMaps, each as large as they get.
    weights = random.Random(0).randbytes(500_000)
    write_files(tmp_path / "src", {"start.sh": START, "weights/start.bin": weights})
    (tmp_path / "src/start.sh").chmod(0o755)
    spec = {"code": {"dir": "src"}, "command": ["./start.sh"], "args": [TEXT], "env": {"TEXT": TEXT}}
    write_run(
        tmp_path, params={"lr": 0.1, "steps": 200}, resources={"requests": {"cpu": "250m", "memory": "1Gi"}}, **spec
    )
    with_function(tmp_path, "onprem", namePrefix="my-", namespace=space.name)

    first = build(tmp_path)
    space.apply(manifests.dump(first))
    space.wait_for_jobs()

    directory = space.output / "my-demo" / first.experiment
    fit = {"slope": 3, "intercept": 2, "ranks": 2, "lr": 0.1, "steps": 200}
    assert sorted(pod["spec"]["nodeName"] for pod in space.pods().values()) == ["node1", "node2"]
    assert json.loads((directory / "fit.json").read_text()) == pytest.approx(fit, abs=1e-3)
    assert ((directory / "text").read_text(), (directory / "start.bin").read_bytes()) == (f"{TEXT}|{TEXT}", weights)

    results, before = contents_of(directory), identities(space)
    space.apply(manifests.dump(build(tmp_path)))
    assert identities(space) == before

    write_files(tmp_path / "src", {"data/points.csv": "x,y\n-1,6\n-0.5,5.5\n0.5,4.5\n1,4\n"})
    second = build(tmp_path)
    space.apply(manifests.dump(second))

    assert len(space.wait_for_jobs()) == 2
    refit = json.loads((directory.with_name(second.experiment) / "fit.json").read_text())
    assert refit == pytest.approx(fit | {"slope": -1, "intercept": 5}, abs=1e-3)
    assert contents_of(directory) == results
