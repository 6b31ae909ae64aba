"""From the hyperparameters to batches on the device. A batch is a function of seed and step."""

import dataclasses
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch

from hardware import RANK, RANKS
from params import Params
from published import load_cifar10, load_fashion_mnist
from splits import Batch, Data, Split
from torchgang_loop import BatchShards, Loop, SettingsError
from torchgang_loop.exact import derive_seed


def load_data(params: Params, root: Path, device: torch.device) -> Data:
    if params.dataset == "folder":
        from image_folder import load_image_folder  # only this data set needs Pillow

        data = load_image_folder(root / params.folder, params.image_size)
    else:
        data = (load_cifar10 if params.dataset == "cifar10" else load_fashion_mnist)(root, params.mirror)
    train, test = data.train.to(device), data.test.to(device)
    if params.validation:
        if params.validation >= len(train):
            raise SettingsError(f"validation {params.validation} leaves none of the {len(train)} images. Lower it.")
        # The same images whatever the seed, so that runs can be compared.
        shuffled = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
        train, test = train.subset(shuffled[params.validation :]), train.subset(shuffled[: params.validation])
    return dataclasses.replace(data, train=train, test=test)


class TrainingBatches:
    def __init__(
        self, split: Split, params: Params, loop: Loop, device: torch.device, shards: BatchShards | None = None
    ) -> None:
        self._split, self._params, self._device = split, params, device
        self._order = shards or loop.order(len(split), params.batch_size, device=split.members.device)
        self.steps_per_epoch = self._order.steps_per_epoch
        self._epoch, self._moves = -1, torch.empty(0)
        self._reader = ThreadPoolExecutor(1, "read-ahead")
        self._ahead: dict[int, Future[Batch]] = {}

    def __getitem__(self, step: int) -> Batch:
        if self._split.in_memory:
            return _for_model(*self._read(step), self._device)
        for wanted in range(step, step + 3):
            if wanted not in self._ahead:
                self._ahead[wanted] = self._reader.submit(self._read, wanted)
        return _for_model(*self._ahead.pop(step).result(), self._device)

    def _read(self, step: int) -> Batch:
        indices = self._order.indices(step)
        images, labels = self._split.read(indices)
        if self._params.shift or self._params.flip:
            images = augment(images, self._moves_in(step // self.steps_per_epoch)[indices])
        return images, labels

    def _moves_in(self, epoch: int) -> torch.Tensor:
        """Drawn per sample and epoch, so that they do not depend on the number of ranks."""
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed("augment", self._params.seed, epoch))
            count, shift = len(self._split), self._params.shift
            offsets = torch.randint(-shift, shift + 1, (count, 2), generator=generator, dtype=torch.int16)
            mirrored = torch.randint(1 + self._params.flip, (count, 1), generator=generator, dtype=torch.int16)
            self._epoch, self._moves = epoch, torch.cat([offsets, mirrored], 1).to(self._split.members.device)
        return self._moves


def augment(images: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
    """Shift and mirror a batch of square images in one gather. A row of `moves` is (down, right, mirrored)."""
    count, size = images.shape[:2]
    pixels = torch.arange(size, device=images.device)
    rows = (pixels - moves[:, 0:1]).clamp_(0, size - 1)
    columns = (pixels - moves[:, 1:2]).clamp_(0, size - 1)
    columns = torch.where(moves[:, 2:3] == 1, size - 1 - columns, columns)
    return images[torch.arange(count, device=images.device)[:, None, None], rows[:, :, None], columns[:, None, :]]


def evaluation_batches(split: Split, batch_size: int, device: torch.device, *, whole: bool = False) -> Iterator[Batch]:
    """Each image once over all ranks. Every rank gets as many batches, of which the last may be empty.

    The ranks share each batch or, with `whole`, take batches in turn, which are then the same on any number of ranks.
    """
    indices = torch.arange(len(split), device=split.members.device)
    own = slice(RANK * batch_size, (RANK + 1) * batch_size) if whole else slice(RANK, None, RANKS)
    for chunk in indices.split(batch_size * RANKS if whole else batch_size):
        yield _for_model(*split.read(chunk[own]), device)


def _for_model(images: torch.Tensor, labels: torch.Tensor, device: torch.device) -> Batch:
    if device.type == "cuda" and not images.is_cuda:
        images, labels = images.pin_memory(), labels.pin_memory()  # or the copy would wait for the GPU
    # Permuted last, the result is channels-last with no copy.
    pixels = images.to(device, non_blocking=True).float().div_(255).permute(0, 3, 1, 2)
    return pixels, labels.to(device, non_blocking=True)
