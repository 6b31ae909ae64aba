"""What must not be lost: the user's files, a second training, the steps before a stop, and an error."""

import errno
import gc
import itertools
import os
import re
import signal
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

from tests import forks
from tests.loop.stops import Samples
from tests.loop.test_checkpoints import saved_steps, train
from tests.ranks import on_ranks
from tests.support import contents_of
from torchgang_checkpoint import saver
from torchgang_checkpoint.control_group import ControlGroup
from torchgang_loop import Loop, SettingsError, iterator
from torchgang_runtime import checkpoints
from torchgang_runtime.progress import open_progress, read_progress


@pytest.fixture
def progress(tmp_path, monkeypatch):
    """As in a pod."""
    monkeypatch.setenv("TORCHGANG_STATUS_DIR", str(tmp_path))
    with os.fdopen(open_progress(tmp_path)) as file:
        yield lambda: read_progress(file.fileno())


def stop():
    signal.raise_signal(signal.SIGTERM)


def test_the_users_own_checkpoints_are_neither_read_nor_pruned(tmp_path):
    for name in ("step-8/mine.pt", "checkpoint-5/model.safetensors", "checkpoint-6", "step-000000002/manifest.json"):
        (file := tmp_path / "checkpoints" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("{}")
    before = contents_of(tmp_path)
    assert train(tmp_path, 20)[1] == list(range(20))
    assert before.items() <= contents_of(tmp_path).items()


@pytest.mark.parametrize("steps", [3, 6, 9])
def test_a_second_training_in_one_directory_is_refused(tmp_path, progress, steps):
    train(tmp_path, 6)
    with pytest.raises(SettingsError, match=r"another Loop of this script has already trained.*folder="):
        train(tmp_path, steps)
    assert train(tmp_path / "fold-1", steps)[1] == list(range(steps))


def test_a_second_loop_on_the_same_model_trains_on(tmp_path, progress):
    state = {"model": nn.Linear(1, 1)}
    assert [list(Loop(state, folder=tmp_path).steps(total)) for total in (2, 4)] == [[0, 1], [2, 3]]


def test_state_that_turns_unloadable_is_refused_before_any_checkpoint_goes(tmp_path):
    best = {"file": None}
    with pytest.raises(SettingsError, match=r"saved but never loaded.*Path"):
        train(tmp_path, 30, during=lambda step: step == 10 and best.update(file=Path("best.pt")), best=best)
    assert saved_steps(tmp_path) == [3, 6, 9]
    assert train(tmp_path, best={})[1] == [9, 10, 11]


def test_plain_values_come_back_with_their_types(tmp_path):
    values = {
        "best": np.float32(0.1),
        "count": np.int64(3),
        "rows": np.eye(2, dtype="f2"),
        "names": {"a": [1, (2, "b")]},
    }
    assert list(Loop({"values": dict(values)}, folder=tmp_path).steps(1)) == [0]
    Loop({"values": (restored := {})}, folder=tmp_path)
    assert repr(restored) == repr(values)


def test_what_cannot_be_restored_is_refused_at_once(tmp_path):
    with pytest.raises(SettingsError, match=r"'best' is of type float.*Put it in a dict"):
        Loop({"best": 0.0}, folder=tmp_path)


def test_tied_weights_are_stored_once(tmp_path):
    layer = nn.Linear(200, 200)
    list(Loop({"model": nn.Sequential(layer, layer)}, folder=tmp_path).steps(1))
    assert next(tmp_path.rglob("state.pt")).stat().st_size < 1.1 * layer.weight.nbytes


@pytest.mark.parametrize("leave", ["break", "return", "enumerate"])
def test_leaving_the_loop_saves_and_ends_the_training(tmp_path, progress, leave):
    def script():
        steps = Loop({"seen": (seen := [])}, folder=tmp_path).steps(100)
        for _ in enumerate(steps) if leave == "enumerate" else steps:
            seen.append(len(seen))
            if len(seen) == 3 and leave == "return":
                return
            if len(seen) == 3:
                break

    script()
    assert torch.load(next(tmp_path.rglob("state.pt")))["seen"] == [0, 1, 2]
    assert not progress().is_training


def test_an_exception_in_a_step_saves_nothing_of_it(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, every=None, during=lambda step: 1 / (step - 4))
    assert saved_steps(tmp_path) == []


def test_a_break_does_not_hide_a_failed_save(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def script():
        for step in Loop({}, folder=tmp_path).steps(100):
            if step == 2:
                break
        pytest.fail("the script went on")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(SettingsError, match="No space left"):
        script()


def test_a_call_for_each_epoch_is_one_training_to_the_launcher(tmp_path, progress):
    loop, descriptors = Loop({}, folder=tmp_path), psutil.Process().num_fds()
    for epoch in range(20):
        list(loop.steps(2 * epoch + 2))
    assert progress()[:4] == (0, 40, 40, 40)
    assert psutil.Process().num_fds() <= descriptors


def test_the_total_is_0_while_it_is_unknown(tmp_path, progress):
    stream = DataLoader(torch.utils.data.datapipes.iter.IterableWrapper(range(3)))
    for name, loader, totals in (("sized", DataLoader(range(3)), {6}), ("stream", stream, {0})):
        assert {progress().total for _ in Loop({}, folder=tmp_path / name).batches(loader, epochs=2)} == totals
        assert (progress().step, progress().total) == (6, 6)


def test_a_resume_does_not_load_the_batches_that_it_skips(tmp_path):
    loaded = []
    loader = DataLoader(range(20), 2, shuffle=True, collate_fn=loaded.extend)
    with pytest.raises(SystemExit):
        [stop() for _ in Loop({}, folder=tmp_path).batches(loader) if len(loaded) == 8]
    assert len(list(Loop({}, folder=tmp_path).batches(loader))) == 6
    assert sorted(loaded) == list(range(20))


def test_a_stop_that_comes_during_a_save_takes_no_second_one(tmp_path, monkeypatch):
    saves, write = [], checkpoints.write_files
    monkeypatch.setattr(checkpoints, "write_files", lambda *each: saves.append(stop()) or write(*each))
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path)
    assert (saved_steps(tmp_path), len(saves)) == ([3], 1)


def steps_after_the_signal(directory):
    counts = []
    for signalled in range(130, 134):
        loop = Loop({}, folder=directory / str(signalled))
        with pytest.raises(SystemExit, match="143"):
            [stop() for step in loop.steps(1000) if step == signalled and dist.get_rank() == 1]
        counts.append(loop.step - signalled)
        assert saved_steps(loop.folder) == [loop.step]
    return counts


def test_a_stop_is_honoured_within_three_steps_however_fast_they_were(tmp_path):
    first, *others = on_ranks(3, steps_after_the_signal, tmp_path)
    assert others == [first, first]
    assert set(first) <= {1, 2, 3}


@pytest.mark.parametrize(("setting", "cost", "interval"), [("", 0.01, 30), ("", 4, 240), ("5", 4, 5), ("900", 0, 900)])
def test_the_interval_follows_the_cost_of_the_last_save_unless_it_is_set(
    tmp_path, monkeypatch, setting, cost, interval
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(saver, "time", clock)
    monkeypatch.setenv("TORCHGANG_CHECKPOINT_SECONDS", setting)
    saver.Saver(tmp_path, ControlGroup(), print).to_volume(
        saver.Unsaved(checkpoints.fresh_name(1), 1, {}, {}, {}, -cost)
    )
    (resumed := saver.Saver(tmp_path, ControlGroup(), print)).load_newest(bool)
    while not resumed.is_due():
        clock.now += 1
    assert clock.now == interval


def plain_loader(folder):
    batches = iter(DataLoader(range(9)))
    for _ in Loop({}, folder=folder).steps(3):
        next(batches)


def loader_started_in_a_step(folder):
    for step in Loop({}, folder=folder).steps(3):
        if step == 0:
            batches = iter(DataLoader(range(9), batch_sampler=[[1], [2], [3]]))
        next(batches)


def own_generator(folder):
    (samples := Samples(3)).chance = np.random.default_rng(0)
    list(Loop({}, folder=folder).batches(DataLoader(samples)))


def counted(folder):
    for _ in enumerate(Loop({}, folder=folder).steps(3)):
        pass


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        (plain_loader, "a DataLoader is read beside loop.steps"),
        (loader_started_in_a_step, "a DataLoader is read beside loop.steps"),
        (own_generator, "Samples.chance is a random generator of its own"),
        (counted, "enumerate counts from 0 again"),
    ],
)
def test_a_loop_that_may_not_be_exact_is_told_so(tmp_path, capsys, script, warning):
    script(tmp_path)
    assert warning in capsys.readouterr().out


