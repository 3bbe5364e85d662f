"""How far a regression's values lie from the truth, with intervals that respect groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from whyserve.core.types import Floats, Indices
from whyserve.core.verdict import number
from whyserve.model.metrics.bootstrap import Share, interval, share_of

_AGREEMENT = 1.96  # standard deviations, which hold 95% of the differences


class ValueErrors(BaseModel):
    """An error is the model's value less the true one, in the value's own units."""

    mean_absolute_error: float
    mean_absolute_error_interval: tuple[float, float]
    mean_error: float = Field(description="The bias.")
    mean_error_interval: tuple[float, float]
    root_mean_square_error: float
    limits_of_agreement: tuple[float, float] = Field(description="Bland and Altman's: the bias ± 1.96 deviations.")
    r_squared: float
    error_of_the_median: float = Field(description="The mean absolute error of always answering the median.")
    coverage: Share | None = Field(description="Intervals that hold the true value, if the model gives intervals.")

    def in_words(self) -> str:
        def with_interval(value: float, ends: tuple[float, float]) -> str:
            return f"{number(value)} ({number(ends[0])} to {number(ends[1])})"

        held = f", and {self.coverage.mean:.0%} of the intervals hold the truth" if self.coverage else ""
        return (
            f"mean absolute error {with_interval(self.mean_absolute_error, self.mean_absolute_error_interval)}, "
            f"mean error {with_interval(self.mean_error, self.mean_error_interval)}, R² {self.r_squared:.3f}{held}"
        )


class Errors(BaseModel):
    images: int
    values: dict[str, ValueErrors]


def r_squared(truth: Floats, values: Floats, weights: Indices) -> float:
    """The share of the truth's variance that the values explain. It is 0 where the truth does not vary."""
    variance = weights @ (truth - weights @ truth / weights.sum()) ** 2
    return float(1 - weights @ (values - truth) ** 2 / variance) if variance else 0.0


def measure_errors(
    names: Sequence[str], truth: Floats, values: Floats, margins: Sequence[float], groups: NDArray[Any] | None
) -> Errors:
    """Of [N, K] arrays, with 95% bootstrap intervals. `margins` is empty, or has each interval's half-width."""
    members = np.arange(len(truth)) if groups is None else groups

    def of_one(at: int) -> ValueErrors:
        errors = values[:, at] - truth[:, at]
        both = np.stack([np.abs(errors), errors])
        absolute, signed = interval(lambda weights: both @ weights / weights.sum(), members).tolist()
        spread = _AGREEMENT * errors.std(ddof=min(1, len(errors) - 1))
        return ValueErrors(
            mean_absolute_error=both[0].mean(),
            mean_absolute_error_interval=absolute,
            mean_error=errors.mean(),
            mean_error_interval=signed,
            root_mean_square_error=np.sqrt((errors**2).mean()),
            limits_of_agreement=(errors.mean() - spread, errors.mean() + spread),
            r_squared=r_squared(truth[:, at], values[:, at], np.ones(len(truth), int)),
            error_of_the_median=np.abs(truth[:, at] - np.median(truth[:, at])).mean(),
            coverage=share_of(both[0] <= margins[at], members) if margins else None,
        )

    return Errors(images=len(truth), values={name: of_one(at) for at, name in enumerate(names)})
