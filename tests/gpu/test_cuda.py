"""The CUDA path. `make gpu` runs these; they need one NVIDIA GPU and no data set."""

import gzip
import json
import re
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

import train as trainer
from data import TrainingBatches, load_data
from learner import Learner
from params import parse_params
from tests.pods import HELD_TRAIN, TRAIN, Pods
from tests.ranks import on_ranks
from tests.support import ROOT, TINY, read_metrics, read_summary, write_fashion_mnist
from torchgang_loop import Loop

ON_GPU = TINY | {"device": "cuda", "precision": "auto", "model": "resnet", "width": 16, "epochs": 8, "lr": 0.05}


def run(folder, params, command=TRAIN, **env):
    write_fashion_mnist(folder)
    return Pods(folder, 1, command, params=params, **{"CUDA_VISIBLE_DEVICES": "0", "PET_NPROC_PER_NODE": "gpu", **env})


@pytest.mark.parametrize(("precision", "chosen"), [("auto", "bf16"), ("fp16", "fp16")])
def test_an_evicted_and_a_killed_run_ends_with_the_undisturbed_weights(tmp_path, precision, chosen):
    params = ON_GPU | {"precision": precision}
    with run(tmp_path / "calm", params) as calm, run(tmp_path / "rough", params, HELD_TRAIN) as rough:
        (rough.directory / "hold").touch()
        calm.start()
        rough.start()[0].wait_for_step(1, 7)
        assert rough[0].evict() == 143
        stopped_at = rough[0].progress(1).step
        rough.start()[0].wait_for_step(2, 25)
        assert rough[0].progress(2).resumed == stopped_at
        rough[0].kill()
        (rough.directory / "hold").unlink()
        assert rough.start().wait() == calm.wait() == [0]

        assert re.search(r"driver [\d.]+, GPUs: .+ \(GPU-", calm[0].log)
        assert "deterministic" not in calm[0].log
    summary = read_summary(calm.output)
    assert summary["precision"] == (chosen if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16")
    assert summary["accuracy"] > 0.8
    assert read_summary(rough.output)["weights_sha256"] == summary["weights_sha256"]
    assert [line["loss"] for line in read_metrics(rough.output)] == [line["loss"] for line in read_metrics(calm.output)]


def train_on_gpu_0(data_dir, directory, changes):
    params, device = parse_params(ON_GPU | changes), torch.device("cuda", 0)
    trainer.train(params, load_data(params, data_dir, device), device, directory)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_shards_give_the_same_bits_on_any_number_of_ranks_that_share_a_gpu(tmp_path, tiny_data, precision):
    """Over gloo, since NCCL needs a GPU for each rank."""
    for ranks in (1, 2, 3):
        on_ranks(ranks, train_on_gpu_0, tiny_data, tmp_path / str(ranks), {"precision": precision, "shards": 5})
    summaries = [read_summary(each) for each in tmp_path.iterdir()]
    assert len({each["weights_sha256"] for each in summaries}) == 1
    assert summaries[0]["accuracy"] > 0.8


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("shards", [1, 5])
def test_shards_give_the_same_bits_on_one_gpu_and_on_two_over_nccl(tmp_path, shards):
    params = ON_GPU | {"shards": shards}
    with run(tmp_path / "one", params) as one, run(tmp_path / "two", params, CUDA_VISIBLE_DEVICES="0,1") as two:
        assert one.start().wait() == two.start().wait() == [0]
    assert read_summary(two.output)["ranks"] == 2
    assert read_summary(two.output)["weights_sha256"] == read_summary(one.output)["weights_sha256"]


@pytest.mark.parametrize("passes", [{"micro_batches": 2}, {"shards": 5}], ids=["ddp", "shards"])
@pytest.mark.parametrize(("precision", "model"), [("bf16", "resnet"), ("fp16", "resnet"), ("bf16", "dct")])
def test_no_step_waits_for_the_gpu(tmp_path, precision, model, passes):
    device = torch.device("cuda", 0)
    params = parse_params(ON_GPU | {"precision": precision, "model": model} | passes)
    data = load_data(params, write_fashion_mnist(tmp_path), device)
    learner = Learner(params, data, device)
    loop = Loop({"model": learner.model}, folder=tmp_path)
    batches = TrainingBatches(data.train, params, loop, device, learner.shards)
    try:
        for step in loop.steps(15):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # The first step shuffles the epoch, and the end saves.
                torch.cuda.set_sync_debug_mode("error" if 0 < step < 14 else "default")
            loss = learner.learn(batches[step], 0.01, step)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_fastest_kernels_compiled_and_an_image_folder_train(tmp_path):
    chance = np.random.default_rng(0)
    for shade, name in enumerate(("dark", "light")):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(100):
            pixels = chance.integers(100, size=(40, 40, 3), dtype=np.uint8) + np.uint8(120 * shade)
            Image.fromarray(pixels).save(tmp_path / f"images/{name}/{number}.png")
    params = ON_GPU | {"dataset": "folder", "folder": "images", "image_size": 32, "exact": False, "compile": True}
    with run(tmp_path, params) as pods:
        assert pods.start().wait() == [0]
    assert read_summary(pods.output)["accuracy"] == 1


def test_more_processes_than_gpus_fail_with_the_reason(tmp_path):
    with run(tmp_path, ON_GPU, PET_NPROC_PER_NODE=2) as pods:
        assert pods.start().wait() == [78]
    assert "cannot use GPU 1: it sees 1" in pods[0].message


@pytest.mark.parametrize("example", ["own-loop", "fsdp"])
def test_the_examples_resume_exactly(tmp_path, example):
    command, params = ["torchrun", str(ROOT / "examples" / example / "src/train.py")], {"steps": 1500}
    with run(tmp_path / "calm", params, command) as calm, run(tmp_path / "rough", params, command) as rough:
        calm.start()
        rough.start()[0].wait_for_step(1, 7)
        assert rough[0].evict() == 143
        assert rough.start().wait() == calm.wait() == [0]
        assert "resumed from step" in rough[0].log
    weights, expected = (torch.load(pods.output / "model.pt") for pods in (rough, calm))
    assert all(torch.equal(weights[name], expected[name]) for name in expected)


def test_a_profile_holds_the_gpus_kernels(tmp_path):
    with run(tmp_path, ON_GPU | {"epochs": 1}, TORCHGANG_PROFILE_STEPS=2) as pods:
        assert pods.start().wait() == [0]
    (trace,) = (pods.output / "profile").iterdir()
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert any(event.get("cat") == "kernel" for event in events)