def test_a_resume_that_ends_before_it_has_reached_its_checkpoint_fails(tmp_path, progress):
    loop = Loop({}, folder=tmp_path)
    list(loop.steps(2))
    with pytest.raises(SystemExit):
        [stop() for _ in loop.steps(5)]
    script = f"import torchgang_loop; list(torchgang_loop.Loop({{}}, folder={str(tmp_path)!r}, exact=False).steps(2))"
    done = forks.run("torch", exec, script)
    assert done.returncode == 78
    assert "its training is unfinished" in done.stderr


def left_out(kind, folder):
    optimizer = torch.optim.Adam((model := nn.Linear(1, 1)).parameters())
    schedule, scaler = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.amp.GradScaler("cpu")
    average = torch.optim.swa_utils.AveragedModel(model)
    state = {"model": model, "Adam": optimizer, "AveragedModel": average}
    state["more"] = {"StepLR": [schedule], "GradScaler": scaler}
    state.pop(kind, None), state["more"].pop(kind, None)
    loop = Loop(state, folder=folder)
    for _ in enumerate(loop.steps(1), start=loop.step):
        scaler.scale(model(torch.ones(1))).backward()


@pytest.mark.parametrize("kind", ["Adam", "StepLR", "GradScaler", "AveragedModel", ""])
def test_what_is_left_out_of_the_state_is_named_at_the_first_step_before_it_has_been_used(tmp_path, capsys, kind):
    gc.collect()
    left_out(kind, tmp_path)
    assert re.findall(r"warning: (?:a (\w+) is not in)?", capsys.readouterr().out) == [kind] * bool(kind)


