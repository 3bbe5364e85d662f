"""The task in which each finding is present or absent by itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Floats, Indices, Values
from whyserve.model.bundle.manifest import Calibration
from whyserve.model.metrics.accuracy import Accuracy
from whyserve.model.metrics.calibration import fit_platt
from whyserve.model.metrics.findings import UNKNOWN, measure_findings, youden_cut
from whyserve.model.tasks.base import Classification, Described, Lead

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_THRESHOLD = 0.5
_FURTHEST_CUT = 30  # Beyond this logit, a probability rounds to 1.


class MultiLabel(Classification):
    """Truth is [N, findings] of 1, 0 and UNKNOWN."""

    name, noun = "multi_label", "findings"
    limit = "An image with none of the findings above may still show something else."

    def __init__(
        self, labels: Sequence[str], thresholds: Sequence[float] = (), calibration: Calibration | None = None
    ) -> None:
        self.calibration = calibration
        self._labels = labels
        self.thresholds = tuple(thresholds) or (DEFAULT_THRESHOLD,) * len(labels)

    @classmethod
    def of(cls, model: Described) -> Self:
        return cls(model.labels, model.thresholds, model.calibration)

    @classmethod
    def for_truth(cls, labels: Sequence[str], truth: Values) -> Self | None:
        return cls(labels) if truth.ndim == 2 and truth.dtype.kind != "f" else None

    def indicators(self, truth: Values, count: int) -> Indices:
        return truth

    def strata(self, truth: Values) -> Indices:
        """An image's rarest finding, or with none, the number of findings."""
        present = truth == 1
        return np.where(present.any(1), np.where(present, present.sum(0), np.inf).argmin(1), truth.shape[1])

    def renumbered(self, truth: Values, places: Sequence[int], count: int) -> Values:
        table = np.full((len(truth), count), UNKNOWN, np.int8)
        table[:, places] = truth
        return table

    def check_learnable(self, labels: Sequence[str], truth: Values) -> None:
        if not (absent := (truth == 0).any(0)).all():
            always = quoted(labels[absent.argmin()])
            raise DataError(
                f"No image is known to be without {always}, so it cannot be learnt. Add some, or leave it out."
            )
        super().check_learnable(labels, truth)

    def scores(self, logits: Floats) -> Floats:
        return np.exp(-np.logaddexp(0, -self._calibrated(logits)))

    def torch_scores(self, logits: "Tensor") -> "Tensor":
        return self._torch_calibrated(logits).sigmoid()

    def calibrated(self, logits: Floats, truth: Values) -> Self:
        temperature, shifts = fit_platt(logits, truth)
        calibration = Calibration(images=len(truth), temperature=temperature, shifts=tuple(shifts))
        return type(self)(self._labels, self.thresholds, calibration)

    def findings(self, logits: Floats) -> list[int]:
        order = np.argsort(-self._calibrated(logits), kind="stable")
        return order[self.called(logits)[order]].tolist()

    def is_right(self, logits: Floats, truth: Values) -> NDArray[np.bool_]:
        return (self.called(logits) & (truth == 1))[np.arange(len(truth)), self.label(logits)]

    def tuned(self, logits: Floats, truth: Values) -> Self:
        cuts = (youden_cut(*columns) for columns in zip(self._calibrated(logits).T, truth.T, strict=True))
        thresholds = [
            old if cut is None else float(1 / (1 + np.exp(-np.clip(cut, -_FURTHEST_CUT, _FURTHEST_CUT))))
            for cut, old in zip(cuts, self.thresholds, strict=True)
        ]
        return type(self)(self._labels, thresholds, self.calibration)

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """Summed over the findings, so that `supervision` weighs each as it weighs one class."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        present, known = (truth == 1).to(logits), (truth != UNKNOWN).to(logits)
        return binary_cross_entropy_with_logits(logits, present, known, reduction="sum") / len(logits)

    def measure(self, logits: Floats, truth: Values, groups: NDArray[Any] | None) -> Accuracy:
        return measure_findings(self._labels, truth, logits, self.called(logits), groups)

    def leads(self, labels: Sequence[str], truth: Values, measured: dict[str, Any]) -> list[Lead]:
        """By the AUC, which thresholds that were chosen on the same images cannot flatter."""
        findings = Accuracy(**measured).findings or {}
        return [
            Lead(f"The AUC for {name}", each.auc, each.auc_interval, 0.5, 1, "the commonest answer")
            for name, each in findings.items()
        ]

    def called(self, logits: Floats) -> NDArray[np.bool_]:
        return self.scores(logits) >= self.thresholds
