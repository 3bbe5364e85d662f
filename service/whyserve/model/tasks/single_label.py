"""The task in which each image is of exactly one class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError
from whyserve.core.types import Floats, Indices, Values
from whyserve.model.bundle.manifest import Calibration
from whyserve.model.metrics.accuracy import Accuracy, measure
from whyserve.model.metrics.calibration import COVERAGE, fit_temperature, set_threshold
from whyserve.model.tasks.base import Classification, Described, Lead

if TYPE_CHECKING:
    from torch import Tensor


class SingleLabel(Classification):
    """Truth is [N] indices of classes."""

    name, noun = "single_label", "classes"
    limit = "Every image gets one of the classes above, whatever it shows."

    def __init__(self, calibration: Calibration | None = None, single_score: bool = False) -> None:
        """With `single_score`, the logits are [-z, z]. The softmax of their halves is the sigmoid of each."""
        self.calibration, self.single_score = calibration, single_score
        self._scale = 0.5 if single_score else 1.0

    @classmethod
    def of(cls, model: Described) -> Self:
        return cls(model.calibration, model.single_score)

    @classmethod
    def for_truth(cls, labels: Sequence[str], truth: Values) -> Self | None:
        return cls() if truth.ndim == 1 else None

    def indicators(self, truth: Values, count: int) -> Indices:
        return (truth[:, None] == np.arange(count)).astype(np.int8)

    def strata(self, truth: Values) -> Indices:
        return truth

    def renumbered(self, truth: Values, places: Sequence[int], count: int) -> Values:
        return np.array(places)[truth]

    def check_learnable(self, labels: Sequence[str], truth: Values) -> None:
        if len(labels) < 2:
            raise DataError("The data set has only one class. A classifier needs at least two.")
        super().check_learnable(labels, truth)

    def scores(self, logits: Floats) -> Floats:
        logits = self._calibrated(logits) * self._scale
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def torch_scores(self, logits: "Tensor") -> "Tensor":
        return (self._torch_calibrated(logits) * self._scale).softmax(-1)

    def calibrated(self, logits: Floats, truth: Values) -> Self:
        scaling = Calibration(images=len(truth), temperature=fit_temperature(logits * self._scale, truth))
        chances = SingleLabel(scaling, self.single_score).scores(logits)[np.arange(len(truth)), truth]
        with_sets = scaling.model_copy(update={"set_threshold": set_threshold(chances), "coverage": COVERAGE})
        return type(self)(with_sets, self.single_score)

    def is_right(self, logits: Floats, truth: Values) -> NDArray[np.bool_]:
        return self.label(logits) == truth

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(logits * self._scale, truth)

    def measure(self, logits: Floats, truth: Values, groups: NDArray[Any] | None) -> Accuracy:
        return measure(truth, self.label(logits), groups)

    def leads(self, labels: Sequence[str], truth: Values, measured: dict[str, Any]) -> list[Lead]:
        scores, counts = Accuracy(**measured), np.bincount(truth)
        how = f"always answering the commonest class, {labels[int(counts.argmax())]},"
        guess = 1 / np.count_nonzero(counts)
        return [Lead("Balanced accuracy", scores.balanced_accuracy, scores.balanced_accuracy_interval, guess, 1, how)]