def test_a_model_that_is_left_out_and_a_scheduler_that_is_made_later_are_named_once(tmp_path, capsys):
    left_out("model", tmp_path / "model")
    assert "warning: Adam trains parameters that are not in the Loop's state" in capsys.readouterr().out
    optimizer = torch.optim.SGD((model := nn.Linear(1, 1)).parameters())
    loop = Loop({"model": model, "optimizer": optimizer}, folder=tmp_path)
    _ = [torch.optim.lr_scheduler.StepLR(optimizer, 1) for step in loop.steps(70) if step == 3]
    assert capsys.readouterr().out.count("warning: a StepLR is not in") == 1


def uneven(folder):
    with pytest.raises(SettingsError, match=r"one rank has 6 batches in an epoch, and another 4"):
        list(Loop({}, folder=folder / "long").batches(DataLoader(range(4 + 2 * dist.get_rank()))))
    with pytest.raises(SettingsError, match="some ranks have left the loop"):
        [0 for _ in itertools.islice(Loop({}, folder=folder / "left").steps(9), 3 if dist.get_rank() else 9)]
    loop = Loop({}, folder=folder)
    timeout = loop._control.group._get_backend(torch.device("cpu")).options._timeout
    return len(list(loop.batches(DataLoader(range(4 + dist.get_rank()))))), timeout


def with_a_patient_group(folder):
    dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout = timedelta(hours=3)
    return uneven(folder)


def test_ranks_may_differ_by_one_batch_and_wait_for_each_other_as_long_as_the_script_does(tmp_path):
    assert on_ranks(2, with_a_patient_group, tmp_path) == [(4, timedelta(hours=3))] * 2


def test_a_break_before_the_training_is_no_step(tmp_path):
    loop = Loop({"model": (model := nn.Linear(1, 1))}, folder=tmp_path)
    for step in loop.steps(9):
        if step == 3:
            break
        model(torch.ones(1)).backward()
    assert loop.step == 3


def test_a_python_that_cannot_tell_a_break_from_an_error_is_refused(monkeypatch):
    monkeypatch.setattr(iterator, "_instruction", lambda _: 1)
    with pytest.raises(SettingsError, match="cannot tell a break from an error"):
        iterator._orderly_instructions.__wrapped__()
