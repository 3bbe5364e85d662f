"""Tasks: what a model's logits mean. No other module turns logits into probabilities, labels or a loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from whyserve.metrics.accuracy import Accuracy, measure
from whyserve.metrics.findings import UNKNOWN, measure_findings, youden_cut
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.names import TaskName

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_THRESHOLD = 0.5
_FURTHEST_CUT = 30  # Beyond this logit, a probability rounds to 1.


class Task(ABC):
    """Logits are [..., classes] throughout."""

    name: TaskName
    thresholds: tuple[float, ...] = ()

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats:
        """In float64."""

    @abstractmethod
    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        """The same function, with gradients."""

    def label(self, logits: Floats) -> Indices:
        """[...]: the class that the answer names."""
        return logits.argmax(-1)

    def findings(self, logits: Floats) -> list[int] | None:
        """The classes that one image's answer lists beside its label, if the task has such a list."""
        return None

    @abstractmethod
    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        """[N]: whether the class that the answer names is there."""

    def tuned(self, logits: Floats, truth: Indices) -> "Task":
        """The task, with any thresholds chosen on these images."""
        return self

    @abstractmethod
    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """The mean over a batch."""

    @abstractmethod
    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        """How well [N, classes] logits match a data set's labels, with intervals over its groups."""


class SingleLabel(Task):
    """Each image is of exactly one class."""

    name = "single_label"

    def probabilities(self, logits: Floats) -> Floats:
        powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.softmax(-1)

    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        return self.label(logits) == truth

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits, truth)

    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        return measure(truth, self.label(logits), groups)


class MultiLabel(Task):
    """Each finding is present or absent by itself. Truth is [N, findings] of 1, 0 and UNKNOWN."""

    name = "multi_label"

    def __init__(self, labels: Sequence[str], thresholds: Sequence[float] = ()) -> None:
        self._labels = labels
        self.thresholds = tuple(thresholds) or (DEFAULT_THRESHOLD,) * len(labels)

    def probabilities(self, logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))

    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        return logits.sigmoid()

    def findings(self, logits: Floats) -> list[int]:
        order = np.argsort(-logits, kind="stable")
        return order[self._called(logits)[order]].tolist()

    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        return (self._called(logits) & (truth == 1))[np.arange(len(truth)), self.label(logits)]

    def tuned(self, logits: Floats, truth: Indices) -> "MultiLabel":
        cuts = (youden_cut(*columns) for columns in zip(logits.T, truth.T, strict=True))
        thresholds = [
            old if cut is None else float(self.probabilities(np.clip(cut, -_FURTHEST_CUT, _FURTHEST_CUT)))
            for cut, old in zip(cuts, self.thresholds, strict=True)
        ]
        return MultiLabel(self._labels, thresholds)

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """Summed over the findings, so that `supervision` weighs each as it weighs one class."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        present, known = (truth == 1).to(logits), (truth != UNKNOWN).to(logits)
        return binary_cross_entropy_with_logits(logits, present, known, reduction="sum") / len(logits)

    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        return measure_findings(self._labels, truth, logits, self._called(logits), groups)

    def _called(self, logits: Floats) -> NDArray[np.bool_]:
        return self.probabilities(logits) >= self.thresholds


SINGLE_LABEL = SingleLabel()


class _Described(Protocol):
    """A manifest, or a model's description."""

    @property
    def task(self) -> TaskName: ...
    @property
    def labels(self) -> Sequence[str]: ...
    @property
    def thresholds(self) -> Sequence[float]: ...


def task_of(model: _Described) -> Task:
    return MultiLabel(model.labels, model.thresholds) if model.task == "multi_label" else SINGLE_LABEL
