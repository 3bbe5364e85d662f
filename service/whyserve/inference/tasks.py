"""Tasks: what a model's logits mean. No other module turns logits into probabilities, labels or a loss."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from whyserve.metrics.accuracy import Accuracy, measure
from whyserve.schema.arrays import Floats, Indices

if TYPE_CHECKING:
    from torch import Tensor


class Task(ABC):
    """Logits are [..., classes] throughout."""

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats:
        """In float64."""

    @abstractmethod
    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        """The same function, with gradients."""

    @abstractmethod
    def label(self, logits: Floats) -> Indices:
        """[...]: the class that the answer names."""

    @abstractmethod
    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """The mean over a batch."""

    @abstractmethod
    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        """How well [N, classes] logits match a data set's labels, with intervals over its groups."""


class SingleLabel(Task):
    """Each image is of exactly one class."""

    def probabilities(self, logits: Floats) -> Floats:
        powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(-1)

    def label(self, logits: Floats) -> Indices:
        return logits.argmax(-1)

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, truth)

    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        return measure(truth, self.label(logits), groups)


SINGLE_LABEL = SingleLabel()
