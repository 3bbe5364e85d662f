"""whyserve's own networks: the encoder q(z | x), the decoder p(x | z) and the head."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.nets.device import to_channels_last
from whyserve.model.nets.resnet import resnet


class Normalise(nn.Module):
    """(x - mean) / std per channel. With three channels, a grey image is repeated across them."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int, axes: int = 2) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, *[1] * axes))
        self.register_buffer("std", torch.ones(channels, *[1] * axes))

    def set(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean.copy_(torch.tensor(mean).view(-1, *self.mean.shape[1:]))
        self.std.copy_(torch.tensor(std).view(-1, *self.std.shape[1:]))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def dense(sizes: Sequence[int]) -> list[nn.Module]:
    """A linear layer and a ReLU between each pair of neighbouring sizes."""
    return [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.ReLU())]


class Encoder(nn.Module):
    """[N, C, *space] to the latent means [N, L], or to features where there are no latents."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        is_cnn = architecture.encoder == "cnn"
        self.normalise = Normalise(preprocessing.channels if is_cnn else 3, len(preprocessing.size))
        self.backbone, features = _cnn(architecture, preprocessing) if is_cnn else resnet(architecture.encoder)
        sizes = (features, *architecture.hidden)
        self.hidden = nn.Sequential(*dense(sizes))
        latents = architecture.latents
        self.mean = nn.Linear(sizes[-1], latents) if latents else nn.Identity()
        self.log_variance = nn.Linear(sizes[-1], latents) if latents else nn.Identity()
        self.outputs = latents or sizes[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.mean(self._features(images))

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of q(z | x), each [N, L]."""
        features = self._features(images)
        # The bounds keep exp() finite through the first steps of training.
        return self.mean(features), self.log_variance(features).clamp(-20, 10)

    def _features(self, images: Tensor) -> Tensor:
        return self.hidden(self.backbone(self.normalise(images)))


class _Layers(NamedTuple):
    convolution: Any
    transposed: Any
    batch_norm: Any
    average: Any


_LAYERS = {
    2: _Layers(nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.AdaptiveAvgPool2d),
    3: _Layers(nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d, nn.AdaptiveAvgPool3d),
}


def strides(size: Sequence[int], stages: int) -> list[tuple[int, ...]]:
    """Each stage's stride along each axis. A stage halves a picture, and of a volume only the longer axes.

    So a stack of few, thick slices keeps them until its rows and columns have come down to as few.
    """
    found, sides = [], list(size)
    for _ in range(stages):
        found.append(tuple(2 if len(sides) == 2 or 2 * side > max(*sides, 2) else 1 for side in sides))
        sides = [side // step for side, step in zip(sides, found[-1], strict=True)]
    return found


def _kernel(stride: Sequence[int]) -> tuple[int, ...]:
    """With a padding of 1, a kernel of 4 halves an axis exactly, and one of 3 keeps it."""
    return tuple(step + 2 for step in stride)


def _cnn(architecture: Architecture, preprocessing: Preprocessing) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []
    channels, sides = preprocessing.channels, list(preprocessing.size)
    kinds, unit = _LAYERS[len(sides)], (1,) * len(sides)

    def convolve(inputs: int, outputs: int, stride: tuple[int, ...]) -> None:
        layers.append(kinds.convolution(inputs, outputs, _kernel(stride), stride, 1, bias=not architecture.batch_norm))
        if architecture.batch_norm:
            layers.append(kinds.batch_norm(outputs))
        layers.append(nn.ReLU())

    widths = architecture.widths
    for stage, (width, stride) in enumerate(zip(widths, strides(sides, len(widths)), strict=True)):
        convolve(channels, width, stride)
        if stage >= len(widths) - architecture.refined_stages:
            convolve(width, width, unit)
        channels, sides = width, [side // step for side, step in zip(sides, stride, strict=True)]
    for _ in range(architecture.extra_convolutions):
        convolve(channels, channels, unit)
    if architecture.pooling == "average":
        layers.append(kinds.average(1))
        sides = []
    return nn.Sequential(*layers, nn.Flatten()), channels * math.prod(sides)


class Decoder(nn.Module):
    """[N, L] to [N, C, *space] in the model's range."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        widths, kinds = architecture.decoder_widths, _LAYERS[len(preprocessing.size)]
        last, *steps = strides(preprocessing.size, len(widths))
        growth = map(math.prod, zip(last, *steps, strict=True))
        sides = [math.ceil(side / factor) for side, factor in zip(preprocessing.size, growth, strict=True)]
        layers: list[nn.Module] = []
        for a, b in pairwise((architecture.latents, *architecture.decoder_hidden, widths[0] * math.prod(sides))):
            layers += [nn.Linear(a, b), nn.LeakyReLU(architecture.decoder_leak)]
        layers.append(nn.Unflatten(1, (widths[0], *sides)))
        for (a, b), stride in zip(pairwise(widths), steps[::-1], strict=True):
            layers.append(kinds.transposed(a, b, _kernel(stride), stride, 1))
            if architecture.decoder_batch_norm:
                layers.append(kinds.batch_norm(b))
            layers.append(nn.LeakyReLU(architecture.decoder_leak))
        self.layers = nn.Sequential(
            *layers, kinds.transposed(widths[-1], preprocessing.channels, _kernel(last), last, 1)
        )
        self.preprocessing = preprocessing

    def forward(self, latents: Tensor) -> Tensor:
        return self.preprocessing.from_unit(self.logits(latents).sigmoid())

    def logits(self, latents: Tensor) -> Tensor:
        """The pixels before the sigmoid, cropped where doubling overshoots the size."""
        return self.layers(latents)[..., *map(slice, self.preprocessing.size)]


class BuiltInNetwork(nn.Module):
    """Images [N, C, *space] to logits [N, classes]. Its state is a bundle's weights."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing, classes: int) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.encoder = Encoder(architecture, preprocessing)
        self.decoder = Decoder(architecture, preprocessing) if architecture.latents else None
        self.head = new_head(architecture, self.encoder.outputs, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.encoder(images))

    def place(self, device: torch.device) -> None:
        """Move to the device, in the channels-last layout in which convolutions run fastest."""
        to_channels_last(self.to(device))


def new_head(architecture: Architecture, inputs: int, classes: int) -> nn.Sequential:
    """The MLP from latent means to logits. It has no softmax: losses and callers apply their own."""
    sizes = (inputs, *architecture.head)
    return nn.Sequential(*dense(sizes), nn.Linear(sizes[-1], classes))
