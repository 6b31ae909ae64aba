"""The trainer as one process."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import train as trainer
from data import load_data
from models import build_model
from params import parse_params
from tests import forks
from tests.support import ROOT, TINY, read_metrics, read_scalars, read_summary
from torchgang_loop import SettingsError, folder_use

CPU = torch.device("cpu")


def train(data_dir, folder, /, **changes):
    params = parse_params(TINY | changes)
    trainer.train(params, load_data(params, data_dir, CPU), CPU, folder)
    return read_summary(folder)


def script(tmp_path, *arguments, **env):
    command = [sys.executable, ROOT / "trainer/train.py", *arguments]
    return subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)


def test_a_plain_script_without_tensorboard_leaves_all_its_results(tmp_path, tiny_data):
    for hidden in ("tensorboard", "torchvision"):
        (tmp_path / f"{hidden}.py").write_text("raise ImportError('hidden')")
    arguments = [f"{name}={value}" for name, value in TINY.items()]

    done = script(tmp_path, *arguments, TORCHGANG_DATA_DIR=str(tiny_data), PYTHONPATH=str(tmp_path))

    assert (done.returncode, done.stderr) == (0, "")
    (folder,) = (tmp_path / "output").iterdir()
    summary, metrics = read_summary(folder), read_metrics(folder)
    assert summary["step"] == 60
    assert summary["samples_per_second"] == pytest.approx(60 * 32 / summary["train_seconds"])
    assert [line["step"] for line in metrics] == list(range(5, 61, 5))
    assert [int(each.name.split("-")[1]) for each in sorted((folder / "checkpoints").iterdir())] == [20, 40, 60]

    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    for tag in ("loss", "accuracy", "learning_rate", "samples_per_second"):
        expected = [(line["step"], pytest.approx(line[tag])) for line in metrics if tag in line]
        assert [(event.step, event.value) for event in board.Scalars(tag)] == expected

    model = build_model("cnn", channels=1, image_size=28, classes=10, width=4).eval()
    model.load_state_dict(torch.load(folder / "model.pt", weights_only=True))
    last = torch.load(*folder.glob("checkpoints/*/state.pt"), weights_only=True)["model"]
    assert all(torch.equal(last[name], weights) for name, weights in model.state_dict().items())
    test = load_data(parse_params(TINY), tiny_data, CPU).test
    right = model(test.images.permute(0, 3, 1, 2) / 255).argmax(1) == test.labels
    assert summary["accuracy"] == right.sum().item() / 101 > 0.8


def test_it_never_falls_back_to_the_cpu(tmp_path):
    done = forks.run("torch", forks.script, ROOT / "trainer/train.py", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 78
    (line,) = done.stderr.splitlines()
    assert "cannot use GPU 0" in line
    assert "device=cpu" in line
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moment", [("learn", 13), ("accuracy", 2), ("accuracy", 3)], ids=["step", "evaluation", "end"])
def test_a_signal_at_any_moment_changes_no_bit_and_repeats_no_step(tmp_path, tiny_data, monkeypatch, moment):
    calm = train(tiny_data, tmp_path / "calm")
    method, nth = moment
    calls = {"learn": 0, "accuracy": 0}

    def count(name):
        original = getattr(trainer.Learner, name)

        def counted(*arguments):
            calls[name] += 1
            if (name, calls[name]) == (method, nth):
                signal.raise_signal(signal.SIGTERM)
            return original(*arguments)

        monkeypatch.setattr(trainer.Learner, name, counted)

    count("learn")
    count("accuracy")
    # After the last step the signal has its usual effect, which here stands for the process ending.
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        with pytest.raises(SystemExit, match="143"):
            train(tiny_data, tmp_path / "rough")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert not (tmp_path / "rough/summary.json").exists()

    folder_use._finished.clear()  # as in a new process
    assert train(tiny_data, tmp_path / "rough")["weights_sha256"] == calm["weights_sha256"]
    assert calls["learn"] == 60
    for tag in ("loss", "accuracy"):
        assert read_scalars(tmp_path / "rough")[tag] == read_scalars(tmp_path / "calm")[tag]
    assert [line["step"] for line in read_metrics(tmp_path / "rough")] == list(range(5, 61, 5))


def test_a_run_on_fixed_filters_resumes_exactly_in_the_bf16_that_it_started_with(tmp_path, tiny_data, monkeypatch):
    settings = {"model": "dct", "precision": "auto", "epochs": 2}
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: True)
    calm = train(tiny_data, tmp_path / "calm", **settings)
    halfway = min((tmp_path / "calm/checkpoints").iterdir())
    shutil.copytree(halfway, tmp_path / "moved/checkpoints" / halfway.name)

    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: False)
    moved = train(tiny_data, tmp_path / "moved", **settings)

    assert (moved["precision"], moved["weights_sha256"]) == ("bf16", calm["weights_sha256"])


@pytest.mark.parametrize("model", ["resnet", "dct"])
def test_an_image_folder_is_learnt(tmp_path, model):
    for name in ("red", "blue"):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(20):
            Image.new("RGB", (20 + number, 20), name).save(tmp_path / f"images/{name}/{number}.jpg")
    settings = {"dataset": "folder", "folder": "images", "image_size": 16, "model": model, "batch_size": 8}
    summary = train(tmp_path, tmp_path / "output", epochs=50, max_steps=40, micro_batches=2, **settings)
    assert (summary["step"], summary["accuracy"], summary["classes"]) == (40, 1, ["blue", "red"])


def test_a_run_that_diverges_ends_with_the_fix(tmp_path, tiny_data):
    with pytest.raises(SettingsError, match=r"diverged.*Lower the hyperparameter lr"):
        train(tiny_data, tmp_path, lr=1e30, optimizer="sgd")
    assert all(json.dumps(line, allow_nan=False) for line in read_metrics(tmp_path))
    assert not (tmp_path / "summary.json").exists()


def test_init_from_gives_the_first_weights_and_the_steps_begin_at_zero(tmp_path, tiny_data, monkeypatch):
    train(tiny_data, tmp_path / "first", max_steps=5)
    monkeypatch.setenv("TORCHGANG_INIT_FROM", str(tmp_path / "first"))
    train(tiny_data, tmp_path / "second", max_steps=1, lr=1e-9, optimizer="sgd")
    first, second = (torch.load(tmp_path / name / "model.pt") for name in ("first", "second"))
    assert all(torch.allclose(first[name], second[name], atol=1e-6) for name in first if name.endswith("weight"))
    assert read_summary(tmp_path / "second")["step"] == 1
    with pytest.raises(SettingsError, match="is from another model"):
        train(tiny_data, tmp_path / "wider", width=8)
