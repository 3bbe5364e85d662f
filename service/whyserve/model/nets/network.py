"""A model's networks as one module, whose state is a bundle's weights."""

import torch
from torch import Tensor, nn

from whyserve.images.input_spec import InputSpec
from whyserve.model.bundle.architecture import Architecture
from whyserve.model.nets.decoder import Decoder
from whyserve.model.nets.encoder import Encoder
from whyserve.model.nets.layers import dense


class BuiltInNetwork(nn.Module):
    """Images [N, C, H, W] in [0, 1] to logits [N, classes]."""

    def __init__(self, architecture: Architecture, spec: InputSpec, classes: int) -> None:
        super().__init__()
        self.encoder = Encoder(architecture, spec)
        self.decoder = Decoder(architecture, spec) if architecture.latents else None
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
