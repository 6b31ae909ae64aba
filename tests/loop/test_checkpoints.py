"""torchgang_loop in one process."""

import errno
import gzip
import json
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tests import forks
from tests.support import SCRIPTS, contents_of
from torchgang_loop import Loop, SettingsError, load
from torchgang_runtime import checkpoints, volume


def train(folder, steps=12, *, width=4, every=3, during=lambda step: None, **more):
    """Draws from all three global generators. Returns the weights and the steps that were trained."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, width), nn.Dropout(), nn.Linear(width, 1))
    optimizer = torch.optim.Adam(model.parameters())
    trained = []
    for step in Loop({"model": model, "optimizer": optimizer, **more}, folder=folder).steps(steps, save_every=every):
        optimizer.zero_grad()
        model(torch.rand(8, 2) * random.random() + np.random.rand()).square().mean().backward()
        optimizer.step()
        trained.append(step)
        during(step)
    return nn.utils.parameters_to_vector(model.parameters()).tolist(), trained


def saved_steps(folder):
    return sorted(json.loads(file.read_text())["step"] for file in folder.glob("checkpoints/*/manifest.json"))


def newest(folder):
    return max((folder / "checkpoints").iterdir())


def test_old_checkpoints_are_pruned_and_other_files_are_not(tmp_path):
    (tmp_path / "checkpoints/best").mkdir(parents=True)
    (tmp_path / "checkpoints/step-000000001-g0-abcdef").mkdir()
    train(tmp_path, 20)
    assert saved_steps(tmp_path) == [15, 18, 20]
    assert len(list((tmp_path / "checkpoints").iterdir())) == 4
    assert (tmp_path / "checkpoints/best").exists()


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: flip_a_byte(folder / "state.pt"),
        lambda folder: (folder / "state.pt").write_bytes(b""),
        lambda folder: (folder / "state.pt").unlink(),
        lambda folder: (folder / "manifest.json").write_text('{"format": 1, "st'),
        lambda folder: (folder / "manifest.json").write_text("[]"),
    ],
)
def test_a_damaged_newest_checkpoint_is_skipped_with_a_warning(tmp_path, capsys, spoil):
    expected, _ = train(tmp_path / "calm")
    train(tmp_path, 9)
    damaged = newest(tmp_path)
    spoil(damaged)
    assert train(tmp_path) == (expected, list(range(6, 12)))
    assert f"warning: skipping the damaged checkpoint {damaged}" in capsys.readouterr().out


def test_damaged_checkpoints_do_not_push_out_the_last_good_one(tmp_path):
    train(tmp_path, 9)
    oldest, *newer = sorted((tmp_path / "checkpoints").iterdir())
    for folder in newer:
        flip_a_byte(max(folder.iterdir(), key=lambda file: file.stat().st_size * (file.name != "manifest.json")))
    assert train(tmp_path, 10, every=None)[1][0] == 3
    assert (oldest / "manifest.json").exists()


@pytest.mark.parametrize(("change", "message"), [("format", "has format 4.*Upgrade"), ("model", "from another model")])
def test_a_checkpoint_that_is_not_ours_to_read_is_refused_and_left(tmp_path, change, message):
    train(tmp_path, 6)
    if change == "format":
        (newest(tmp_path) / "manifest.json").write_text('{"format": 4}')
    before = contents_of(tmp_path)
    with pytest.raises(SettingsError, match=message):
        train(tmp_path, width=5 if change == "model" else 4)
    assert contents_of(tmp_path) == before


def test_the_timer_saves_what_was_there_at_its_step(tmp_path, monkeypatch):
    expected, _ = train(tmp_path / "calm", 1)
    monkeypatch.setenv("TORCHGANG_CHECKPOINT_SECONDS", "0")
    train(tmp_path, 2, every=None)
    assert saved_steps(tmp_path) == [1, 2]
    first = load(min(tmp_path.glob("checkpoints/*")))["model"]
    assert nn.utils.parameters_to_vector(first.values()).tolist() == expected


def test_a_volume_without_rename_is_enough(tmp_path, monkeypatch):
    expected, _ = train(tmp_path / "calm", 200)

    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, "no rename here")

    for name in ("rename", "replace"):
        monkeypatch.setattr(f"os.{name}", refuse)
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, 200, every=None, during=lambda step: step == 4 and signal.raise_signal(signal.SIGTERM))
    (stopped_at,) = saved_steps(tmp_path)
    assert train(tmp_path, 200, every=None) == (expected, list(range(stopped_at, 200)))
    for content in (b"old", b"new"):
        volume.replace_file(tmp_path / "summary.json", content)
    assert (tmp_path / "summary.json").read_bytes() == b"new"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["calm", "checkpoints", "summary.json"]


def test_a_save_slower_than_the_grace_period_is_warned_of(tmp_path, monkeypatch, capsys):
    train(tmp_path / "fast", 3)
    assert "warning" not in capsys.readouterr().out
    monkeypatch.setenv("TORCHGANG_SAVE_SECONDS", "0")
    train(tmp_path / "slow", 3)
    assert "a pod that is told to stop has 0 s" in capsys.readouterr().out


def test_state_that_would_not_load_is_refused_at_the_first_save(tmp_path):
    class Best:
        def state_dict(self):
            return {"path": Path("best.pt")}

        def load_state_dict(self, state): ...

    with pytest.raises(SettingsError, match=r"saved but never loaded.*Path"):
        train(tmp_path, best=Best())
    assert saved_steps(tmp_path) == []


@pytest.mark.parametrize("moment", ["between saves", "during a save"])
def test_a_superseded_generation_commits_nothing(tmp_path, monkeypatch, moment):
    monkeypatch.setenv("TORCHGANG_OUTPUT_DIR", str(tmp_path))
    monkeypatch.setenv("TORCHGANG_GENERATION", "1")
    (tmp_path / ".generations").mkdir()
    (tmp_path / ".generations/1.json").touch()
    train(tmp_path, 3)
    supersede, write = (tmp_path / ".generations/2.json").touch, checkpoints.write_files
    if moment == "during a save":
        monkeypatch.setattr(checkpoints, "write_files", lambda *arguments: supersede() or write(*arguments))
    before = contents_of(tmp_path / "checkpoints")
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, during=lambda step: moment == "between saves" and supersede())
    assert contents_of(tmp_path / "checkpoints") == before


def test_kills_in_the_middle_of_saves_leave_whole_checkpoints_only(tmp_path):
    done = forks.run("torch", forks.script, SCRIPTS / "killed_saver.py", tmp_path)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["signals"] == 8 * [signal.SIGXFSZ]
    assert report["torn_files"] == 8
    assert "warning" not in done.stdout
    calm, rough = (torch.load(tmp_path / name / "weights.pt") for name in ("calm", "rough"))
    assert torch.equal(calm, rough)


def test_a_profiler_trace_covers_the_steps_asked_for_and_changes_no_bit(tmp_path, monkeypatch):
    expected = train(tmp_path / "calm", 20)
    monkeypatch.setenv("TORCHGANG_PROFILE_STEPS", "3")
    assert train(tmp_path, 20) == expected
    trace = json.loads(gzip.decompress((tmp_path / "profile/step-10-rank-0.json.gz").read_bytes()))
    assert sum(event["name"] == "Optimizer.step#Adam.step" for event in trace["traceEvents"]) == 3
