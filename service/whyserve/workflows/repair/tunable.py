"""`Tunable`: a bundle's network, cut so that only its last layers need run while they train on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Stage(NamedTuple):
    """The layers from one cut to the logits."""

    name: str  # in words
    logits: Callable[[Tensor], Tensor]  # of what stands at the cut
    weights: list[Tensor]
    multiply_adds: int


HEAD, LAST_LAYERS, ALL_LAYERS = "the head", "the last layers", "all layers"


class Tunable(ABC):
    stages: list[Stage]  # the head, and then perhaps as many layers as can be afforded

    @abstractmethod
    def at_cuts(self, inputs: Tensor) -> list[Tensor]:
        """What each stage starts from. Training the head does not change it."""
