import json
import shutil

import pytest

from launcher import experiment
from launcher.experiment import name_experiment, read_params
from tests.support import ROOT
from torchgang_workers import gpus


def test_params_are_json_where_they_can_be(tmp_path):
    values = {"lr": "1e-3", "name": "010", "flip": "true", "odd": "NaN", "layers": "[1, 2]", "depth": "3"}
    for name, text in {**values, "params.json": '{"a b": 1, "depth": 2}'}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "..data").mkdir()
    expected = {"lr": 0.001, "name": "010", "flip": True, "odd": "NaN", "layers": [1, 2], "depth": 3, "a b": 1}
    assert read_params({"TORCHGANG_PARAMS_DIR": str(tmp_path)}) == expected


def test_an_edit_is_a_new_experiment_and_an_upgrade_is_not(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    for file in [ROOT / "trainer/train.py", *ROOT.glob("trainer/classifier/*.py")]:
        shutil.copy(file, code)
    shipped = json.loads(experiment.SHIPPED.read_text())

    def name(image=shipped["image"], params=None, **env):
        env |= {"TORCHGANG_IMAGE": image, "TORCHGANG_CODE_DIR": str(code)}
        return name_experiment(env, params or {"lr": 0.1}, ["torchrun", "train.py"])

    first = name()
    assert name(PET_NNODES="8") == first
    assert name(TORCHGANG_EXPERIMENT="pinned") == "pinned"
    others = [name(image="mine:1"), name(params={"lr": 0.2})]
    (code / "train.py").write_text("# the next release's")
    assert len({first, *others, name()}) == 4

    files = {file.name: file.read_bytes() for file in code.iterdir()}
    (tmp_path / "next.json").write_text(json.dumps({"image": "next:2", "code": experiment.digest_code(files)}))
    monkeypatch.setattr(experiment, "SHIPPED", tmp_path / "next.json")
    assert name(image="next:2") == first


@pytest.mark.parametrize(
    ("devices", "count"),
    [
        (["nvidia2", "nvidia7", "nvidiactl", "nvidia-uvm", "dri/renderD128"], 2),
        (["kfd", "dri/card0", "dri/renderD128"], 1),
        (["dri/renderD128"], 0),
    ],
)
def test_gpus_are_counted_by_the_devices_that_the_pod_was_given(tmp_path, devices, count):
    (tmp_path / "dri").mkdir()
    for device in devices:
        (tmp_path / device).touch()
    assert gpus.count({}, tmp_path) == count


@pytest.mark.parametrize(
    ("answer", "description"),
    [
        (
            "echo '535.1, NVIDIA L4, GPU-a'; echo '535.1, NVIDIA L4, GPU-b'",
            "driver 535.1, GPUs: NVIDIA L4 (GPU-a), NVIDIA L4 (GPU-b)",
        ),
        ("echo 'Failed to initialize NVML'; exit 9", "nvidia-smi failed: Failed to initialize NVML"),
    ],
)
def test_the_driver_and_cards_are_described(tmp_path, monkeypatch, answer, description):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.describe() == description
