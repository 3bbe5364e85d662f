"""An evaluation's figures as functions of the scans' weights, so that any subgroup or resample can be measured."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Floats, Indices, Mask
from whyserve.core.verdict import number
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.bootstrap import weighted_mean
from whyserve.model.metrics.findings import UNKNOWN, balanced_accuracy, weighted_auc
from whyserve.model.tasks import Classification, Task


class Statistic(NamedTuple):
    name: str
    of: Callable[[Indices], float]  # NaN where the weights leave it undefined
    counted: Mask  # [N]: the scans that it rests on
    values: Mask | None = None  # [N], if it is the share of those scans for which this holds
    is_better_high: bool = True
    is_main: bool = False  # It says whether one model is worse than another.
    words: str = ""  # that lead up to its value, if it can name a worst group

    @classmethod
    def share(cls, name: str, values: Mask, counted: Mask | None, words: str = "") -> "Statistic":
        counted = np.ones(len(values), bool) if counted is None else counted
        return cls(name, weighted_mean(values, counted), counted, values, words=words)


def statistics_of(task: Task, logits: Floats, data: Dataset) -> list[Statistic]:
    return _of_classes(task, logits, data) if isinstance(task, Classification) else _of_values(task, logits, data)


def speller(has_classes: bool) -> Callable[[float], str]:
    """A classifier's figures all lie between -1 and 1. A regression's have the value's own scale."""
    return "{:.3f}".format if has_classes else number


def _of_classes(task: Classification, logits: Floats, data: Dataset) -> list[Statistic]:
    truth, called, chances = data.indicators, task.called(logits), task.scores(logits)
    everyone = np.ones(len(data), bool)
    found = [
        Statistic("Balanced accuracy", balanced_accuracy(truth, called, data.is_multi_label), everyone, is_main=True)
    ]
    if not data.is_multi_label:
        found.append(Statistic.share("Accuracy", task.is_right(logits, data.labels), None))
    for at in np.flatnonzero((truth == 1).any(0)).tolist():
        name, column = data.classes[at], truth[:, at]
        # Where each scan has one class, a false call is another class's miss, and counts there.
        absent = f"{name} is rightly ruled out in" * data.is_multi_label
        found += [
            Statistic.share(f"Sensitivity for {name}", called[:, at], column == 1, f"{name} is found in"),
            Statistic.share(f"Specificity for {name}", ~called[:, at], column == 0, absent),
            Statistic(f"AUC for {name}", weighted_auc(column, chances[:, at]), column != UNKNOWN),
        ]
    if task.prediction_set(logits[0]) is not None:
        sets = (task.prediction_set(each) or () for each in logits)
        holds = np.array([label in each for label, each in zip(data.labels.tolist(), sets, strict=True)])
        found.append(Statistic.share("Prediction sets that hold the class", holds, None))
    return found


def _of_values(task: Task, logits: Floats, data: Dataset) -> list[Statistic]:
    everyone, found = np.ones(len(data), bool), []
    for name, errors in zip(data.classes, (task.scores(logits) - data.labels).T, strict=True):
        size, words = weighted_mean(np.abs(errors), everyone), f"the mean absolute error of {name} is"
        found += [
            Statistic(f"Mean absolute error of {name}", size, everyone, None, False, True, words),
            Statistic(f"Mean error of {name}", weighted_mean(errors, everyone), everyone),
        ]
    return found
