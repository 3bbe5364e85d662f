"""Making probabilities honest, and measuring whether they are."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from whyserve.core.types import Floats, Indices
from whyserve.model.metrics.bootstrap import interval
from whyserve.model.metrics.findings import UNKNOWN

FEWEST_IMAGES = 30
COVERAGE = 0.9
_BINS = 10
_LOG_TEMPERATURES = (math.log(0.05), math.log(100))


def fit_temperature(logits: Floats, truth: Indices) -> float:
    """Temperature scaling (Guo et al. 2017), on [N, K] logits and [N] classes.

    The targets are Platt's, a little short of 0 and 1. Otherwise a sample with no mistake would give certainty.
    """
    doubt = 1 / (len(truth) + 2)
    targets = np.where(truth[:, None] == np.arange(logits.shape[1]), 1 - doubt, doubt / (logits.shape[1] - 1))

    def loss(log_temperature: float) -> float:
        return float(-(targets * scipy.special.log_softmax(logits / np.exp(log_temperature), 1)).sum())

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=_LOG_TEMPERATURES, method="bounded").x))


def fit_platt(logits: Floats, truth: Indices) -> tuple[float, list[float]]:
    """One temperature and a shift for each finding (Platt 1999), on [N, K] logits and truth.

    A finding that is never present, or never absent, says nothing of either, and keeps a shift of 0.
    """
    positives, negatives = (truth == 1).sum(0), (truth == 0).sum(0)
    targets = np.where(truth == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    known, logits = (truth != UNKNOWN) & (positives > 0) & (negatives > 0), logits.astype(float)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        scaled = logits / np.exp(parameters[0])
        errors = known * (scipy.special.expit(shifted := scaled + parameters[1:]) - targets)
        value = (known * (np.logaddexp(0, shifted) - targets * shifted)).sum()
        return value, np.array([-(errors * scaled).sum(), *errors.sum(0)])

    bounds = [_LOG_TEMPERATURES, *[(None, None)] * logits.shape[1]]
    found = scipy.optimize.minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    return float(np.exp(found[0])), found[1:].tolist()


def set_threshold(true_probabilities: Floats, coverage: float = COVERAGE) -> float:
    """Split conformal prediction: a new image's true class reaches this probability with the chance `coverage`."""
    allowed_misses = math.floor((len(true_probabilities) + 1) * (1 - coverage) + 1e-9)
    return float(np.sort(true_probabilities)[allowed_misses - 1]) if allowed_misses else 0.0


def interval_margin(errors: Floats) -> float:
    """Split conformal prediction: a new image's absolute error is within this with the chance `COVERAGE`."""
    return float(np.sort(errors)[min(len(errors), math.ceil((len(errors) + 1) * COVERAGE - 1e-9)) - 1])


class Bin(BaseModel):
    count: int
    confidence: float = Field(description="The mean probability.")
    frequency: float = Field(description="How often that answer was right.")


class Reliability(BaseModel):
    error: float = Field(description="The expected calibration error, over ten bins of equal width.")
    error_interval: tuple[float, float]
    mean_confidence: float
    bins: list[Bin] = Field(description="Those that are not empty.")


def reliability(confidences: Floats, right: NDArray[np.bool_], groups: NDArray[Any]) -> Reliability:
    """Of [N] answers, with a 95% bootstrap interval over their groups."""
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)

    def error(weights: Indices) -> float:
        return float(np.abs(np.bincount(bins, weights * (confidences - right))).sum() / weights.sum())

    return Reliability(
        error=error(np.ones(len(bins), int)),
        error_interval=interval(error, groups).tolist(),
        mean_confidence=confidences.mean(),
        bins=[
            Bin(count=members.sum(), confidence=confidences[members].mean(), frequency=right[members].mean())
            for members in np.unique(bins)[:, None] == bins
        ],
    )
