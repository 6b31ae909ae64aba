"""What the user changes between two starts takes effect, and what training has changed is restored."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from tests.forks import run
from torchgang_loop import Loop, exact, folder_use

SCHEDULES = {
    "none": lambda optimizer, total: None,
    "steps": lambda optimizer, total: lr_scheduler.StepLR(optimizer, 3, 0.5),
    "cosine": lr_scheduler.CosineAnnealingLR,
    "lambda": lambda optimizer, total: lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step)),
    "sequence": lambda optimizer, total: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, total)], [2]
    ),
}


def rates(folder, total, lr, schedule="none", *, decay=0.0, after=lambda group: None, during=lambda group: None):
    folder_use._finished.clear()
    optimizer = torch.optim.SGD((model := nn.Linear(1, 1)).parameters(), lr, weight_decay=decay)
    more = {"schedule": scheduler} if (scheduler := SCHEDULES[schedule](optimizer, total)) else {}
    loop, seen = Loop({"model": model, "optimizer": optimizer, **more}, folder=folder), []
    after(optimizer.param_groups[0])
    for _ in loop.steps(total):
        seen.append((optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["weight_decay"]))
        optimizer.step(), scheduler and scheduler.step(), during(optimizer.param_groups[0])
    return seen


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_new_rate_or_length_goes_on_as_if_it_had_always_been_given(tmp_path, capsys, schedule):
    rates(tmp_path, 4, 0.1, schedule)
    assert rates(tmp_path, 8, 0.001, schedule) == rates(tmp_path / "new", 8, 0.001, schedule)[4:]
    assert "optimizer's lr has been changed to 0.001" in capsys.readouterr().out
    assert rates(tmp_path, 12, 0.001, schedule) == rates(tmp_path / "longer", 12, 0.001, schedule)[8:]


def halve(group):
    group["lr"] /= 2


def test_what_training_has_changed_stays_beside_what_the_user_has(tmp_path):
    rates(tmp_path, 2, 1.0, during=halve)
    assert rates(tmp_path, 4, 1.0, decay=0.1, during=halve) == [(0.25, 0.1), (0.125, 0.1)]


def test_a_rate_that_is_set_after_the_loop_counts_only_if_it_is_a_new_one(tmp_path):
    rates(tmp_path, 1, 8.0, after=lambda group: group.update(lr=1.0), during=halve)
    assert rates(tmp_path, 2, 8.0, after=lambda group: group.update(lr=1.0), during=halve) == [(0.5, 0)]
    assert rates(tmp_path, 3, 8.0, after=lambda group: group.update(lr=3.0), during=halve) == [(3, 0)]
    assert rates(tmp_path, 4, 8.0, after=lambda group: group.update(lr=3.0), during=halve) == [(1.5, 0)]
    rates(tmp_path / "relative", 1, 8.0, after=halve, during=halve)
    assert rates(tmp_path / "relative", 2, 8.0, after=halve) == [(2, 0)]


def test_a_layer_that_the_user_unfreezes_for_a_later_start_is_trained(tmp_path):
    for total, trains in ((1, False), (2, True)):
        model = nn.Linear(1, 1)
        loop = Loop({"model": model}, folder=tmp_path)
        model.bias.requires_grad_(trains)
        assert [model.bias.requires_grad for _ in loop.steps(total)] == [trains]


def kernels():
    """Whether PyTorch only warns: before the backward pass of attention, within it, and under a strict script."""
    lenient, seen = torch.is_deterministic_algorithms_warn_only_enabled, []
    exact.use_exact_kernels(print)
    library, name = torch.library.Library("aten", "IMPL"), "_scaled_dot_product_flash_attention_for_cpu_backward"
    override = {"allow_override": True} if torch.__version__ >= "2.8" else {}
    library.impl(name, lambda _, *tensors, **__: seen.append(lenient()) or tensors[:3], "CPU", **override)
    torch.nn.functional.scaled_dot_product_attention(*[torch.ones(1, 1, 2, 8, requires_grad=True)] * 3).sum().backward()
    torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
    seen.append(lenient())
    torch.use_deterministic_algorithms(True)
    exact.use_exact_kernels(print)
    print([*seen, lenient()])


def test_attention_takes_its_exact_kernel_and_an_operation_that_has_none_is_named():
    done = run("torch", kernels)
    assert done.stdout == "[False, True, False]\n", done.stderr
    assert "put_ does not have a deterministic implementation" in done.stderr


@pytest.mark.parametrize(("given", "seen"), [({}, "0"), ({"NCCL_NVLS_ENABLE": "1"}, "1")])
def test_nccl_is_told_before_any_group_can_be_made_unless_the_user_has_chosen(given, seen):
    script = "import os, sys, torchgang_loop; print(os.environ['NCCL_NVLS_ENABLE'], 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=given, text=True) == f"{seen} False\n"
