"""What releases have left on users' volumes. Never edit or remake it: add a directory for each new format."""

import json
import shutil
from pathlib import Path

import pytest

from tests.function.runs import Rendered, write_files
from tests.pods import TRAIN, Pods
from tests.support import read_metrics, read_summary, wait_until, write_fashion_mnist
from torchgang import package
from torchgang.programs import kustomize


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
