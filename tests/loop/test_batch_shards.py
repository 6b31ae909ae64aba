"""The same bits on any number of ranks, in a user's own loop."""

import copy
import itertools
import math
import random
import re

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.ranks import on_ranks
from tests.support import ROOT
from torchgang_loop import BatchShards, Loop, SettingsError
from torchgang_loop.tree_sum import TreeSum, rank_and_ranks, share_of

SAMPLES = 100


@pytest.fixture(autouse=True)
def _keep_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def samples():
    chance = torch.Generator().manual_seed(0)
    return torch.randn(SAMPLES, 8, generator=chance), torch.randn(SAMPLES, 1, generator=chance)


def bits(tensor):
    return None if tensor is None else tensor.detach().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


class Awkward(nn.Module):
    """Has all that makes a result depend on the ranks under DDP."""

    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 16))  # its forward reads and moves buffers
        self.middle = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(0.3))
        self.last, self.rare, self.never = nn.Linear(16, 1), nn.Linear(16, 1), nn.Linear(1, 1)
        self.register_buffer("mean", torch.zeros(16))

    def forward(self, inputs):
        hidden = self.middle(self.first(inputs * random.uniform(0.9, 1.1) + np.random.normal(0, 0.1))) - self.mean
        self.mean = self.mean.lerp(hidden.detach().mean(0).to(self.mean.dtype), 0.1)
        return self.last(hidden) + (self.rare(hidden) if inputs[0, 0] > 0.3 else 0)


def train(directory, count, dtype=torch.float32, autocast=False):
    torch.manual_seed(dist.get_rank())  # rank 0's first weights must win
    model = Awkward().to(dtype)
    inputs, targets = (each.to(dtype) for each in samples())
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, enabled=autocast)
    shards = BatchShards(model, count, size=SAMPLES, batch_size=30)
    loop = Loop({"model": model, "optimizer": optimizer}, folder=directory / f"{count}-{dtype}-{autocast}")

    def mean_loss(batch):
        with torch.autocast("cpu", torch.float16, enabled=autocast):
            return nn.functional.mse_loss(model(inputs[batch]), targets[batch])

    history = []
    for step in loop.steps(8):
        model.last.bias.requires_grad_(step < 5)
        optimizer.zero_grad()
        loss = shards.backward(step, mean_loss, scaler=scaler)
        history.append((loss.item(), model.rare.weight.grad is not None, scaler.get_scale(), torch.rand(()).item()))
        scaler.step(optimizer)
        scaler.update()
    assert model.never.weight.grad is None
    assert all(each.isfinite().all() for each in model.state_dict().values())
    return history, {name: bits(each) for name, each in model.state_dict().items()}


def extreme_gradient():
    """In one tensor: huge, tiny, subnormal, infinite in one shard, and NaN in one shard."""
    model = nn.Linear(5, 1, bias=False)
    rows = torch.tensor([1e30, 1e-30, 1e-41, 1, 1]).repeat(7, 1)
    rows[2, 3], rows[5, 4] = math.inf, math.nan
    BatchShards(model, 7, size=7, batch_size=7).backward(0, lambda batch: model(rows[batch]).mean())
    return model.weight.grad[0].tolist()


def tree_sums():
    terms = torch.randn(33, 50, generator=torch.Generator().manual_seed(0))
    own = {count: share_of(count, *rank_and_ranks()) for count in range(1, 34)}
    return [bits(TreeSum(count, [terms[0]])([terms[each]] for each in own[count])[0]) for count in own]


