"""Which samples a rank trains on at each step: a function of seed and step, so there is no position to save."""

from __future__ import annotations

import torch

from torchgang_runtime.contract import SettingsError

from .exact import derive_seed


class Order:
    """Shuffled anew each epoch. The global batches are the same on any number of ranks."""

    def __init__(
        self, size: int, batch_size: int, *, seed: int, rank: int, ranks: int, device: torch.device | str = "cpu"
    ) -> None:
        if batch_size < ranks:
            raise SettingsError(
                f"batch_size {batch_size} is smaller than the {ranks} ranks that share it. "
                f"It is the global batch: set it to at least {ranks}."
            )
        if batch_size > size:
            raise SettingsError(f"batch_size {batch_size} is more than the {size} training samples. Lower it.")
        # The samples left over differ from epoch to epoch.
        self.steps_per_epoch = size // batch_size
        self._size, self._batch_size, self._seed = size, batch_size, seed
        self._rank, self._ranks, self._device = rank, ranks, device
        self._epoch, self._shuffled = -1, torch.empty(0)

    def indices(self, step: int) -> torch.Tensor:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed("order", self._seed, epoch))
            self._epoch = epoch
            self._shuffled = torch.randperm(self._size, generator=generator, device="cpu").to(self._device)
        start = position * self._batch_size
        return self._shuffled[start + self._rank : start + self._batch_size : self._ranks]
