"""The networks. All take float images in [0, 1], shaped (batch, channels, height, width), and return logits.

A normalisation follows every layer but the classifier, which Muon relies on.
"""

import torch
from torch import nn


def build_model(name: str, *, channels: int, image_size: int, classes: int, width: int = 0) -> nn.Module:
    if name == "resnet":
        return resnet(channels, classes, width or 64)
    if name == "dct":
        return dct(channels, image_size, classes, width or 32)
    return cnn(channels, image_size, classes, width or 16)


def cnn(channels: int, image_size: int, classes: int, width: int) -> nn.Module:
    return nn.Sequential(
        conv_block(channels, width, pool=True),
        conv_block(width, 2 * width, pool=True),
        *dense_layers(2 * width * (image_size // 4) ** 2, 8 * width, classes),
    )


def dct(channels: int, image_size: int, classes: int, width: int) -> nn.Module:
    """The CNN with a first layer that is not learned. That spares half the backward pass."""
    filters = CosineFilters(channels)
    return nn.Sequential(
        filters,
        conv_block(len(filters.weight), width, pool=True),
        *dense_layers(width * (image_size // 4) ** 2, 2 * width, classes),
    )


def resnet(channels: int, classes: int, width: int) -> nn.Module:
    """The nine-layer shape that David Page found fastest for CIFAR-10."""
    return nn.Sequential(
        conv_block(channels, width),
        conv_block(width, 2 * width, pool=True),
        Residual(2 * width),
        conv_block(2 * width, 4 * width, pool=True),
        conv_block(4 * width, 8 * width, pool=True),
        Residual(8 * width),
        PooledClassifier(8 * width, classes),
    )


def conv_block(inputs: int, outputs: int, *, pool: bool = False) -> nn.Module:
    # Pooling first leaves the normalisation and the activation a quarter of the work.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs, momentum=0.3),  # weights move fast in a short run
        nn.ReLU(inplace=True),
    )


def dense_layers(inputs: int, hidden: int, classes: int) -> list[nn.Module]:
    return [
        FlattenPixels(),
        nn.Linear(inputs, hidden, bias=False),
        nn.LayerNorm(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, classes),
    ]


class CosineFilters(nn.Module):
    """Each colour's eight lowest frequencies of the 3 x 3 cosine transform, with both signs, pooled."""

    weight: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        waves = nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
        filters = torch.einsum("ay,bx->abyx", waves, waves).flatten(0, 1)[:8]
        per_colour = torch.einsum("fyx,oi->foiyx", torch.cat([filters, -filters]), torch.eye(channels))
        self.register_buffer("weight", per_colour.flatten(0, 1))
        self.norm = nn.BatchNorm2d(len(self.weight), momentum=0.3, affine=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        responses = nn.functional.max_pool2d(nn.functional.conv2d(images, self.weight, padding=1), 2)
        # The root lifts faint texture to the size of outlines.
        features: torch.Tensor = self.norm(responses.relu_().add_(0.002).sqrt_())
        return features


class FlattenPixels(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # In channels-last order. nn.Flatten would copy, and send its gradient back in the slow layout.
        return features.permute(0, 2, 3, 1).flatten(1)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_block(channels, channels), conv_block(channels, channels))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.add(self.branch(features))


class PooledClassifier(nn.Linear):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # amax, because adaptive pooling has no exact backward kernel on GPUs. Small logits allow a high learning rate.
        return super().forward(features.amax(dim=(2, 3))) / 8
