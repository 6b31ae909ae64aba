"""The trainer on several numbers of ranks, and on one that changes in mid-run."""

import contextlib
import signal

import pytest
import torch

import train as trainer
from data import load_data
from params import parse_params
from tests.ranks import on_ranks
from tests.support import TINY, read_metrics, read_summary
from torchgang_checkpoint import vote

CPU = torch.device("cpu")
# 25 steps cross an epoch's end. Neither the shards nor three ranks divide the batch.
SHORT = TINY | {"max_steps": 25}
SHARDED = {"six": {"shards": 6}, "three": {"shards": 3, "model": "dct", "width": 16, "precision": "bf16"}}


def train(data_dir, directory, changes, stop_after=None):
    """Return the images of each step, as a set."""
    params, learn, seen = parse_params(SHORT | changes), trainer.Learner.learn, {}

    def watched(learner, batch, lr, step):
        seen[step] = sorted(image.numpy().tobytes() for image in batch[0])
        if not params.shards:
            learner.network.eval()  # BatchNorm's statistics are those of a rank's share
        if step == stop_after:
            signal.raise_signal(signal.SIGTERM)
        return learn(learner, batch, lr, step)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(vote, "SLOW_STEP_SECONDS", 0)
        patch.setattr(trainer.Learner, "learn", watched)
        trainer.train(params, load_data(params, data_dir, CPU), CPU, directory)
    return seen


def generation(data_dir, root, stop_after):
    """A whole run at this size, and the next steps of the run whose size changes."""
    threads, seen = torch.get_num_threads(), {}
    for name, changes in {"off": {"optimizer": "sgd", "lr": 0.01}, **SHARDED}.items():
        for kind, stop in ((str(trainer.RANKS), None), ("resized", stop_after)):
            torch.set_num_threads(threads)
            seen[name, kind] = train(data_dir, root / name / kind, changes, stop)
    return seen


@pytest.fixture(scope="module")
def runs(tiny_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    # Each as its number of ranks, its threads, and the resized run's last step in it.
    generations = [(3, 1, 6), (1, 2, 12), (4, 1, 19), (2, 1, None)]
    seen = {ranks: on_ranks(ranks, generation, tiny_data, root, stop, threads=n) for ranks, n, stop in generations}
    return root, seen


@pytest.mark.parametrize("name", SHARDED)
def test_with_shards_every_size_and_a_changing_one_give_the_same_bits(runs, name):
    root, seen = runs
    assert [len(ranks[0][name, "resized"]) for ranks in seen.values()] == [7, 6, 7, 5]
    directories = [root / name / kind for kind in ("1", "2", "3", "4", "resized")]
    summaries = [read_summary(each) for each in directories]
    assert [each["ranks"] for each in summaries] == [1, 2, 3, 4, 2]
    assert len({(each["weights_sha256"], each["accuracy"]) for each in summaries}) == 1
    assert summaries[0]["accuracy"] > 0.6
    losses = [[line["loss"] for line in read_metrics(each)] for each in directories]
    assert losses == [pytest.approx(losses[0])] * 5


@pytest.mark.parametrize("name", ["off", *SHARDED])
def test_a_resize_keeps_the_global_batches_and_their_order(runs, name):
    _, seen = runs
    batches = {}
    for rank in (rank for ranks in seen.values() for rank in ranks):
        for step, images in rank[name, "resized"].items():
            batches[step] = sorted(batches.get(step, []) + images)
    assert [len(each) for each in batches.values()] == [32] * 25
    assert batches == seen[1][0]["off", "1"]


def test_without_shards_a_resize_changes_only_the_rounding(runs):
    root, _ = runs
    alone, resized = (torch.load(root / "off" / kind / "model.pt") for kind in ("1", "resized"))
    torch.testing.assert_close(resized, alone)
    assert any(not torch.equal(alone[name], resized[name]) for name in alone)
