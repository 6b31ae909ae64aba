"""Scripts that know nothing of torchgang. Each returns what it has computed, and the rows that it has trained on."""

import functools
import os
import signal
import tempfile
from unittest import mock

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tests.loop.stops import digest, network, sample
from tests.ranks import as_under_torchrun
from torchgang_trainers import hooks

rows_seen = []
_attach_once = functools.cache(hooks.attach_to_trainers)


def attached(script, folder, tick, **options):
    """One start, with what the launcher gives it."""
    _attach_once()
    with tempfile.TemporaryDirectory() as status, mock.patch.dict(os.environ, TORCHGANG_STATUS_DIR=status):
        os.environ["TORCHGANG_OUTPUT_DIR"] = str(folder)
        return script(folder, tick, **options)


def plain(script, folder, tick, **options):
    with hooks.left_alone():
        return script(folder, tick, **options)


class Rows(Dataset):
    """With a random transform."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        return dict(zip(("inputs", "labels", "row"), (*sample(row), row), strict=True))


class RowStream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (Rows(0)[row] for row in self.rows)


def seed():
    import transformers

    as_under_torchrun()
    transformers.set_seed(1)


def transformers_script(folder, tick, *, rows=24, stream=False, calls=1, patience=0, resumes=False, **options):
    import transformers

    evaluation_stops, unstorable = options.pop("evaluation_stops", []), options.pop("unstorable", False)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, inputs, labels, row):
            rows_seen.extend(row.tolist() * self.training)
            if not self.training and trainer.state.global_step in evaluation_stops:
                evaluation_stops.remove(trainer.state.global_step)
                signal.raise_signal(signal.SIGTERM)
            return {"loss": nn.functional.mse_loss(self.network(inputs), labels)}

    class Tick(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            tick(100 * call + state.global_step)
            trainer.optimizer.param_groups[0].update({"projector": Rows(0)} if unstorable else {})

    seed()
    usual = {"num_train_epochs": 2, "save_strategy": "no", "per_device_train_batch_size": 2, "learning_rate": 0.01}
    usual |= {"use_cpu": True, "disable_tqdm": True, "report_to": [], "logging_steps": 3}
    arguments = transformers.TrainingArguments(str(folder / "own"), per_device_eval_batch_size=1, **usual | options)
    model, data = Model(), RowStream(range(rows)) if stream else Rows(rows)
    for call in range(calls):  # noqa: B007
        callbacks = [Tick(), *[transformers.EarlyStoppingCallback(patience, 100.0)] * bool(patience)]
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=Rows(6), callbacks=callbacks)
        has_saved = resumes and any((folder / "own").glob("checkpoint-*"))
        loss = trainer.train(resume_from_checkpoint=has_saved).training_loss
    log = [(each["step"], each["epoch"], each.get("loss"), each.get("eval_loss")) for each in trainer.state.log_history]
    torch.distributed.barrier()
    return digest(model, torch.rand(1)), log, loss, sorted(each.name for each in (folder / "own").glob("check*"))


def language_model_script(folder, tick, *, lora="", sharded=False, zero=0):
    import peft
    import transformers

    class Tick(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            tick(state.global_step)

    seed()
    options = {"max_steps": 6, "save_strategy": "no", "per_device_train_batch_size": 2, "learning_rate": 0.01}
    options |= {"use_cpu": not zero, "disable_tqdm": True, "report_to": [], "ddp_find_unused_parameters": True}
    if zero:
        options["deepspeed"] = {"zero_optimization": {"stage": zero}, "train_micro_batch_size_per_gpu": "auto"}
    arguments = transformers.TrainingArguments(str(folder / "own"), **options)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, attention_dropout=0.1, **sizes))
    adapter = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], lora_dropout=0.1)
    model = peft.get_peft_model(model, adapter) if lora == "wrapped" else model
    model.add_adapter(adapter) if lora == "added" else None
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(20, (24, 6))]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Tick()])
    if sharded:
        _shard_on_cpus(trainer)
    loss = trainer.train().training_loss
    trainer.model_wrapped.eval()
    with torch.no_grad():
        return digest(trainer.model_wrapped(rows[0]["input_ids"][None]).logits), loss


def _shard_on_cpus(trainer):
    """Accelerate would choose FSDP only on GPUs."""
    import accelerate
    from torch.distributed.device_mesh import init_device_mesh

    state, ranks = trainer.accelerator.state, torch.distributed.get_world_size()
    state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2, cpu_ram_efficient_loading=False)
    state.distributed_type, trainer.is_fsdp_enabled = accelerate.DistributedType.FSDP, True
    state.device_mesh = init_device_mesh("cpu", (ranks,), mesh_dim_names=("dp_shard_cp",))
    state.parallelism_config = accelerate.ParallelismConfig(dp_shard_size=ranks)


def lightning_script(folder, tick, *, rows=24, stream=False, callbacks=lambda _: [], own_order=False, **options):
    import lightning

    loading, theirs, validation_stops = (options.pop(name, {}) for name in ("loading", "theirs", "validation_stops"))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = (whole := network())[:-1], whole[-1]

        def loss(self, batch):
            return nn.functional.mse_loss(self.head(self.backbone(batch["inputs"])), batch["labels"])

        def on_train_epoch_start(self):
            self.losses = []

        def training_step(self, batch, index):
            if not index % self.trainer.accumulate_grad_batches:
                tick(self.global_step)
            rows_seen.extend(batch["row"].tolist())
            self.losses.append(self.loss(batch))
            return self.losses[-1]

        def on_train_epoch_end(self):
            assert self.losses

        def validation_step(self, batch, index):
            if self.global_step in validation_stops:
                signal.raise_signal(signal.SIGTERM)
            self.log("error", self.loss(batch), sync_dist=True)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam([each for each in self.parameters() if each.requires_grad], 0.01)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
            return [optimizer], [{"scheduler": plateau, "monitor": "error"}]

    seed()
    ranks, rank = torch.distributed.get_world_size(), torch.distributed.get_rank()
    usual = {"accelerator": "cpu", "devices": ranks, "strategy": "ddp_find_unused_parameters_true", "max_epochs": 3}
    usual |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual |= {"callbacks": callbacks(lightning.pytorch.callbacks), "use_distributed_sampler": not own_order}
    trainer = lightning.Trainer(default_root_dir=folder / "own", **usual | options)
    data = RowStream(range(rank, rows, ranks)) if stream else Rows(rows)
    trainer.fit(model := Model(), DataLoader(data, 2, shuffle=not stream, **loading), DataLoader(Rows(6), 2), **theirs)
    torch.distributed.barrier()
    return digest(model, torch.rand(1)), trainer.global_step, sorted(each.name for each in folder.glob("own/*/*.ckpt"))