def scenarios(directory):
    return {
        "fp32": train(directory, 7),
        "fewer shards than ranks": train(directory, 2),
        "bf16": train(directory, 6, torch.bfloat16),
        "fp16": train(directory, 6, torch.float16),
        "fp64": train(directory, 6, torch.float64),
        "loss scaling": train(directory, 3, autocast=True),
        "extreme": extreme_gradient(),
        "sums": tree_sums(),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Of every rank of runs of 1 to 5 ranks."""
    return [each for ranks in range(1, 6) for each in on_ranks(ranks, scenarios, tmp_path_factory.mktemp("run"))]


@pytest.mark.parametrize("scenario", ["fp32", "fewer shards than ranks", "bf16", "fp16", "fp64", "loss scaling"])
def test_every_rank_of_every_size_has_the_same_losses_generators_weights_and_buffers(results, scenario):
    assert [each[scenario] for each in results] == [results[0][scenario]] * 15


def test_the_scenarios_hold_a_parameter_that_some_steps_leave_out_and_an_overflow(results):
    _, rare_was_used, _, draws = zip(*results[0]["fewer shards than ranks"][0], strict=True)
    assert set(rare_was_used) == {True, False}
    assert len(set(draws)) == 8
    scales = [scale for _, _, scale, _ in results[0]["loss scaling"][0]]
    assert {after / before for before, after in itertools.pairwise(scales)} == {0.5, 1}


def test_tiny_gradients_survive_beside_huge_ones_and_inf_and_nan_reach_every_rank(results):
    expected = pytest.approx([1e30, 1e-30, 1e-41, math.inf, math.nan], rel=1e-3, abs=0, nan_ok=True)
    assert [each["extreme"] for each in results] == [expected] * 15


def test_any_number_of_terms_is_summed_in_pairs_on_any_number_of_ranks(results):
    def in_pairs(terms):
        pairs = [sum(terms[start + 1 : start + 2], terms[start]) for start in range(0, len(terms), 2)]
        return in_pairs(pairs) if len(pairs) > 1 else pairs[0]

    terms = list(torch.randn(33, 50, generator=torch.Generator().manual_seed(0)))
    expected = [bits(in_pairs(terms[:count])) for count in range(1, 34)]
    assert expected[-1] != bits(sum(terms)), "the order must matter"
    assert [each["sums"] for each in results] == [expected] * 15


def test_the_gradient_is_the_whole_batchs_and_adds_to_an_earlier_one(tmp_path):
    inputs, targets = samples()
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
    plain = copy.deepcopy(model)
    shards = BatchShards(model, 7, size=SAMPLES, batch_size=30, seed=3)
    order = Loop({}, folder=tmp_path, seed=3).order(SAMPLES, 30)
    for step in (0, 4):
        loss = shards.backward(step, lambda batch: nn.functional.mse_loss(model(inputs[batch]), targets[batch]))
        expected = nn.functional.mse_loss(plain(inputs[order.indices(step)]), targets[order.indices(step)])
        expected.backward()
        torch.testing.assert_close(loss, expected.detach())
        torch.testing.assert_close(*([each.grad for each in one.parameters()] for one in (model, plain)))


def test_batch_norm_moves_once_a_step_by_all_shards_and_each_shard_draws_its_own_numbers():
    inputs, _ = samples()
    model = nn.Sequential(nn.BatchNorm1d(8, momentum=0.5), Awkward())
    model[1].middle.eval()
    shards, draws, means = BatchShards(model, 5, size=SAMPLES, batch_size=30), [], []

    def mean_loss(batch):
        draws.append(torch.rand(()).item())
        loss = model(inputs[batch]).mean()
        means.append(model[1].mean.clone())
        return loss

    shards.backward(0, mean_loss)
    torch.testing.assert_close(model[0].running_mean, inputs[shards.indices(0)].mean(0) / 2)
    assert model[0].num_batches_tracked == 1
    assert torch.equal(model[1].mean, means[0])
    assert model[1].middle[0].running_var.eq(1).all()
    shards.backward(1, mean_loss)
    assert len(set(draws)) == 10


def test_the_manuals_loop_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/same-bits.md").read_text())
    inputs, model = samples()[0].repeat(10, 1), nn.Linear(8, 1)
    names = {"torch": torch, "model": model, "inputs": inputs, "targets": inputs.sum(1, keepdim=True)}
    names["optimizer"] = torch.optim.SGD(model.parameters(), 0.1)
    exec(script, names)
    assert names["loss"] < 1e-6


@pytest.mark.parametrize("count", [0, -1, 31, 2.5, "4", True, None])
def test_a_wrong_number_of_shards_is_refused(count):
    with pytest.raises(SettingsError, match="must be a whole number from 1 to the batch_size, 30"):
        BatchShards(nn.Linear(8, 1), count, size=SAMPLES, batch_size=30)


class Growing(nn.Linear):
    def forward(self, inputs):
        self.seen = torch.cat([self.seen, inputs])
        return super().forward(inputs)


def refusals():
    from torch.distributed.fsdp import fully_shard

    inputs, _ = samples()

    def refusal(model, forward=None, given=inputs, batches=None):
        with pytest.raises(SettingsError) as raised:
            shards = BatchShards(model, 2, size=SAMPLES, batch_size=30)
            shards.backward(0, lambda batch: (forward or model)(given[batch]).mean(), batches)
        return str(raised.value)

    plain, growing, wrapped = nn.Linear(8, 1), Growing(8, 1), nn.parallel.DistributedDataParallel(nn.Linear(8, 1))
    growing.register_buffer("seen", torch.empty(0, 8))
    mesh = dist.init_device_mesh("cpu", (1,))
    return [
        ("Do not wrap the model", refusal(wrapped)),
        ("Do not wrap the model", refusal(wrapped.module, wrapped)),
        ("cannot be used with FSDP", refusal(fully_shard(nn.Linear(8, 1), mesh=mesh))),
        ("use BatchNorm", refusal(nn.SyncBatchNorm(8))),
        ("Run it once", refusal(nn.LazyLinear(1))),
        ("view_as_real", refusal(nn.Linear(8, 1, dtype=torch.complex64))),
        ("on one device", refusal(nn.Sequential(plain, nn.Linear(1, 1, device="meta")))),
        ("sparse=False", refusal(nn.Embedding(SAMPLES, 1, sparse=True), given=torch.arange(SAMPLES))),
        ("shape (1, 1) that is not in the model", refusal(plain, nn.Sequential(plain, nn.Linear(1, 1, bias=False)))),
        ("buffer seen of Growing changes its shape", refusal(growing)),
        ("has 2 shards, and was given 1 batches", refusal(plain, batches=[torch.arange(30)])),
    ]


def test_what_cannot_have_the_same_bits_is_refused_with_the_reason():
    (found,) = on_ranks(1, refusals)
    assert [(expected, message) for expected, message in found if expected not in message] == []


def test_a_compiled_model_and_unused_threads_get_a_warning(capsys):
    torch.set_num_threads(3)
    BatchShards(torch.compile(nn.Linear(8, 1), backend="eager"), 2, size=SAMPLES, batch_size=30)
    warnings = capsys.readouterr().err
    assert "warning: torch.compile may choose other kernels" in warnings
    assert "uses 1 of its 3 threads" in warnings
    assert torch.get_num_threads() == 1
