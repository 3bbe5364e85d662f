"""How well a network's scores agree with a data set's labels, and whether one set of scores clearly beats another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import log_softmax

from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset, place_of
from whyserve.model.metrics.bootstrap import interval
from whyserve.model.metrics.calibration import fit_platt, fit_temperature
from whyserve.model.metrics.errors import r_squared
from whyserve.model.metrics.findings import UNKNOWN, weighted_auc
from whyserve.model.tasks import Classification

Statistic = Callable[[Indices], float]  # of how often each image is drawn

# As shares of the way from chance to a perfect score. Between the two, the images must show that it is above chance.
_NEAR_CHANCE, _FAR_FROM_CHANCE = 0.15, 0.5
_FEWEST_GROUPS = 10  # With fewer, a bootstrap is sure of what it cannot know.


def labelled_as(data: Dataset, labels: Sequence[str]) -> Dataset | None:
    """The images whose classes the model has, in its numbering. None if they cannot tell a good model from a bad."""
    if not isinstance(data.task, Classification):
        return data.in_classes("The model", labels) if np.ptp(data.labels, axis=0).all() else None
    places = [place_of(name, labels) for name in data.classes]
    if set(places) == {None}:  # Classes that are only numbers are the model's own indices.
        places = [int(name) if name.isdecimal() and int(name) < len(labels) else None for name in data.classes]
        if None in places:
            return None
    kept = [at for at, place in enumerate(places) if place is not None]
    renamed = tuple(labels[place] for place in places if place is not None)
    if data.is_multi_label:
        data = replace(data, labels=data.labels[:, kept], classes=renamed)
    else:
        data = data.select(np.isin(data.labels, kept))
        data = replace(data, labels=np.searchsorted(kept, data.labels), classes=renamed)
    data = data.in_classes("The model", labels)
    return data if _contrasted(data).any() else None


def _contrasted(data: Dataset) -> Indices:
    """[classes]: whether the data has images both with and without it."""
    return (data.indicators == 1).any(0) & (data.indicators == 0).any(0)


def agreement_for(data: Dataset) -> "Agreement":
    return ClassAgreement(data) if isinstance(data.task, Classification) else ValueAgreement(data)


class Agreement(ABC):
    """A score runs from `chance` to 1."""

    name: str
    chance: float

    def __init__(self, data: Dataset) -> None:
        self._data, self._once = data, np.ones(len(data), int)
        self._groups = np.arange(len(data)) if data.groups is None else data.groups

    def score(self, logits: Floats) -> float:
        return self._score(logits)(self._once)

    def loss(self, logits: Floats) -> float:
        """After calibration. It tells apart scores that give nearly the same classes."""
        return float(self._losses(logits).mean())

    def is_near_chance(self, logits: Floats) -> bool:
        skill = (self.score(logits) - self.chance) / (1 - self.chance)
        if not _NEAR_CHANCE <= skill < _FAR_FROM_CHANCE:
            return skill < _NEAR_CHANCE
        return not interval(self._score(logits), self._groups)[0] > self.chance

    def scores_higher(self, logits: Floats, others: Floats, margin: float = 0) -> bool:
        """Whether the score is higher by over the margin, and by more than the choice of patients could explain."""
        first, second = self._score(logits), self._score(others)
        return self._is_surely_over(lambda weights: first(weights) - second(weights), margin)

    def fits_better(self, logits: Floats, others: Floats, margin: float) -> bool:
        """Whether the loss is lower by over the margin, and by more than the choice of patients could explain."""
        gains = self._losses(others) - self._losses(logits)
        return self._is_surely_over(lambda weights: weights @ gains / weights.sum(), margin)

    def _is_surely_over(self, gain: Statistic, margin: float) -> bool:
        enough = len(np.unique(self._groups)) >= _FEWEST_GROUPS
        return bool(enough and gain(self._once) > margin and interval(gain, self._groups)[0] > 0)

    @abstractmethod
    def best_order(self, logits: Floats) -> Indices:
        """[labels]: the output that suits each label best. Labels that the data lacks stay where they can."""

    @abstractmethod
    def _score(self, logits: Floats) -> Statistic: ...

    @abstractmethod
    def _losses(self, logits: Floats) -> Floats:
        """[N], in nats."""


class ValueAgreement(Agreement):
    name, chance = "mean R²", 0.0

    def best_order(self, logits: Floats) -> Indices:
        gains = [[max(0, r_squared(truth, each, self._once)) for each in logits.T] for truth in self._data.labels.T]
        return linear_sum_assignment(gains + 1e-6 * np.eye(len(gains)), maximize=True)[1]

    def _score(self, logits: Floats) -> Statistic:
        pairs = list(zip(self._data.labels.T, logits.T, strict=True))
        return lambda weights: max(-1, float(np.mean([r_squared(*pair, weights) for pair in pairs])))

    def _losses(self, logits: Floats) -> Floats:
        """Under a Laplace distribution that is fitted to the errors."""
        errors = np.abs(logits - self._data.labels) + 1e-12
        return (errors / errors.mean(0) + np.log(errors.mean(0))).mean(1)


class ClassAgreement(Agreement):
    """The score is the balanced accuracy, or for several findings their mean AUC, which needs no thresholds."""

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self._classes = np.flatnonzero(_contrasted(data))
        self.name = "mean AUC" if data.is_multi_label else "balanced accuracy"
        self.chance = 0.5 if data.is_multi_label else 1 / len(self._classes)

    def best_order(self, logits: Floats) -> Indices:
        count, truth = logits.shape[1], self._data.indicators
        gains = 1e-6 * np.eye(count)
        for label in self._classes:
            if self._data.is_multi_label:
                gains[label] += [weighted_auc(truth[:, label], column)(self._once) for column in logits.T]
            else:
                answers = logits[truth[:, label] == 1].argmax(1)
                gains[label] += np.bincount(answers, minlength=count) / len(answers)
        return linear_sum_assignment(gains, maximize=True)[1]

    def _score(self, logits: Floats) -> Statistic:
        labels = self._data.labels
        if self._data.is_multi_label:
            areas = [weighted_auc(labels[:, at], logits[:, at]) for at in self._classes]
            return lambda weights: _mean([area(weights) for area in areas])
        is_right = logits.argmax(1) == labels

        def balanced_accuracy(weights: Indices) -> float:
            seen, right = np.bincount(labels, weights), np.bincount(labels, weights * is_right)
            return float((right[seen > 0] / seen[seen > 0]).mean())

        return balanced_accuracy

    def _losses(self, logits: Floats) -> Floats:
        labels = self._data.labels
        if not self._data.is_multi_label:
            return -log_softmax(logits / fit_temperature(logits, labels), 1)[np.arange(len(labels)), labels]
        temperature, shifts = fit_platt(logits, labels)
        losses = np.logaddexp(0, np.where(labels == 1, -1, 1) * (logits / temperature + shifts))
        return (losses * (labels != UNKNOWN))[:, self._classes].mean(1)


def _mean(values: list[float]) -> float:
    """A resample may lack a rare finding."""
    known = [each for each in values if not np.isnan(each)]
    return float(np.mean(known)) if known else np.nan
