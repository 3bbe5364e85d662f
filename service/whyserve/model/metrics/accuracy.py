"""Accuracy, with intervals that respect groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from whyserve.core.results import optional
from whyserve.core.types import Floats, Indices
from whyserve.model.metrics.bootstrap import interval


class FindingScores(BaseModel):
    """Over the images where the finding is known. The rates are at its threshold."""

    positives: int
    negatives: int
    auc: float
    auc_interval: tuple[float, float]
    sensitivity: float
    sensitivity_interval: tuple[float, float]
    specificity: float
    specificity_interval: tuple[float, float]


class Accuracy(BaseModel):
    """For a multi-label model, each accuracy is the mean of the findings' own."""

    images: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float  # the mean recall of the classes that are present
    balanced_accuracy_interval: tuple[float, float]
    findings: dict[str, FindingScores] | None = optional("Multi-label: those that are both present and absent.")


def perfect_interval(groups: NDArray[Any]) -> tuple[float, float]:
    """Where all is right, so is every resample. This is the exact binomial bound over the groups instead."""
    return 0.025 ** (1 / len(np.unique(groups))), 1.0


def measure(labels: Indices, predicted: Indices, groups: NDArray[Any] | None = None) -> Accuracy:
    """The plain and the balanced accuracy, with 95% bootstrap intervals over the groups."""
    groups = np.arange(len(labels)) if groups is None else groups
    classes = np.unique(labels, return_inverse=True)[1]
    correct = labels == predicted

    def both(weights: Indices) -> Floats:
        seen, right = np.bincount(classes, weights), np.bincount(classes, weights * correct)
        return np.array([right.sum() / seen.sum(), (right[seen > 0] / seen[seen > 0]).mean()])

    plain, balanced = both(np.ones_like(classes))
    intervals = interval(both, groups).tolist()
    if correct.all():
        intervals = [perfect_interval(groups)] * 2
    return Accuracy(
        images=len(labels),
        accuracy=plain,
        accuracy_interval=intervals[0],
        balanced_accuracy=balanced,
        balanced_accuracy_interval=intervals[1],
    )
