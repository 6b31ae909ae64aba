"""Unchanged trainers with the libraries around them, and on their oldest releases. These install packages."""

import os
import subprocess
import sys
from functools import partial

import pytest
from safetensors.torch import load_file

from tests.lab.bucket import running_bucket
from tests.loop.stops import assert_exact, calm_and_rough, start_until_done
from tests.loop.unchanged import attached, language_model_script, plain, transformers_script
from tests.ranks import on_ranks
from tests.support import ROOT

STOPS = (1, 3, 5)
SET_UPS = {
    "LoRA": {"lora": "wrapped"},
    "add_adapter": {"lora": "added"},
    "FSDP": {"sharded": True},
    "FSDP with LoRA": {"sharded": True, "lora": "wrapped"},
    "ZeRO 2": {"zero": 2},
    "ZeRO 3 with LoRA": {"zero": 3, "lora": "wrapped"},
}
LIBRARIES = ["peft==0.22.0", "deepspeed==0.20.4", "hjson", "py-cpuinfo", "ninja", "einops", "msgpack"]
OLDEST = ["transformers==4.57.6", "tokenizers==0.22.2", "huggingface_hub==0.36.2", "lightning==2.2.5"]


def install(directory, packages):
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)
    return directory


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return install(tmp_path_factory.mktemp("libraries"), LIBRARIES)


def with_and_without(directory, libraries, name):
    sys.path.append(str(libraries))
    os.environ["PATH"] += f":{libraries}/bin"
    ends = calm_and_rough({name: (partial(attached, language_model_script, **SET_UPS[name]), STOPS)}, directory)
    return ends | {"plain": start_until_done(partial(plain, language_model_script, **SET_UPS[name]), directory)}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", SET_UPS)
def test_a_set_up_computes_the_same_bits_with_and_without_and_wherever_it_is_stopped(tmp_path, libraries, name):
    ends = on_ranks(2, with_and_without, tmp_path, libraries, name)
    assert [each[name][0].result for each in ends] == [each["plain"].result for each in ends]
    assert_exact(ends, name, STOPS)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("releases", [OLDEST, []], ids=["oldest", "newest"])
def test_every_case_holds_on_a_release(tmp_path, releases):
    env = {name: value for name, value in os.environ.items() if name != "TESTS_FORK_SERVERS"}
    env |= {"EVERY_CASE": "1"}
    env |= {"PYTHONPATH": str(install(tmp_path, releases))} if releases else {}
    subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:huggingface_hub", "tests/loop/test_attached.py"],
        cwd=ROOT,
        env=env,
        check=True,
    )


def on_a_bucket(mount):
    os.environ["TORCHGANG_BUCKET_DIRS"] = str(mount)
    script = partial(attached, transformers_script, save_strategy="steps", save_steps=3, save_total_limit=2)
    return calm_and_rough({"bucket": (script, STOPS)}, mount)


def test_the_trainer_saves_to_a_bucket_that_cannot_rename(tmp_path):
    with running_bucket(tmp_path) as bucket:
        ends = on_ranks(2, on_a_bucket, mount := bucket.mount())
        assert_exact(ends, "bucket", STOPS)
        assert ends[0]["bucket"][1].result[-1] == ["checkpoint-12", "checkpoint-9"]
        assert load_file(mount / "bucket/1/own/checkpoint-12/model.safetensors")
