"""The task in which each output is a quantity, such as an age or an area."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import DataError, quoted
from whyserve.core.types import Floats, Indices, Values
from whyserve.core.verdict import number
from whyserve.model.bundle.manifest import Calibration
from whyserve.model.metrics.calibration import COVERAGE, interval_margin
from whyserve.model.metrics.errors import Errors, measure_errors
from whyserve.model.tasks.base import Described, Lead, Task

if TYPE_CHECKING:
    from torch import Tensor

_QUARTERS = ("lowest", "second", "third", "highest")


class Regression(Task):
    """The logits are the values themselves, in their own units. Truth is [N, values] of floats."""

    name, noun = "regression", "values"
    limit = (
        "Every image gets a value, whatever it shows. Values beyond those of the training data are not to be trusted."
    )

    def __init__(
        self, labels: Sequence[str], calibration: Calibration | None = None, truth: Floats | None = None
    ) -> None:
        """`truth` is that of the training images."""
        self._labels, self.calibration = labels, calibration
        self._scale = None if truth is None or not len(truth) else (truth.std(0).clip(1e-30), truth.mean(0))

    @classmethod
    def of(cls, model: Described) -> Self:
        return cls(model.labels, model.calibration)

    @classmethod
    def for_truth(cls, labels: Sequence[str], truth: Values) -> Self | None:
        return cls(labels, truth=truth) if truth.ndim == 2 and truth.dtype.kind == "f" else None

    def answer(self, labels: Sequence[str], logits: Floats) -> dict[str, Any]:
        values = dict(zip(labels, logits.tolist(), strict=True))
        margins = dict(zip(labels, self._margins, strict=False))
        intervals = {name: (values[name] - margin, values[name] + margin) for name, margin in margins.items()}
        return {"label": labels[0], "index": 0, "values": values, "intervals": intervals or None}

    def scores(self, logits: Floats) -> Floats:
        return logits.astype(np.float64)

    def torch_scores(self, logits: "Tensor") -> "Tensor":
        return logits

    def loss(self, logits: "Tensor", truth: "Tensor") -> "Tensor":
        """Huber's, on standard scores, so that neither the units nor one wrong label decide the fit."""
        from torch.nn.functional import smooth_l1_loss

        assert self._scale
        spread, mean = map(truth.new_tensor, self._scale)
        return smooth_l1_loss(logits, ((truth - mean) / spread).to(logits), reduction="sum", beta=0.1) / len(logits)

    @property
    def output_scale(self) -> tuple[Floats, Floats] | None:
        return self._scale

    def calibrated(self, logits: Floats, truth: Values) -> Self:
        margins = tuple(map(interval_margin, np.abs(logits - truth).T))
        return type(self)(self._labels, Calibration(images=len(truth), margins=margins, coverage=COVERAGE))

    def strata(self, truth: Values) -> Indices:
        """The quarter in which the first value lies."""
        values = truth[:, 0]
        return np.searchsorted(np.sort(values), values) * len(_QUARTERS) // max(1, len(values))

    def stratum_name(self, labels: Sequence[str], stratum: int) -> str:
        return f"{_QUARTERS[stratum]} quarter"

    def truth_in_words(self, labels: Sequence[str], row: Values) -> str:
        return ", ".join(f"{name} {number(value)}" for name, value in zip(labels, row.tolist(), strict=True))

    def data_in_words(self, labels: Sequence[str], truth: Values) -> str:
        ranges = zip(labels, truth.min(0).tolist(), truth.max(0).tolist(), strict=True)
        return ", ".join(f"{name} from {number(low)} to {number(high)}" for name, low, high in ranges)

    def renumbered(self, truth: Values, places: Sequence[int], count: int) -> Values:
        if len(places) < count:
            raise DataError(
                f"The model gives {count} values, and the data has {len(places)}. Name all with --label-column."
            )
        return truth[:, np.argsort(places)]

    def check_learnable(self, labels: Sequence[str], truth: Values) -> None:
        if not (spreads := np.ptp(truth, axis=0)).all():
            raise DataError(
                f"{quoted(labels[spreads.argmin()])} is the same in every training image, so it cannot be learnt."
            )

    def is_right(self, logits: Floats, truth: Values) -> NDArray[np.bool_]:
        return np.ones(len(truth), bool)

    def measure(self, logits: Floats, truth: Values, groups: NDArray[Any] | None) -> Errors:
        return measure_errors(self._labels, truth, self.scores(logits), self._margins, groups)

    def measured_in_words(self, measured: dict[str, Any]) -> list[str]:
        errors = Errors(**measured)
        return [f"on {errors.images} images", *(f"  {name}: {each.in_words()}" for name, each in errors.values.items())]

    def leads(self, labels: Sequence[str], truth: Values, measured: dict[str, Any]) -> list[Lead]:
        return [
            Lead(
                f"The mean absolute error of {name}",
                each.mean_absolute_error,
                each.mean_absolute_error_interval,
                each.error_of_the_median,
                0,
                "always answering the median",
            )
            for name, each in Errors(**measured).values.items()
        ]

    @property
    def _margins(self) -> tuple[float, ...]:
        return self.calibration.margins if self.calibration else ()
