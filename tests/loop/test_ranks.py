"""The headline, on three ranks: two would hide the fault that settle_buckets fixes."""

import json

import pytest
import torch

from tests.loop.plain_loop import train_phases
from tests.pods import HELD_TRAIN, TRAIN, Pods
from tests.ranks import on_ranks
from tests.support import SCRIPTS, TINY, read_metrics, read_scalars, read_summary, wait_until, write_fashion_mnist

# Wide enough that DDP's regrouping of gradients changes the sums.
PARAMS = TINY | {"width": 16}


def test_evictions_and_a_sudden_death_change_no_bit(tmp_path):
    with (
        Pods(tmp_path / "calm", 1, TRAIN, params=PARAMS, PET_NPROC_PER_NODE=3) as calm,
        Pods(tmp_path / "rough", 3, HELD_TRAIN, params=PARAMS, TORCHGANG_MAX_RESTARTS=0) as rough,
    ):
        for pods in (calm, rough):
            write_fashion_mnist(pods.directory)
        (rough.directory / "hold").touch()
        rough.start()[0].wait_for_step(1, 3)
        assert rough[0].evict() == 143
        (stopped_at,) = {pod.progress(1).step for pod in rough.all}

        rough.start(0)[0].wait_for_step(2, 23)
        assert rough[0].progress(2).resumed == stopped_at
        wait_until(lambda: rough[0].progress(2).saved == 20, "the first epoch's checkpoint")
        rough[2].kill()

        (rough.directory / "hold").unlink()
        assert rough.start(2).wait() == [0, 0, 0]
        assert rough[0].progress(3).resumed == 20
        assert calm.start().wait() == [0]

    assert read_summary(rough.output)["weights_sha256"] == read_summary(calm.output)["weights_sha256"]
    assert read_summary(rough.output)["accuracy"] == read_summary(calm.output)["accuracy"]
    every_step = list(range(5, 61, 5))
    assert [line["step"] for line in read_metrics(rough.output)] == every_step
    assert [step for step, _ in read_scalars(rough.output)["loss"]] == every_step


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_a_plain_loop_resumes_exactly_and_on_another_number_of_ranks(tmp_path, kind):
    phases = ["calm", "rough-stop", "rough", "resized-stop"]
    if kind == "ddp":
        phases += ["unsettled-calm", "unsettled-rough-stop", "unsettled-rough"]
    on_ranks(3, train_phases, kind, tmp_path, *phases)
    on_ranks(2, train_phases, kind, tmp_path, "resized")

    def weights(name):
        return torch.load(tmp_path / name / "weights.pt")

    assert torch.equal(weights("rough"), weights("calm"))
    assert torch.allclose(weights("resized"), weights("calm"), atol=1e-5)
    assert json.loads((tmp_path / "resized/steps.json").read_text())[0] > 0
    if kind == "ddp":
        assert not torch.equal(weights("unsettled-rough"), weights("unsettled-calm")), "this test has lost its teeth"
    else:
        assert len(list(max((tmp_path / "rough/checkpoints").iterdir()).glob("rank-*-small"))) == 3


def test_loader_workers_outlive_the_signal_so_that_the_rank_can_save(tmp_path):
    with Pods(tmp_path, 1, ["torchrun", str(SCRIPTS / "loader_loop.py")]) as pods:
        pods.start()[0].wait_for_step(1, 3)
        assert pods[0].evict() == 143
        assert f"told to stop: step {pods[0].progress(1).step} is saved" in pods[0].log
        last_progress = [line for line in pods[0].log.splitlines() if "progress: " in line][-1]
        assert last_progress.removesuffix(" in memory").endswith(f" {pods[0].progress(1).step}")
        wait_until(lambda: not pods[0].processes(), "the loader's workers to end", seconds=20)
