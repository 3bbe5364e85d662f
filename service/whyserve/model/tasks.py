"""Tasks: what a model's logits mean. No other module turns logits into probabilities, labels or a loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Floats, Indices, TaskName
from whyserve.model.bundle.manifest import Calibration
from whyserve.model.metrics.accuracy import Accuracy, measure
from whyserve.model.metrics.calibration import COVERAGE, fit_platt, fit_temperature, set_threshold
from whyserve.model.metrics.findings import UNKNOWN, measure_findings, youden_cut

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_THRESHOLD = 0.5
_FURTHEST_CUT = 30  # Beyond this logit, a probability rounds to 1.


class Task(ABC):
    """Logits are [..., classes] throughout."""

    name: TaskName
    thresholds: tuple[float, ...] = ()
    calibration: Calibration | None = None

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats:
        """The calibrated probabilities of these logits, in float64."""

    @abstractmethod
    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        """`probabilities` in PyTorch, so that gradients pass through it."""

    def label(self, logits: Floats) -> Indices:
        """[...]: the class that the answer names."""
        return self._calibrated(logits).argmax(-1)

    def prediction_set(self, logits: Floats) -> list[int] | None:
        """The classes that one image may well be, likeliest first, if the task is calibrated for such a set."""
        if self.calibration is None or (threshold := self.calibration.set_threshold) is None:
            return None
        chances = self.probabilities(logits)
        return [at for at in np.argsort(-chances, kind="stable").tolist() if chances[at] >= threshold]

    def findings(self, logits: Floats) -> list[int] | None:
        """The classes that one image's answer lists beside its label, if the task has such a list."""
        return None

    @abstractmethod
    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        """[N]: whether the class that the answer names is there."""

    @abstractmethod
    def calibrated(self, logits: Floats, truth: Indices) -> "Task":
        """The task, with its probabilities fitted to these images. The model must not have been trained on them."""

    def tuned(self, logits: Floats, truth: Indices) -> "Task":
        """The task, with any thresholds chosen on these images."""
        return self

    @abstractmethod
    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """The mean over a batch."""

    @abstractmethod
    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        """How well [N, classes] logits match a data set's labels, with intervals over its groups."""

    def _calibrated(self, logits: Floats) -> Floats:
        if self.calibration is None:
            return logits.astype(np.float64)
        return logits.astype(np.float64) / self.calibration.temperature + (self.calibration.shifts or 0)

    def _torch_calibrated(self, logits: "Tensor") -> "Tensor":
        if self.calibration is None:
            return logits
        return logits / self.calibration.temperature + logits.new_tensor(self.calibration.shifts or 0)


class SingleLabel(Task):
    """Each image is of exactly one class."""

    name = "single_label"

    def __init__(self, calibration: Calibration | None = None, single_score: bool = False) -> None:
        """With `single_score`, the logits are [-z, z]. The softmax of their halves is the sigmoid of each."""
        self.calibration, self.single_score = calibration, single_score
        self._scale = 0.5 if single_score else 1.0

    def probabilities(self, logits: Floats) -> Floats:
        logits = self._calibrated(logits) * self._scale
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        return (self._torch_calibrated(logits) * self._scale).softmax(-1)

    def calibrated(self, logits: Floats, truth: Indices) -> "SingleLabel":
        scaling = Calibration(images=len(truth), temperature=fit_temperature(logits * self._scale, truth))
        chances = SingleLabel(scaling, self.single_score).probabilities(logits)[np.arange(len(truth)), truth]
        with_sets = scaling.model_copy(update={"set_threshold": set_threshold(chances), "coverage": COVERAGE})
        return SingleLabel(with_sets, self.single_score)

    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        return self.label(logits) == truth

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits * self._scale, truth)

    def measure(self, logits: Floats, truth: Indices, groups: NDArray[Any] | None) -> Accuracy:
        return measure(truth, self.label(logits), groups)


class MultiLabel(Task):
    """Each finding is present or absent by itself. Truth is [N, findings] of 1, 0 and UNKNOWN."""

    name = "multi_label"

    def __init__(
        self, labels: Sequence[str], thresholds: Sequence[float] = (), calibration: Calibration | None = None
    ) -> None:
        self.calibration = calibration
        self._labels = labels
        self.thresholds = tuple(thresholds) or (DEFAULT_THRESHOLD,) * len(labels)

    def probabilities(self, logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -self._calibrated(logits)))

    def torch_probabilities(self, logits: "Tensor") -> "Tensor":
        return self._torch_calibrated(logits).sigmoid()

    def calibrated(self, logits: Floats, truth: Indices) -> "MultiLabel":
        temperature, shifts = fit_platt(logits, truth)
        calibration = Calibration(images=len(truth), temperature=temperature, shifts=tuple(shifts))
        return MultiLabel(self._labels, self.thresholds, calibration)

    def findings(self, logits: Floats) -> list[int]:
        order = np.argsort(-self._calibrated(logits), kind="stable")
        return order[self._called(logits)[order]].tolist()

    def is_right(self, logits: Floats, truth: Indices) -> NDArray[np.bool_]:
        return (self._called(logits) & (truth == 1))[np.arange(len(truth)), self.label(logits)]

    def tuned(self, logits: Floats, truth: Indices) -> "MultiLabel":
        cuts = (youden_cut(*columns) for columns in zip(self._calibrated(logits).T, truth.T, strict=True))
        thresholds = [
            old if cut is None else float(1 / (1 + np.exp(-np.clip(cut, -_FURTHEST_CUT, _FURTHEST_CUT))))
            for cut, old in zip(cuts, self.thresholds, strict=True)
        ]
        return MultiLabel(self._labels, thresholds, self.calibration)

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
    @property
    def calibration(self) -> Calibration | None: ...
    @property
    def single_score(self) -> bool: ...


def task_of(model: _Described) -> Task:
    if model.task == "multi_label":
        return MultiLabel(model.labels, model.thresholds, model.calibration)
    return SingleLabel(model.calibration, model.single_score)
