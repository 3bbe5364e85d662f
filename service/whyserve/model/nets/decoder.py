"""Latents to images: p(x | z)."""

import math
from itertools import pairwise

from torch import Tensor, nn

from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.architecture import Architecture


class Decoder(nn.Module):
    """[N, L] to [N, C, H, W] in [0, 1]."""

    def __init__(self, architecture: Architecture, spec: InputSpec) -> None:
        super().__init__()
        widths = architecture.decoder_widths
        side = math.ceil(spec.size / 2 ** len(widths))
        layers: list[nn.Module] = []
        for a, b in pairwise((architecture.latents, *architecture.decoder_hidden, widths[0] * side * side)):
            layers += [nn.Linear(a, b), nn.LeakyReLU(architecture.decoder_leak)]
        layers.append(nn.Unflatten(1, (widths[0], side, side)))
        for a, b in pairwise(widths):
            layers.append(nn.ConvTranspose2d(a, b, 4, 2, 1))
            if architecture.decoder_batch_norm:
                layers.append(nn.BatchNorm2d(b))
            layers.append(nn.LeakyReLU(architecture.decoder_leak))
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(widths[-1], spec.channels, 4, 2, 1))
        self.size = spec.size

    def forward(self, latents: Tensor) -> Tensor:
        return self.logits(latents).sigmoid()

    def logits(self, latents: Tensor) -> Tensor:
        """The pixels before the sigmoid, cropped where doubling overshoots the size."""
        return self.layers(latents)[..., : self.size, : self.size]
