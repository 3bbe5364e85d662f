"""Accuracy, with intervals that respect groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from whyserve.metrics.bootstrap import interval
from whyserve.schema.arrays import Floats, Indices


class Accuracy(BaseModel):
    images: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float  # the mean recall of the classes that are present
    balanced_accuracy_interval: tuple[float, float]


def measure(labels: Indices, predicted: Indices, groups: NDArray[Any] | None = None) -> Accuracy:
    """Both accuracies, with 95% bootstrap intervals over the groups."""
    groups = np.arange(len(labels)) if groups is None else groups
    classes = np.unique(labels, return_inverse=True)[1]
    correct = labels == predicted

    def both(weights: Indices) -> Floats:
        seen, right = np.bincount(classes, weights), np.bincount(classes, weights * correct)
        return np.array([right.sum() / seen.sum(), (right[seen > 0] / seen[seen > 0]).mean()])

    plain, balanced = both(np.ones_like(classes))
    intervals = interval(both, groups).tolist()
    if correct.all():  # Every resample is perfect too, so take the exact binomial bound over the groups.
        intervals = [[0.025 ** (1 / len(np.unique(groups))), 1.0]] * 2
    return Accuracy(
        images=len(labels),
        accuracy=plain,
        accuracy_interval=intervals[0],
        balanced_accuracy=balanced,
        balanced_accuracy_interval=intervals[1],
    )
