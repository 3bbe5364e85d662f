"""A dictionary of concepts: a non-negative sparse code for each position of a network's feature map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from whyserve.core.types import Pixels
from whyserve.model.bundle.manifest import CONCEPTS, MANIFEST
from whyserve.model.bundle.reading import Bundle, damaged

Readout = Callable[[Tensor], Tensor]  # feature maps [N, C, *grid] to logits [N, classes]

STEPS = 64
_VALUES_PER_PASS = 2**22


class Dictionary(NamedTuple):
    """K concepts over C channels."""

    projection: Tensor  # [K, C]
    bias: Tensor  # [K]
    atoms: Tensor  # [K, C]
    offset: Tensor  # [C]: the features of a place that shows no concept

    def encode(self, features: Tensor) -> Tensor:
        """U = ReLU(P·A + b): [N, C, *grid] to [N, K, *grid]."""
        return (features.movedim(1, -1) @ self.projection.T + self.bias).relu().movedim(-1, 1)

    def decode(self, codes: Tensor) -> Tensor:
        """Â = Dᵀ·U + c: [N, K, *grid] to [N, C, *grid]."""
        return (codes.movedim(1, -1) @ self.atoms + self.offset).movedim(-1, 1)

    def without(self, features: Tensor, codes: Tensor, concept: int) -> Tensor:
        """The real feature maps, less one concept's part of them."""
        return features - (codes[:, concept, ..., None] * self.atoms[concept]).movedim(-1, 1)


@dataclass(frozen=True)
class LinearReadout:
    """Stands in for the end of a network that does not rest on its feature map alone."""

    weights: Tensor  # [classes, C]
    intercepts: Tensor  # [classes]

    def __call__(self, features: Tensor) -> Tensor:
        return features.flatten(2).mean(2) @ self.weights.T + self.intercepts


def maps_per_pass(values: int) -> int:
    """How many feature maps of this size go through a readout at once. An early layer's are large."""
    return max(1, min(STEPS, _VALUES_PER_PASS // values))


def contributions(dictionary: Dictionary, readout: Readout, codes: Tensor, target: int) -> Tensor:
    """[K, *grid]: integrated gradients of the target's logit, from no concept to these [K, *grid] codes.

    They add up to the logit of the decoded map less that of the empty one, and exactly so for a linear readout.
    """
    slopes, midpoints = torch.zeros_like(codes), (torch.arange(STEPS).to(codes) + 0.5) / STEPS
    for alphas in midpoints.split(maps_per_pass(len(dictionary.offset) * codes[0].numel())):
        with torch.enable_grad():
            points = (alphas.view(-1, *[1] * codes.ndim) * codes).requires_grad_()
            slopes += torch.autograd.grad(readout(dictionary.decode(points))[:, target].sum(), points)[0].sum(0)
    return codes * slopes / STEPS


_LINEAR = ("weights", "intercepts")


class StoredConcepts(NamedTuple):
    """What concepts.safetensors holds."""

    dictionary: Dictionary
    linear: LinearReadout | None
    examples: list[Pixels] | None  # per concept, [patches, C, h, w]


def serialise(stored: StoredConcepts) -> bytes:
    tensors = {**stored.dictionary._asdict(), **(vars(stored.linear) if stored.linear else {})}
    tensors |= {f"examples.{at}": torch.from_numpy(patches) for at, patches in enumerate(stored.examples or ())}
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})


def load_concepts(bundle: Bundle, device: torch.device) -> StoredConcepts:
    if (described := bundle.manifest.concepts) is None:
        raise TypeError("This bundle has no concepts.")
    tensors, count = safetensors.torch.load(bundle.read(CONCEPTS)), len(described.items)
    is_linear, patches = described.readout == "linear", [f"examples.{at}" for at in range(count)]
    expected = {*Dictionary._fields, *_LINEAR * is_linear, *patches * described.has_examples}
    if tensors.keys() != expected or len(tensors["bias"]) != count:
        raise damaged(bundle.folder, MANIFEST, f"describes other concepts than {CONCEPTS} holds")
    return StoredConcepts(
        Dictionary(*(tensors[name].to(device) for name in Dictionary._fields)),
        LinearReadout(*(tensors[name].to(device) for name in _LINEAR)) if is_linear else None,
        [tensors[name].numpy() for name in patches] if described.has_examples else None,
    )
