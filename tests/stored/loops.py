"""The scripts whose checkpoints are stored here. They compute with whole numbers, so any machine gets their bits."""

import random

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from torchgang_loop import Loop


def model_and_optimizer():
    model = nn.Linear(4, 1, bias=False, dtype=torch.float64)
    nn.init.zeros_(model.weight)
    return model, torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)


def noise():
    return torch.randint(99, (4,)).double() + random.randrange(99) + np.random.randint(99)


def steps(folder, tick):
    model, optimizer = model_and_optimizer()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
    loop = Loop({"model": model, "optimizer": optimizer, "schedule": schedule}, folder=folder, seed=7)
    order = loop.order(20, 4)
    for step in loop.steps(12):
        tick(step)
        optimizer.zero_grad()
        model(noise() * order.indices(step)).sum().backward()
        optimizer.step()
        schedule.step()
    return model.weight.flatten().tolist()


def batches(folder, tick):
    """Each of three ranks has its own model."""
    model, optimizer = model_and_optimizer()
    counts = {"sum": np.int64(dist.get_rank())}
    loop = Loop({"model": model, "optimizer": optimizer, "counts": counts}, folder=folder, seed=7)
    loader = DataLoader(range(48), 4, sampler=DistributedSampler(range(48)), collate_fn=lambda own: noise() * sum(own))
    for _ in loop.epochs(3):
        for batch in loop.batches(loader):
            tick(loop.step)
            model(batch + noise()).sum().backward()
            counts["sum"] += int(batch[0])
            if loop.step % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
    return [*model.weight.flatten().tolist(), int(counts["sum"])]


def replicas(folder, tick):
    """DDP on two ranks, with a loader, and a sum and a generator that differ between them."""
    model, optimizer = model_and_optimizer()
    wrapper = nn.parallel.DistributedDataParallel(model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    own = {"sum": 0, "chance": random.Random(dist.get_rank())}
    loop = Loop({"model": wrapper, "optimizer": optimizer, "schedule": schedule, "own": own}, folder=folder, seed=7)
    loader = DataLoader(range(32), 4, sampler=DistributedSampler(range(32)), collate_fn=lambda own: noise() * sum(own))
    for _ in loop.epochs(3):
        for batch in loop.batches(loader):
            tick(loop.step)
            optimizer.zero_grad()
            wrapper(batch + noise() + own["chance"].randrange(9)).sum().backward()
            optimizer.step()
            own["sum"] += int(batch[0])
            loop.report(sum=own["sum"])
        schedule.step()
    return [*model.weight.flatten().tolist(), own["sum"]]


def sharded(folder, tick):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = nn.Linear(4, 3, dtype=torch.float64)
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    loop = Loop({"model": model, "optimizer": optimizer}, folder=folder, seed=7)
    for step in loop.steps(12):
        tick(step)
        optimizer.zero_grad()
        (model(noise()) * noise()[:3]).sum().backward()
        optimizer.step()
    return [number for each in model.parameters() for number in each.full_tensor().flatten().tolist()]


def huggingface(folder, tick):
    import transformers

    import torchgang_loop.huggingface

    class Model(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, inputs):
            tick(trainer.state.global_step)
            return {"loss": self.layer(inputs + noise()).sum()}

    layer, optimizer = model_and_optimizer()
    options = {"max_steps": 12, "per_device_train_batch_size": 2, "max_grad_norm": 0, "save_strategy": "no"}
    options |= {"use_cpu": True, "disable_tqdm": True, "report_to": [], "ddp_find_unused_parameters": False}
    trainer = transformers.Trainer(
        Model(layer),
        transformers.TrainingArguments(str(folder), **options),
        train_dataset=[{"inputs": torch.arange(4.0).double() * row} for row in range(16)],
        optimizers=(optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)),
    )
    torchgang_loop.huggingface.train(trainer)
    return layer.weight.flatten().tolist()


def lightning(folder, tick):
    import lightning

    import torchgang_loop.lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.optimizer = model_and_optimizer()

        def training_step(self, batch, index):
            tick(self.global_step)
            return self.layer(batch + noise()).sum()

        def configure_optimizers(self):
            return [self.optimizer], [torch.optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)]

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, **quiet)
    loader = DataLoader(range(32), 4, shuffle=True, collate_fn=lambda own: noise() * sum(own))
    torchgang_loop.lightning.fit(trainer, model := Model(), loader, folder=folder, seed=7)
    return model.layer.weight.flatten().tolist()
