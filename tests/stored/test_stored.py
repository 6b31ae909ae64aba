"""What releases have left on users' volumes. Never edit or remake it: add a directory for each new format."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.function.runs import Rendered, write_files
from tests.launcher.steering import shipping
from tests.pods import TRAIN, Pods
from tests.support import ROOT, read_metrics, read_summary, wait_until, write_fashion_mnist
from torchgang import package
from torchgang.kube.manifests import EXPERIMENT
from torchgang.kube.objects import labels_of
from torchgang.programs import kustomize
from torchgang.render import render_path


# With the next loss that the release itself reported when it went on.
@pytest.mark.parametrize(("name", "next_loss"), [("format-1", 1.4699)])
def test_a_run_that_was_evicted_under_an_earlier_release_goes_on(tmp_path, name, next_loss):
    stored = Path(__file__).with_name(name)
    params = json.loads((stored / "params.json").read_text())
    history = read_metrics(stored)
    saved = max(json.loads(file.read_text())["step"] for file in stored.rglob("manifest.json"))
    write_fashion_mnist(tmp_path)
    with Pods(tmp_path, 1, TRAIN, params=params, TORCHGANG_REVISION="run-upgraded") as pods:
        shutil.copytree(stored / "experiment", pods.output)
        assert pods.start().wait() == [0]

    assert f"resumed from step {saved}\n" in pods[0].log
    assert "generation 2:" in pods[0].log
    metrics = read_metrics(pods.output)
    assert metrics[: len(history)] == history
    assert metrics[len(history)]["loss"] == pytest.approx(next_loss, rel=2e-3)
    assert read_summary(pods.output)["step"] == 60


@pytest.mark.parametrize("name", ["resume", "beside-code"])
def test_a_script_goes_on_from_its_own_checkpoint_of_an_earlier_release(tmp_path, name):
    stored, env = Path(__file__).with_name("format-2") / name, shipping(tmp_path)
    command = [sys.executable, str(Path(__file__).with_name("own_checkpoints.py"))]
    if name == "resume":
        command.append("--out={{output_dir}}")
        env["TORCHGANG_RESUME"] = json.dumps({"checkpoint": "checkpoint-*", "args": ["--resume", "{{checkpoint}}"]})
    with Pods(tmp_path, 1, command, TORCHGANG_REVISION="run-upgraded", **env) as pods:
        shutil.copytree(stored / "experiment", pods.output)
        # Git keeps no times.
        for order, file in enumerate(sorted(pods.output.glob("checkpoint-*/*"))):
            os.utime(file, (order, order))
        assert pods.start().wait() == [0]

    assert re.findall(r"(?m)^step (\d+)", pods[0].log) == list(map(str, range(7, 13)))
    assert (pods.output / "weight.txt").read_text() == (stored / "result.json").read_text().strip()


def test_the_examples_experiments_keep_their_names():
    names = json.loads((Path(__file__).with_name("format-2") / "examples.json").read_text())
    rendered = {file: render_path(ROOT / "examples" / file) for file in names}
    assert {file: labels_of(objects[-1])[EXPERIMENT] for file, objects in rendered.items()} == names


# Without the function, the launcher names the experiment. Results on users' volumes are found by these names.
@pytest.mark.parametrize(
    ("platform", "name"),
    [
        ("gke", "42e13fa81d"),
        ("eks", "42e13fa81d"),
        ("aks", "42e13fa81d"),
        ("onprem", "42e13fa81d"),
        ("local", "8fc56451d3"),
    ],
)
def test_the_plain_overlays_experiments_keep_their_names(tmp_path, platform, name):
    built = Rendered(kustomize.build(package.overlay(platform)))
    env = {"TORCHGANG_EXPERIMENT": "", "TORCHGANG_IMAGE": built.env["TORCHGANG_IMAGE"]}
    for role in ("code", "params"):
        write_files(tmp_path / "mounts" / role, built.role(role)[0]["data"])
        env[f"TORCHGANG_{role.upper()}_DIR"] = tmp_path / "mounts" / role

    # Pod 1 never comes, so nothing is trained.
    with Pods(tmp_path, 2, built.container["args"], **env) as pods:
        pods.start(0)
        (description,) = wait_until(lambda: list(pods.output.parent.glob("*/experiment.json")), "the directory")

    assert description.parent.name == name
