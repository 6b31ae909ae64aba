"""`loop.report`, and the first weights of `initFrom`."""

import json
import math
import os
import signal
from functools import partial

import pytest
import torch
import torch.distributed as dist
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from tests.loop.stops import digest, learn, network, start_until_done, wrap
from tests.ranks import on_ranks
from tests.support import contents_of
from torchgang.cluster.actions.experiments import experiments_in
from torchgang_checkpoint import vote
from torchgang_loop import Loop, SettingsError, folder_use
from torchgang_runtime.latest_metrics import Metric, read_metrics


def history(folder):
    records = map(json.loads, (folder / "reports.jsonl").read_text().splitlines())
    return [{name: value for name, value in record.items() if name != "time"} for record in records]


def plots(folder):
    board = EventAccumulator(str(folder / "tensorboard/reports")).Reload()
    return {tag: [(event.step, event.value) for event in board.Scalars(tag)] for tag in board.Tags()["scalars"]}


def reporting(folder, outer, *, stop=None, crash=None):
    folder_use._finished.clear()
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder)
    loop.report(before=model[0].weight.sum())
    for epoch in loop.epochs(3) if outer == "epochs" else range(3):
        for step in loop.steps(4 * epoch + 4):
            loop.report(loss=learn(model, optimizer))
            if step == stop:
                signal.raise_signal(signal.SIGTERM)
            if step == crash:
                raise RuntimeError
        loop.report({"test/size": model[0].weight.norm()})


@pytest.mark.parametrize("outer", ["epochs", "range"])
def test_reports_are_those_of_an_undisturbed_run_after_stops_crashes_and_a_cut_off_line(tmp_path, monkeypatch, outer):
    monkeypatch.setattr(vote, "SLOW_STEP_SECONDS", 0)
    reporting(calm := tmp_path / "calm", outer)
    rough = tmp_path / "rough"
    (rough / "tensorboard").mkdir(parents=True)
    for own in ("metrics.jsonl", "tensorboard/events.out.tfevents.1"):
        (rough / own).write_text("the script's own")
    own = contents_of(rough)
    for fault in ({"crash": 2}, {"stop": 3}, {"crash": 4}, {"crash": 7}, {"stop": 9}):
        with pytest.raises((RuntimeError, SystemExit)):
            reporting(rough, outer, **fault)
        with (rough / "reports.jsonl").open("a") as file:
            file.write('{"step": 1, "lo')
    for _ in ("to the end", "when it has finished"):
        reporting(rough, outer)
        assert history(rough) == history(calm)
        assert plots(rough) == plots(calm)
    assert [step for step, _ in plots(calm)["loss"]] == list(range(12))
    assert [step for step, _ in plots(calm)["test/size"]] == [4, 8, 12]
    assert own.items() <= contents_of(rough).items()


def test_the_last_value_of_each_metric_reaches_the_launcher_and_compare(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHGANG_STATUS_DIR", str(tmp_path))
    loop = Loop({}, folder=tmp_path / "run/one")
    loop.report(accuracy=torch.tensor([0.5]), huge=1e300, loss=math.nan)
    for step in loop.steps(300):
        loop.report(loss=step)
    assert read_metrics(tmp_path) == (Metric("accuracy", "0.5"), Metric("huge", "1e+300"), Metric("loss", "299.0"))
    (loop.folder / "experiment.json").touch()
    assert experiments_in(tmp_path / "run")[0].metrics == {"accuracy": 0.5, "huge": 1e300, "loss": 299}


@pytest.mark.parametrize("wrong", [{"loss": "1"}, {"loss": None}, {"loss": torch.ones(2)}, {"step": 1}])
def test_what_is_no_metric_is_refused_by_name(tmp_path, wrong):
    with pytest.raises(SettingsError, match=min(wrong)):
        Loop({}, folder=tmp_path).report(**wrong)


@pytest.mark.parametrize("name", [1, "\ud800"])
def test_a_metric_whose_name_is_no_text_is_refused(tmp_path, name):
    with pytest.raises(SettingsError, match="text as names"):
        Loop({}, folder=tmp_path).report({name: 2})


def trained(folder, tick, *, is_sharded=False, outputs=1, name="model", steps=3):
    """The body's weights, the first step and whether the optimizer is new, at the start; and the body's at the end."""
    model = network()
    model[-1] = nn.Linear(32, outputs)
    if is_sharded:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    wrapper = model if is_sharded else wrap(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loop = Loop({name: wrapper, "optimizer": optimizer}, folder=folder)
    start = digest(model[0], model[-2]), loop.step, not optimizer.state
    for step in loop.steps(steps):
        tick(step)
        optimizer.zero_grad()
        wrapper(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        loop.report(rank=dist.get_rank())
    return start, digest(model[0], model[-2])


def from_each_kind_to_each(directory):
    ends = {}
    for source in (False, True):
        os.environ.pop("TORCHGANG_INIT_FROM", None)
        first = directory / str(source)
        ends[source] = start_until_done(partial(trained, is_sharded=source), first)
        os.environ["TORCHGANG_INIT_FROM"] = str(first)
        for target in (False, True):
            script = partial(trained, is_sharded=target, outputs=2, name="net")
            ends[source, target] = start_until_done(script, directory / f"{source}-{target}")
    ends["stopped"] = start_until_done(script, directory / "stopped", (1,))
    return ends


def test_the_first_weights_come_from_whole_and_sharded_checkpoints_but_a_new_head_stays(tmp_path):
    for ends in on_ranks(2, from_each_kind_to_each, tmp_path):
        for source in (False, True):
            assert ends[source].result[0][0] != ends[source].result[1]
            for target in (False, True):
                assert ends[source, target].result[0] == (ends[source].result[1], 0, True)
        assert (ends["stopped"].trained, ends["stopped"].result[1]) == ([0, 1, 2], ends[True, True].result[1])
        if printed := ends["stopped"].printed:
            assert printed.count("these are not loaded: net.4.weight, net.4.bias\n") == 1
    assert history(tmp_path / "stopped") == [{"step": step, "rank": 0} for step in range(3)]


def test_a_source_without_a_checkpoint_or_of_another_model_is_refused_and_only_read(tmp_path, monkeypatch):
    source, output = tmp_path / "source", tmp_path / "output"
    list(Loop({"model": network()}, folder=source / "fold-1").steps(1))
    before = contents_of(source)
    monkeypatch.setenv("TORCHGANG_INIT_FROM", str(source))
    monkeypatch.setenv("TORCHGANG_OUTPUT_DIR", str(output))
    with pytest.raises(SettingsError, match=r"initFrom finds no checkpoint .*source/checkpoints"):
        Loop({"model": network()})
    other = nn.Sequential(nn.Linear(8, 32), nn.Linear(32, 64))
    with pytest.raises(SettingsError, match=r"is from another model: .* model.1.weight, model.1.bias"):
        Loop({"model": other}, folder=output / "fold-1")
    assert list(Loop({"model": network()}, folder=output / "fold-1").steps(2)) == [0, 1]
    assert contents_of(source) == before
