"""The shape that every data set is read into."""

import dataclasses
from typing import Protocol

import torch

Batch = tuple[torch.Tensor, torch.Tensor]  # images and labels


class Images(Protocol):
    """A uint8 tensor shaped (count, height, width, channels), or anything that can be indexed like one."""

    def __getitem__(self, indices: torch.Tensor, /) -> torch.Tensor: ...


@dataclasses.dataclass(frozen=True)
class Split:
    """The samples `members` of a store of images. Several splits can share one store."""

    images: Images
    labels: torch.Tensor
    members: torch.Tensor

    @classmethod
    def whole(cls, images: Images, labels: torch.Tensor) -> "Split":
        return cls(images, labels, torch.arange(len(labels)))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.images, torch.Tensor)

    def __len__(self) -> int:
        return len(self.members)

    def read(self, indices: torch.Tensor) -> Batch:
        chosen = self.members[indices]
        return self.images[chosen], self.labels[chosen]

    def subset(self, indices: torch.Tensor) -> "Split":
        return Split(self.images, self.labels, self.members[indices])

    def to(self, device: torch.device) -> "Split":
        """Move the split to the device for good, unless it is read from disk."""
        if not isinstance(self.images, torch.Tensor):
            return self
        return Split(self.images.to(device), self.labels.to(device), self.members.to(device))


@dataclasses.dataclass(frozen=True)
class Data:
    train: Split
    test: Split
    classes: tuple[str, ...]
    channels: int
    image_size: int
