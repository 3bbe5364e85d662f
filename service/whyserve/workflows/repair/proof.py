"""Measuring a model against what a repair aims at, on scans that it did not train on.

Accuracy on the scans as they are cannot judge a repair: the shortcut is in them, and helps. So the judge is the fair
accuracy, on scans in which the shortcut says nothing of the class.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from whyserve.core.types import Floats, Indices, Mask, Rows
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import levels
from whyserve.images.preprocessing import Preprocessing
from whyserve.model.metrics.bootstrap import interval, weighted_mean
from whyserve.model.metrics.findings import balanced_accuracy
from whyserve.model.tasks import Classification
from whyserve.workflows.repair.aims import Aims
from whyserve.workflows.shortcuts.effects import THRESHOLD, find_confounds, rate_difference
from whyserve.workflows.shortcuts.search import as_input, as_picture

Statistic = Callable[[Indices], float]  # of how often each scan is drawn

TOLERATED_LOSS = 0.02  # of fair accuracy, for a shortcut that is gone
_BEYOND_CHANCE = 0.05


class Change(BaseModel):
    """One figure before and after. The interval is that of their difference, over patients."""

    name: str
    before: float
    after: float
    interval: tuple[float, float]

    def in_words(self) -> str:
        low, high = self.interval
        return f"{self.name}: {self.before:.3f} before, {self.after:.3f} after (a change of {low:+.3f} to {high:+.3f})"


class Proof(BaseModel):
    """As a repaired bundle's `metrics.repair` holds it."""

    trained: str
    images: int
    patients: int
    effects: list[Change]
    fair_accuracy: Change
    accuracy: Change
    chance: float  # the balanced accuracy of guessing

    def in_words(self) -> list[str]:
        return [each.in_words() for each in (*self.effects, self.fair_accuracy, self.accuracy)]

    @property
    def failure(self) -> str | None:
        """Why the repaired model is worse, if it is."""
        fair = self.fair_accuracy
        if fair.after < fair.before - TOLERATED_LOSS:
            return f"its fair accuracy fell from {fair.before:.3f} to {fair.after:.3f}"
        if fair.after < self.chance + _BEYOND_CHANCE:  # A model that gives one answer has no shortcut either.
            return f"its fair accuracy of {fair.after:.3f} is no more than guessing gives"
        if grown := [each for each in self.effects if each.after > max(each.before, THRESHOLD)]:
            return f"an effect rose from {grown[0].before:.2f} to {grown[0].after:.2f}"
        if fair.after < fair.before and not any(each.after < each.before >= THRESHOLD for each in self.effects):
            return (
                f"its fair accuracy fell from {fair.before:.3f} to {fair.after:.3f}, and it lost no shortcut for that"
            )
        return None


class Statistics(NamedTuple):
    effects: dict[str, Statistic]  # by name
    fair_accuracy: Statistic
    accuracy: Statistic


class Examination:
    """Held-out scans in several views: as they are, all with each shortcut, and all with it taken away."""

    def __init__(self, data: Dataset, aims: Aims, steps: Preprocessing, everything: Dataset) -> None:
        """`everything` is the whole data set, which shows what the columns' levels go with."""
        self.data, self._aims, self.views = data, aims, list[Rows]([data.images])
        self._lacking: list[Mask] = []
        for shortcut in aims.shortcuts:
            pictures = as_picture(steps, data.images[:])
            self._lacking.append(lacking := ~np.array(list(map(shortcut.bears, pictures))))
            given = [shortcut.tried_on(each, row) if lacking[row] else each for row, each in enumerate(pictures)]
            self.views.append(np.stack([as_input(steps, each) for each in given]))
            if shortcut.can_be_taken:
                rng = np.random.default_rng(0)
                self.views.append(np.stack([as_input(steps, shortcut.take(each, rng)) for each in given]))
        self._confounds = find_confounds(everything, {name: levels(everything.metadata[name]) for name in aims.columns})

    def statistics(self, task: Classification, logits: list[Floats]) -> Statistics:
        """Of a model's logits for each view."""
        data, (plain, *others) = self.data, map(task.called, logits)
        views, effects = iter(others), {}
        for shortcut, lacking in zip(self._aims.shortcuts, self._lacking, strict=True):
            turned = (next(views) & ~plain)[:, shortcut.label]
            if (rows := lacking & (data.indicators[:, shortcut.label] == 0)).any():
                effects[f"The effect of {shortcut.in_words()}, for {data.classes[shortcut.label]}"] = weighted_mean(
                    turned, rows
                )
            if shortcut.can_be_taken:
                next(views)
        for each in self._confounds:
            bearers = np.char.lower(np.char.strip(data.metadata[each.column])) == each.level.lower()
            if found := rate_difference(data, each.label, bearers, plain[:, each.label]):
                effects[f"The effect of {each.column} = {each.level}, for {data.classes[each.label]}"] = found
        cells = self._aims.cells(data)
        # Within a class, each level of the columns weighs alike.
        shares = 1 / np.bincount(cells)[cells] if self._aims.columns else 1
        scores = [balanced_accuracy(data.indicators, called, data.is_multi_label) for called in (plain, *others)]
        return Statistics(
            effects,
            lambda weights: float(np.mean([score(weights * shares) for score in scores[1:] or scores])),
            scores[0],
        )

    def prove(self, before: Statistics, after: Statistics, trained: str) -> Proof:
        def change(name: str, old: Statistic, new: Statistic) -> Change:
            ends, once = interval(lambda weights: new(weights) - old(weights), patients), np.ones(len(patients), int)
            return Change(name=name, before=old(once), after=new(once), interval=ends.tolist())

        patients, columns = self.data.patients, self._aims.columns
        ways = ["the shortcut is the same in every class"] * bool(self._aims.shortcuts)
        ways += [f"each {' and '.join(columns)} weighs alike"] * bool(columns)
        return Proof(
            trained=trained,
            chance=1 / (2 if self.data.is_multi_label else len(set(self.data.strata.tolist()))),
            images=len(patients),
            patients=len(set(patients.tolist())),
            effects=[change(name, old, after.effects[name]) for name, old in before.effects.items()],
            fair_accuracy=change(
                f"Fair accuracy, where {' and '.join(ways)}", before.fair_accuracy, after.fair_accuracy
            ),
            accuracy=change("Balanced accuracy on the scans as they are", before.accuracy, after.accuracy),
        )
