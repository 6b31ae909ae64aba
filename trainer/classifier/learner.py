"""The model and its optimizers: one step of training, and the test."""

import contextlib
import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from data import evaluation_batches
from hardware import RANKS, Precision, total
from models import build_model
from muon import Muon
from params import Params
from splits import Batch, Data
from torchgang_loop import BatchShards, Loop

# Beside Muon, what is left to SGD (the classifier, scales and biases) does best at a higher rate.
SGD_RATE_BESIDE_MUON = 4


class Learner:
    def __init__(self, params: Params, data: Data, device: torch.device) -> None:
        self._params, self._device = params, device
        torch.manual_seed(params.seed)
        torch.backends.cudnn.benchmark = not params.exact
        self.network = build_model(
            params.model,
            channels=data.channels,
            image_size=data.image_size,
            classes=len(data.classes),
            width=params.width,
        ).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.shards = _shard(self.network, params, data) if params.shards else None
        self.model = _distribute(self.network) if dist.is_initialized() and not self.shards else self.network
        self._forward = torch.compile(self.model) if params.compile else self.model
        self.precision = Precision(params.precision, device)
        self._optimizers = _build_optimizers(self.network, params)

    @property
    def state(self) -> dict[str, Any]:
        """All that a checkpoint must hold."""
        return {"model": self.model, "precision": self.precision, **self._optimizers}

    def learn(self, batch: Batch, lr: float, step: int = 0) -> torch.Tensor:
        """One optimizer step. Nothing in it waits for the GPU."""
        loss = self._backward(batch, step)
        for optimizer in self._optimizers.values():
            (group,) = optimizer.param_groups
            group["lr"] = lr * group.get("rate", 1)
            self.precision.scaler.step(optimizer)
            optimizer.zero_grad()
        self.precision.scaler.update()
        return loss

    def _backward(self, batch: Batch, step: int) -> torch.Tensor:
        """Leave the global batch's gradient on every rank. The ranks' results average to its loss."""
        if self.shards:
            shards = zip(*map(self.shards.split, batch), strict=True)
            return self.shards.backward(step, self._loss, shards, scaler=self.precision.scaler)
        passes = list(zip(*(tensor.chunk(self._params.micro_batches) for tensor in batch), strict=True))
        # DDP averages over ranks. Weighted so, every image counts alike even when the ranks' shares differ.
        weight = RANKS / self._params.batch_size
        losses = []
        for number, part in enumerate(passes, 1):
            more_to_come = number < len(passes) and isinstance(self.model, DistributedDataParallel)
            with self.model.no_sync() if more_to_come else contextlib.nullcontext():
                loss = weight * self._loss(part, "sum")
                self.precision.scaler.scale(loss).backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _loss(self, batch: Batch, reduction: str = "mean") -> torch.Tensor:
        images, labels = batch
        with self.precision.autocast():
            return nn.functional.cross_entropy(
                self._forward(images), labels, reduction=reduction, label_smoothing=self._params.label_smoothing
            )

    @torch.no_grad()
    def accuracy(self, data: Data, loop: Loop) -> float:
        if RANKS > 1 and not self.shards:
            for buffer in self.network.buffers():  # BatchNorm's statistics are each rank's own; rank 0's are kept
                dist.broadcast(buffer, 0)
        self.network.eval()
        right = torch.zeros((), dtype=torch.int64, device=self._device)
        if self.shards:
            batch_size = self._params.batch_size // self._params.shards
        else:
            batch_size = max(RANKS, self._params.batch_size // self._params.micro_batches)
        for images, labels in evaluation_batches(data.test, batch_size, self._device, whole=bool(self.shards)):
            loop.stop_if_asked()
            if len(labels):
                with self.precision.autocast():
                    right += (self.network(images).argmax(1) == labels).sum()
        self.network.train()
        return int(total(right)) / len(data.test)


def _build_optimizers(network: nn.Module, params: Params) -> dict[str, torch.optim.Optimizer]:
    *hidden, _classifier = (each for each in network.parameters() if each.ndim > 1)
    for_muon = hidden if params.optimizer == "muon" else []
    rest = [each for each in network.parameters() if all(each is not weight for weight in for_muon)]
    sgd = torch.optim.SGD(
        [{"params": rest, "rate": SGD_RATE_BESIDE_MUON if for_muon else 1}],
        lr=params.lr,
        momentum=params.momentum,
        nesterov=params.momentum > 0,
        weight_decay=params.weight_decay,
        fused=True,
    )
    # The fused kernel leaves its buffers as uninitialised memory when fp16 overflows in the very first step.
    for each in rest:
        sgd.state[each]["momentum_buffer"] = torch.zeros_like(each)
    return {"sgd": sgd, "muon": Muon(for_muon, params.lr)} if for_muon else {"sgd": sgd}


def _shard(network: nn.Module, params: Params, data: Data) -> BatchShards:
    size, device = len(data.train), data.train.members.device
    return BatchShards(network, params.shards, size=size, batch_size=params.batch_size, seed=params.seed, device=device)


def _distribute(network: nn.Module) -> DistributedDataParallel:
    # Buffers play no part in training, so they are not sent at every step. PyTorch has renamed the option.
    known = inspect.signature(DistributedDataParallel).parameters
    option = "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
    return DistributedDataParallel(network, gradient_as_bucket_view=True, **{option: False})  # type: ignore[arg-type]
