"""The dictionary, and what each of its concepts adds to a logit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

Readout = Callable[[Tensor], Tensor]  # feature maps [N, C, h, w] to logits [N, classes]

STEPS = 64
_VALUES_PER_PASS = 2**22


class Dictionary(NamedTuple):
    """K concepts over C channels."""

    projection: Tensor  # [K, C]
    bias: Tensor  # [K]
    atoms: Tensor  # [K, C]
    offset: Tensor  # [C]: the features of a place that shows no concept

    def encode(self, features: Tensor) -> Tensor:
        """U = ReLU(P·A + b): [N, C, h, w] to [N, K, h, w]."""
        return (features.movedim(1, -1) @ self.projection.T + self.bias).relu().movedim(-1, 1)

    def decode(self, codes: Tensor) -> Tensor:
        """Â = Dᵀ·U + c: [N, K, h, w] to [N, C, h, w]."""
        return (codes.movedim(1, -1) @ self.atoms + self.offset).movedim(-1, 1)

    def without(self, features: Tensor, codes: Tensor, concept: int) -> Tensor:
        """The real feature maps, less one concept's part of them."""
        return features - codes[:, concept, None] * self.atoms[concept, :, None, None]


@dataclass(frozen=True)
class LinearReadout:
    """Stands in for the end of a network that does not rest on its feature map alone."""

    weights: Tensor  # [classes, C]
    intercepts: Tensor  # [classes]

    def __call__(self, features: Tensor) -> Tensor:
        return features.mean((2, 3)) @ self.weights.T + self.intercepts


def maps_per_pass(values: int) -> int:
    """How many feature maps of this size go through a readout at once. An early layer's are large."""
    return max(1, min(STEPS, _VALUES_PER_PASS // values))


def contributions(dictionary: Dictionary, readout: Readout, codes: Tensor, target: int) -> Tensor:
    """[K, h, w]: integrated gradients of the target's logit, from no concept to these [K, h, w] codes.

    They add up to the logit of the decoded map less that of the empty one, and exactly so for a linear readout.
    """
    slopes, midpoints = torch.zeros_like(codes), (torch.arange(STEPS).to(codes) + 0.5) / STEPS
    for alphas in midpoints.split(maps_per_pass(len(dictionary.offset) * codes[0].numel())):
        with torch.enable_grad():
            points = (alphas[:, None, None, None] * codes).requires_grad_()
            slopes += torch.autograd.grad(readout(dictionary.decode(points))[:, target].sum(), points)[0].sum(0)
    return codes * slopes / STEPS
