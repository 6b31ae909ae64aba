"""Unchanged trainers with the libraries around them, and on their oldest releases. These install packages."""

import os
import subprocess
import sys
from functools import partial
from unittest import mock

import pytest
from safetensors.torch import load_file

from tests.lab.bucket import running_bucket
from tests.loop import unchanged
from tests.loop.stops import assert_exact, calm_and_rough, start_until_done
from tests.loop.unchanged import attached, language_model_script, lightning_script, plain, transformers_script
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


def run(how, script, folder, stops=(), **options):
    unchanged.rows_seen.clear()
    return start_until_done(partial(how, script, **options), folder, stops)


def going_on(directory):
    ends, steady = {}, {"lr_scheduler_type": "constant", "save_strategy": "steps", "save_steps": 4, "resumes": True}
    for name, how, steps in (("straight", plain, 9), ("in an epoch", attached, 2), ("at its end", attached, 6)):
        run(how, transformers_script, directory / name, max_steps=steps, **steady) if steps < 9 else None
        ends[name] = run(how, transformers_script, directory / name, max_steps=9, **steady)
    # The script's own checkpoint is the only one, and then the older.
    run(plain, transformers_script, directory / "theirs", max_steps=4, **steady)
    ends["theirs"] = run(attached, transformers_script, directory / "theirs", (6,), max_steps=9, **steady)

    run(plain, lightning_script, directory / "ckpt", max_epochs=1)
    theirs = {"ckpt_path": str(directory / "ckpt/own/checkpoints/epoch=0-step=6.ckpt")}
    ends["plain ckpt"] = run(plain, lightning_script, directory / "plain ckpt", theirs=theirs)
    ends["ckpt"] = run(attached, lightning_script, directory / "ckpt", (8, 13), theirs=theirs)

    for name, stops in (("calm workers", ()), ("workers", (2, 7))):
        run(attached, lightning_script, directory / name, stops, loading={"num_workers": 1, "persistent_workers": True})
        ends[name] = list(unchanged.rows_seen)
    with mock.patch.dict(os.environ, TORCHGANG_SAVE_SECONDS="0"), pytest.raises(SystemExit, match="143"):
        attached(lightning_script, directory / "validation", ends.setdefault("steps", []).append, validation_stops=[6])
    return ends


@pytest.fixture(scope="module")
def gone_on(tmp_path_factory):
    return on_ranks(2, going_on, tmp_path_factory.mktemp("going on"), server="trainers")[0]


@pytest.mark.parametrize(("name", "first"), [("in an epoch", 2), ("at its end", 6)])
def test_a_finished_run_trains_on_as_if_it_had_not_ended(gone_on, name, first):
    assert gone_on[name].trained == list(range(first, 9))
    assert gone_on[name].result[0] == gone_on["straight"].result[0]


def test_the_scripts_own_checkpoint_is_resumed_from_until_there_is_a_newer(gone_on):
    assert (gone_on["theirs"].trained, gone_on["theirs"].stops) == (list(range(4, 9)), 1)
    assert (gone_on["ckpt"].trained, gone_on["ckpt"].stops) == (list(range(6, 18)), 2)
    assert gone_on["ckpt"].result[:2] == gone_on["plain ckpt"].result[:2]


def test_workers_that_outlive_an_epoch_load_the_same_rows(gone_on):
    assert gone_on["workers"] == gone_on["calm workers"] != []


def test_a_stop_does_not_wait_for_lightnings_validation_beyond_its_time(gone_on):
    assert gone_on["steps"] == list(range(6))
