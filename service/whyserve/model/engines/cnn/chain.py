"""A CNN encoder taken apart into convolutions and a tail, for the fast paths of `transposed` and `patches`."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from whyserve.model.nets.encoder import Encoder
from whyserve.model.nets.layers import Normalise


@dataclass(frozen=True)
class Link:
    """A convolution padded by one pixel, perhaps a batch norm, and a ReLU. It is 4 x 4 at stride 2, or 3 x 3."""

    modules: nn.Sequential
    weight: Tensor  # [out, in, k, k], with the batch norm folded in
    bias: Tensor
    stride: int

    @property
    def kernel(self) -> int:
        return self.weight.shape[-1]


@dataclass(frozen=True)
class Chain:
    normalise: Normalise
    links: list[Link]
    pool: nn.Module  # the mean over the last link's pixels, or nothing
    dense: nn.Module  # from there to the latent means

    def tail(self, top: Tensor) -> Tensor:
        return self.dense(self.pool(top))

    def activations(self, images: Tensor) -> list[Tensor]:
        """The normalised images, then each link's output.

        These come from the encoder's own modules. Folded weights round differently, and a unit that rounding
        tips over zero changes the gradient by a step.
        """
        found = [self.normalise(images)]
        for link in self.links:
            found.append(link.modules(found[-1]))
        return found


def chain_of(encoder: Encoder) -> Chain | None:
    """None for a ResNet, whose branches rule the fast paths out."""
    layers = list(encoder.backbone)
    ends = [0, *(at + 1 for at, layer in enumerate(layers) if isinstance(layer, nn.ReLU))]
    if any(isinstance(layer, nn.Sequential) for layer in layers):
        return None
    links = [_link(layers[start:end]) for start, end in pairwise(ends)]
    *pool, flatten = layers[ends[-1] :]
    return Chain(encoder.normalise, links, nn.Sequential(*pool), nn.Sequential(flatten, encoder.hidden, encoder.mean))


def _link(layers: list[nn.Module]) -> Link:
    convolution, norm = layers[:2]
    assert isinstance(convolution, nn.Conv2d)
    folded = fuse_conv_bn_eval(convolution, norm) if isinstance(norm, nn.BatchNorm2d) else convolution
    assert folded.bias is not None
    weight = folded.weight.detach().contiguous(memory_format=torch.channels_last)
    return Link(nn.Sequential(*layers).eval(), weight, folded.bias.detach(), convolution.stride[0])
