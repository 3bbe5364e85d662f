"""How much a shortcut matters to a model: the share of the other classes' scans that it turns into its class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from whyserve.core.types import Indices, Mask
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import Levels
from whyserve.model.metrics.bootstrap import Share, interval, share_of
from whyserve.workflows.shortcuts.shortcut import (
    FEWEST_PATIENTS,
    SAME_SCANS,
    Shortcut,
    excess,
    labels_to_search,
    overlap,
    patients_in,
)

THRESHOLD = 0.1  # the effect that makes a finding
_RECIPIENTS = 300


class Effect(NamedTuple):
    share: Share
    is_finding: bool


class Trial(NamedTuple):
    shortcut: Shortcut
    rows: Indices  # the scans that were given it: of other classes, and without it
    turned: Indices  # those that then got its class, and did not before
    effect: Effect


def tried_findings(
    shortcuts: list[Shortcut], data: Dataset, called: Mask, answers: Callable[[Shortcut, Indices], Mask]
) -> list[Trial]:
    """A trial of each, strongest first. `called` is the model's [N, classes] answers for the searched scans, and
    `answers` gives them for some rows once those have a shortcut."""
    trials = []
    for each in shortcuts:
        rows = np.flatnonzero((data.indicators[: len(each.bearers), each.label] == 0) & ~each.bearers)[:_RECIPIENTS]
        before, after = called[rows, each.label], answers(each, rows)[:, each.label]
        trials.append(Trial(each, rows, rows[after & ~before], effect_of(before, after, data.patients[rows])))
    return sorted(trials, key=lambda trial: -trial.effect.share.mean)


def effect_of(before: Mask, after: Mask, groups: np.ndarray) -> Effect:
    """Of whether each recipient got the class. A finding also needs clearly more answers to turn to it than from it,
    since any change tips some answers that were close."""
    share, net = share_of(after & ~before, groups), after.astype(float) - before
    least = interval(lambda weights: weights @ net / weights.sum(), groups)[0]
    return Effect(share, bool(share.mean >= THRESHOLD and least > THRESHOLD / 2))


class Confound(NamedTuple):
    """A level of a metadata column, such as one site, that has more than its share of a class."""

    column: str
    level: str
    label: int
    bearers: Mask


def find_confounds(data: Dataset, columns: dict[str, Levels]) -> list[Confound]:
    return [
        Confound(column, level, label, bearers)
        for column, found in columns.items()
        for code, level in enumerate(found.names)
        for label in labels_to_search(data)
        if excess(data, label, bearers := found.codes == code)
    ]


def goes_with(confound: Confound, shortcut: Shortcut) -> bool:
    """Whether the scans of that level are, by and large, the ones with the shortcut."""
    return overlap(confound.bearers[: len(shortcut.bearers)], shortcut.bearers) >= SAME_SCANS


def observed_findings(
    confounds: list[Confound], shortcuts: list[Shortcut], data: Dataset, called: Mask
) -> list[tuple[Confound, Share]]:
    """Each column's strongest confound, if that makes a finding and none of these shortcuts accounts for it."""
    strongest: dict[str, tuple[Confound, Share]] = {}
    explained = {each.column for each in confounds if any(goes_with(each, shortcut) for shortcut in shortcuts)}
    for each in (each for each in confounds if each.column not in explained):
        if difference := rate_difference(data, each.label, each.bearers, called[:, each.label]):
            share = Share(
                mean=difference(np.ones(len(data), int)), interval=interval(difference, data.patients).tolist()
            )
            to_beat = strongest[each.column][1].mean if each.column in strongest else THRESHOLD
            if share.mean >= to_beat and share.interval[0] > THRESHOLD / 2:
                strongest[each.column] = each, share
    return list(strongest.values())


def rate_difference(data: Dataset, label: int, bearers: Mask, called: Mask) -> Callable[[Indices], float] | None:
    """A site cannot be given to a scan. So its effect is how much more often the other classes' scans are `called` the
    class if they are of that site, within each true class (Mantel and Haenszel).

    It is a function of the scans' weights, or None with too few patients on a side.
    """
    others = data.indicators[:, label] == 0
    if min(patients_in(data, others & bearers), patients_in(data, others & ~bearers)) < FEWEST_PATIENTS:
        return None
    cells, size = 2 * data.strata + bearers, 2 * (data.strata.max() + 1)

    def difference(weights: Indices) -> float:
        counts, calls = (np.bincount(cells, weights * each, size).reshape(-1, 2) for each in (others, others & called))
        totals = counts.sum(1).clip(min=1)
        weight = (counts.prod(1) / totals).sum()
        return ((calls[:, 1] * counts[:, 0] - calls[:, 0] * counts[:, 1]) / totals).sum() / weight if weight else np.nan

    return None if np.isnan(difference(np.ones(len(data), int))) else difference
