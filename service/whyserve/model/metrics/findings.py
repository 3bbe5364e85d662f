"""Multi-label metrics, and the choice of thresholds. Truth is [N, K]: 1 present, 0 absent, UNKNOWN left out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.types import Floats, Indices
from whyserve.model.metrics.accuracy import Accuracy, FindingScores, perfect_interval
from whyserve.model.metrics.bootstrap import interval

UNKNOWN = -1
FEWEST_FOR_THRESHOLD = 5  # positives, and negatives


def youden_cut(scores: Floats, truth: Indices) -> float | None:
    """The score that maximises sensitivity + specificity, midway between two images'. None with too few images."""
    positive, negative = np.sort(scores[truth == 1]), np.sort(scores[truth == 0])
    levels = np.unique(scores[truth != UNKNOWN]).astype(float)
    if min(len(positive), len(negative)) < FEWEST_FOR_THRESHOLD or len(levels) < 2:
        return None
    cuts = (levels[1:] + levels[:-1]) / 2
    gains = np.searchsorted(negative, cuts) / len(negative) - np.searchsorted(positive, cuts) / len(positive)
    return float(cuts[gains.argmax()]) if gains.max() > 0 else None


def measure_findings(
    names: Sequence[str], truth: Indices, scores: Floats, called: NDArray[np.bool_], groups: NDArray[Any] | None
) -> Accuracy:
    """Each finding's metrics, with 95% intervals. `scores` rank the images, and `called` is the model's answer."""
    groups = np.arange(len(truth)) if groups is None else groups
    rates = [_rates(*columns) for columns in zip(truth.T, scores.T, called.T, strict=True)]

    def everything(weights: Indices) -> Floats:
        table = np.array([each(weights) for each in rates])  # [K, 4]
        return np.array([_mean(table[:, 3]), _mean(_mean(table[:, 1:3].T)), *table[:, :3].ravel()])

    values = everything(np.ones(len(truth), int))
    defined, intervals = ~np.isnan(values), np.zeros((len(values), 2))
    intervals[defined] = interval(lambda weights: everything(weights)[defined], groups)

    def score(key: str, at: int, rows: NDArray[np.bool_]) -> dict[str, Any]:
        certain = perfect_interval(groups[rows])[0]  # Where all is right, or all wrong, so is every resample.
        return {
            key: values[at],
            f"{key}_interval": {1: (certain, 1), 0: (0, 1 - certain)}.get(values[at], intervals[at]),
        }

    findings, known = {}, (truth != UNKNOWN).any(1)
    for number, (name, column) in enumerate(zip(names, truth.T, strict=True)):
        at, positive, negative = 2 + 3 * number, column == 1, column == 0
        if defined[at]:
            findings[name] = FindingScores(
                positives=positive.sum(),
                negatives=negative.sum(),
                **score("auc", at, min(positive, negative, key=np.sum)),
                **score("sensitivity", at + 1, positive),
                **score("specificity", at + 2, negative),
            )
    return Accuracy(
        images=len(truth), **score("accuracy", 0, known), **score("balanced_accuracy", 1, known), findings=findings
    )


def balanced_accuracy(truth: Indices, called: NDArray[np.bool_], is_multi_label: bool) -> Callable[[Any], float]:
    """As a function of the images' weights: the mean sensitivity. For findings, the specificities count too."""
    is_used = (truth != UNKNOWN).any(0) if is_multi_label else (truth == 1).any(0)
    truth, called = truth[:, is_used], called[:, is_used]
    sides = [truth == 1, truth == 0] if is_multi_label else [truth == 1]
    members, rights = np.array(sides, float), np.array(sides & (called == (truth == 1)), float)
    return lambda weights: float(_mean(_mean(_ratio(weights @ rights, weights @ members))))


def weighted_auc(truth: Indices, scores: Floats) -> Callable[[Indices], float]:
    """One finding's AUC, as a function of the images' weights. NaN without both positives and negatives."""
    rates = _rates(truth, scores, np.zeros(len(truth), bool))
    return lambda weights: rates(weights)[0]


def _rates(truth: Indices, scores: Floats, called: NDArray[np.bool_]) -> Callable[[Indices], list[float]]:
    """One finding's AUC, sensitivity, specificity and accuracy, as a function of the images' weights."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def weighted(weights: Indices) -> list[float]:
        positive, negative = weights * (truth == 1), weights * (truth == 0)
        hits, rejections, positives, negatives = positive @ called, negative @ ~called, positive.sum(), negative.sum()
        tied = np.bincount(ranks, negative)
        wins = np.bincount(ranks, positive) @ (tied.cumsum() - tied / 2)
        parts = np.array([wins, hits, rejections, hits + rejections])
        return _ratio(parts, np.array([positives * negatives, positives, negatives, positives + negatives])).tolist()

    return weighted


def _mean(values: Floats) -> Floats:
    """Over the first axis, of what is not NaN."""
    return _ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))


def _ratio(parts: NDArray[Any], wholes: NDArray[Any]) -> Floats:
    with np.errstate(invalid="ignore"):
        return parts / wholes
