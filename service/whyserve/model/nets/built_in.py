"""whyserve's own networks: the encoder q(z | x), the decoder p(x | z) and the head."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from whyserve.images.preprocessing import Preprocessing
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.nets.resnet import resnet


class Normalise(nn.Module):
    """(x - mean) / std per channel. With three channels, a grey image is repeated across them."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def set(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean.copy_(torch.tensor(mean).view(-1, 1, 1))
        self.std.copy_(torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def dense(sizes: Sequence[int]) -> list[nn.Module]:
    """A linear layer and a ReLU between each pair of neighbouring sizes."""
    return [layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), nn.ReLU())]


class Encoder(nn.Module):
    """[N, C, H, W] to the latent means [N, L], or to features where there are no latents."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        is_cnn = architecture.encoder == "cnn"
        self.normalise = Normalise(preprocessing.channels if is_cnn else 3)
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


def _cnn(architecture: Architecture, preprocessing: Preprocessing) -> tuple[nn.Sequential, int]:
    layers: list[nn.Module] = []

    def convolve(inputs: int, outputs: int, kernel: int, stride: int) -> None:
        layers.append(nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=not architecture.batch_norm))
        if architecture.batch_norm:
            layers.append(nn.BatchNorm2d(outputs))
        layers.append(nn.ReLU())

    channels, sides = preprocessing.channels, list(preprocessing.size)
    for stage, width in enumerate(architecture.widths):
        convolve(channels, width, 4, 2)
        if stage >= len(architecture.widths) - architecture.refined_stages:
            convolve(width, width, 3, 1)
        channels, sides = width, [side // 2 for side in sides]
    for _ in range(architecture.extra_convolutions):
        convolve(channels, channels, 3, 1)
    if architecture.pooling == "average":
        layers.append(nn.AdaptiveAvgPool2d(1))
        sides = []
    return nn.Sequential(*layers, nn.Flatten()), channels * math.prod(sides)


class Decoder(nn.Module):
    """[N, L] to [N, C, H, W] in the model's range."""

    def __init__(self, architecture: Architecture, preprocessing: Preprocessing) -> None:
        super().__init__()
        widths = architecture.decoder_widths
        sides = [math.ceil(side / 2 ** len(widths)) for side in preprocessing.size]
        layers: list[nn.Module] = []
        for a, b in pairwise((architecture.latents, *architecture.decoder_hidden, widths[0] * math.prod(sides))):
            layers += [nn.Linear(a, b), nn.LeakyReLU(architecture.decoder_leak)]
        layers.append(nn.Unflatten(1, (widths[0], *sides)))
        for a, b in pairwise(widths):
            layers.append(nn.ConvTranspose2d(a, b, 4, 2, 1))
            if architecture.decoder_batch_norm:
                layers.append(nn.BatchNorm2d(b))
            layers.append(nn.LeakyReLU(architecture.decoder_leak))
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(widths[-1], preprocessing.channels, 4, 2, 1))
        self.preprocessing = preprocessing

    def forward(self, latents: Tensor) -> Tensor:
        return self.preprocessing.from_unit(self.logits(latents).sigmoid())

    def logits(self, latents: Tensor) -> Tensor:
        """The pixels before the sigmoid, cropped where doubling overshoots the size."""
        return self.layers(latents)[..., *map(slice, self.preprocessing.size)]


class BuiltInNetwork(nn.Module):
    """Images [N, C, H, W] to logits [N, classes]. Its state is a bundle's weights."""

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
        self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def new_head(architecture: Architecture, inputs: int, classes: int) -> nn.Sequential:
    """The MLP from latent means to logits. It has no softmax: losses and callers apply their own."""
    sizes = (inputs, *architecture.head)
    return nn.Sequential(*dense(sizes), nn.Linear(sizes[-1], classes))
