"""Lightning's and Hugging Face's trainers on three ranks, with tiny models."""

import os
import shutil
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

from tests.loop.stops import Samples, assert_exact, calm_and_rough, digest, loss_of, network, sample, start_until_done
from tests.ranks import as_under_torchrun, on_ranks
from tests.support import contents_of
from torchgang_loop import SettingsError
from torchgang_runtime.latest_metrics import read_metrics


class Stream(IterableDataset):
    def __iter__(self):
        return map(sample, range(dist.get_rank(), 36, 3))


class CountingStream(IterableDataset):
    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return map(sample, range(dist.get_rank() + self.passes, 36 + self.passes, 3))


def lightning_fit(folder, tick, *, data=Samples, workers=0, patience=100, **options):
    import lightning
    from lightning.pytorch.callbacks import EarlyStopping
    from lightning.pytorch.strategies import DDPStrategy

    import torchgang_loop.lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network(norm=True)

        def training_step(self, batch, index):
            tick(4 * self.current_epoch + index)
            return loss_of(self.network, batch)

        def validation_step(self, batch, index):
            self.log("error", loss_of(self.network, batch), sync_dist=True)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.01)
            schedules = torch.optim.lr_scheduler
            return [optimizer], [
                schedules.ExponentialLR(optimizer, 0.7),
                {"scheduler": schedules.ExponentialLR(optimizer, 0.95), "interval": "step"},
                {"scheduler": schedules.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5), "monitor": "error"},
            ]

    as_under_torchrun()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=3,
        strategy=DDPStrategy(bucket_cap_mb=0.001),
        default_root_dir=folder,
        callbacks=[EarlyStopping("error", min_delta=100, patience=patience)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    train = DataLoader(data(), 3, shuffle=data is Samples, num_workers=workers)
    torchgang_loop.lightning.fit(trainer, model := Model(), train, DataLoader(Samples(6), 2), folder=folder)
    return digest(model), trainer.global_step, trainer.current_epoch


def huggingface_train(folder, tick, *, plain=False, stop_early=None, collator=None, **options):
    import transformers

    import torchgang_loop.huggingface

    class Tick(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            tick(state.global_step)

        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= state.global_step == stop_early

    as_under_torchrun()
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    blocks = [{"input_ids": each, "labels": each} for each in torch.randint(20, (24, 8))]
    options = {"max_steps": 6, "save_strategy": "no", "per_device_train_batch_size": 2} | options
    arguments = transformers.TrainingArguments(
        str(folder), use_cpu=True, disable_tqdm=True, report_to=[], ddp_find_unused_parameters=False, **options
    )
    trainer = transformers.Trainer(model, arguments, collator, train_dataset=blocks, callbacks=[Tick()])
    transformers.logging.disable_progress_bar()
    trainer.train() if plain else torchgang_loop.huggingface.train(trainer)
    return digest(model), trainer.state.global_step


# An epoch has four batches.
CASES = {
    "Lightning": (partial(lightning_fit, max_epochs=3), (1, 3, 4, 11)),
    "Lightning with accumulation and workers": (
        partial(lightning_fit, max_steps=3, accumulate_grad_batches=3, workers=1),
        (1, 3, 6),
    ),
    "Lightning stopping early on a stream": (
        partial(lightning_fit, data=Stream, max_epochs=9, patience=2, val_check_interval=2),
        (0, 3, 5),
    ),
    "Lightning on a stream that counts its passes": (partial(lightning_fit, data=CountingStream, max_epochs=3), (5, 7)),
    "Hugging Face": (huggingface_train, (0, 3, 5)),
    "Hugging Face stopping early": (partial(huggingface_train, stop_early=2), (1,)),
    "Hugging Face with accumulation": (partial(huggingface_train, gradient_accumulation_steps=2, max_steps=4), (1, 2)),
}


def after_a_plain_huggingface_run(folder):
    start_until_done(partial(huggingface_train, plain=True, max_steps=2, save_strategy="steps", save_steps=1), folder)
    dist.barrier()
    assert start_until_done(partial(huggingface_train, max_steps=2), folder).trained == []
    theirs = [contents_of(folder / f"checkpoint-{step}") for step in (1, 2)]
    ended = start_until_done(partial(huggingface_train, max_steps=7, save_strategy="steps", save_steps=1), folder)
    assert theirs == [contents_of(folder / f"checkpoint-{step}") for step in (1, 2)]
    names = sorted(each.name for each in folder.glob("checkpoint-*"))

    if dist.get_rank() == 0:
        weights_only = shutil.ignore_patterns("optimizer.pt")
        shutil.copytree(folder / "checkpoint-2", folder / "other/checkpoint-2", ignore=weights_only)
    dist.barrier()
    with pytest.raises(SettingsError, match=r"cannot resume from .*other/checkpoint-2"):
        start_until_done(huggingface_train, folder / "other")
    return ended.trained, names


def with_masking(folder):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(20)}, "0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", mask_token="1")
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5)
    script = partial(huggingface_train, collator=collator)
    in_workers = start_until_done(partial(script, max_steps=1, dataloader_num_workers=1), folder / "in workers")
    return calm_and_rough({"masking": (script, (0, 2, 3))}, folder) | {"masking in workers": [in_workers]}


def from_another_experiment(directory, case, script):
    """What it ends with, and the names of the metrics that its launcher gets."""
    (status := directory / f"{case}, status {dist.get_rank()}").mkdir()
    variables = {"TORCHGANG_INIT_FROM": str(directory / case / "0"), "TORCHGANG_STATUS_DIR": str(status)}
    with mock.patch.dict(os.environ, variables):
        return start_until_done(script, directory / f"after {case}").result, [name for name, _ in read_metrics(status)]


def on_three(directory):
    ends = calm_and_rough(CASES, directory) | with_masking(directory)
    still = partial(huggingface_train, max_steps=1, learning_rate=0, logging_steps=1)
    ends["after Hugging Face"] = from_another_experiment(directory, "Hugging Face", still)
    ends["after Lightning"] = from_another_experiment(directory, "Lightning", CASES["Lightning"][0])
    return ends | {"plain": after_a_plain_huggingface_run(directory / "plain")}


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    return on_ranks(3, on_three, tmp_path_factory.mktemp("trainers"), server="trainers")


@pytest.mark.parametrize("name", CASES)
def test_a_trainer_ends_with_the_undisturbed_bits_wherever_the_stops_fall(ends, name):
    assert_exact(ends, name, CASES[name][1])


def test_a_trainer_starts_from_another_experiments_weights_and_tells_its_metrics(ends):
    (weights, steps), metrics = ends[0]["after Hugging Face"]
    assert (weights, steps) == (ends[0]["Hugging Face"][0].result[0], 1)
    assert "loss" in metrics
    (weights, *counts), metrics = ends[0]["after Lightning"]
    assert weights != ends[0]["Lightning"][0].result[0]
    assert (counts, metrics) == ([12, 3], ["error"])


def test_a_collator_that_masks_at_random_is_exact_or_with_workers_is_told_that_it_is_not(ends):
    assert_exact(ends, "masking", (0, 2, 3))
    assert "warning: a resume is not exact: the loader's workers" in ends[0]["masking in workers"][0].printed


def test_the_checkpoints_of_a_plain_huggingface_run_are_resumed_from_and_kept(ends):
    trained, names = ends[0]["plain"]
    assert trained == [2, 3, 4, 5, 6]
    assert names == [f"checkpoint-{step}" for step in range(1, 8)]
