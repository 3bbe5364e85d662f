"""An evaluation's figures for each level of a metadata column, and the group in which the model does worst."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.stats import beta

from whyserve.core.types import Floats, Indices, Mask
from whyserve.core.verdict import number
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import Levels
from whyserve.model.metrics.bootstrap import interval, share_of
from whyserve.model.metrics.calibration import reliability
from whyserve.model.tasks import Classification, Task
from whyserve.workflows.evaluation.diagnostic import stated_chances
from whyserve.workflows.evaluation.statistics import Statistic, statistics_of

NOT_GIVEN = "(not given)"
_FEWEST_FOR_BOOTSTRAP = 20  # patients. With fewer, resamples vary too little, and a share gets the exact interval.
_FEWEST_FOR_INTERVAL = 5
_ALSO_NAMED = 3


class Estimate(BaseModel):
    value: float
    interval: tuple[float, float] | None = Field(description="None with under five patients, unless it is a share.")
    images: int = Field(description="That it counts.")


class Subgroup(BaseModel):
    level: str
    images: int
    patients: int
    figures: dict[str, Estimate] = Field(description="By name, such as `Sensitivity for DRUSEN`.")


class WorstGroup(BaseModel):
    column: str
    level: str
    figure: str
    here: Estimate
    elsewhere: Estimate
    is_clear: bool = Field(description="The two intervals do not overlap.")
    summary: str


class Subgroups(BaseModel):
    worst: WorstGroup | None
    also_behind: list[WorstGroup] = Field(description="The next worst, of those that are clearly behind.")
    columns: dict[str, list[Subgroup]]


class _Candidate(NamedTuple):
    shortfall: float  # how far even its interval's better end lies behind the other scans
    group: WorstGroup


def by_subgroup(
    task: Task, logits: Floats, unfamiliar: Mask | None, data: Dataset, columns: dict[str, Levels]
) -> Subgroups:
    statistics, found, candidates = statistics_of(task, logits, data), dict[str, list[Subgroup]](), list[_Candidate]()
    statistics += [] if unfamiliar is None else [Statistic.share("Warned of as unfamiliar", unfamiliar, None)]
    for column, levels in columns.items():
        found[column] = []
        for level, rows in _members(levels):
            figures = {each.name: estimate for each in statistics if (estimate := _estimate(each, rows, data))}
            if isinstance(task, Classification) and (error := _calibration(task, logits[rows], data.select(rows))):
                figures["Expected calibration error"] = error
            patients = len(set(data.patients[rows].tolist()))
            found[column].append(Subgroup(level=level, images=rows.sum(), patients=patients, figures=figures))
            candidates += [
                candidate
                for each in statistics
                if each.words and each.name in figures
                if (candidate := _against_the_rest(column, level, each, figures[each.name], rows, data))
            ]
    ranked = [each.group for each in sorted(candidates, key=lambda each: -each.shortfall)]
    also = [each for each in ranked[1 : 1 + _ALSO_NAMED] if each.is_clear]
    return Subgroups(worst=next(iter(ranked), None), also_behind=also, columns=found)


def _members(levels: Levels) -> Iterator[tuple[str, Mask]]:
    for code, name in (*enumerate(levels.names), (-1, NOT_GIVEN)):
        if (rows := levels.codes == code).any():
            yield name, rows


def _estimate(statistic: Statistic, rows: Mask, data: Dataset) -> Estimate | None:
    """None where these scans do not define it, as a sensitivity without the class."""
    rows = rows & statistic.counted
    if not rows.any() or np.isnan(value := statistic.of(rows.astype(int))):
        return None
    groups = data.patients[rows]
    patients, ends = len(set(groups.tolist())), None
    if statistic.values is not None:
        is_few = patients < _FEWEST_FOR_BOOTSTRAP
        ends = _exact(value, patients) if is_few else share_of(statistic.values[rows], groups).interval
    elif patients >= _FEWEST_FOR_INTERVAL:
        ends = tuple(interval(_within(statistic, rows), groups).tolist())
    return Estimate(value=value, interval=ends, images=rows.sum())


def _within(statistic: Statistic, rows: Mask) -> Callable[[Indices], float]:
    everyone = np.zeros(len(rows), int)

    def of(weights: Indices) -> float:
        everyone[rows] = weights
        return statistic.of(everyone)

    return of


def _exact(share: float, patients: int) -> tuple[float, float]:
    """Clopper and Pearson's interval, with each patient as one draw."""
    right, wrong = share * patients, (1 - share) * patients
    return beta.ppf(0.025, right, wrong + 1) if right else 0.0, beta.ppf(0.975, right + 1, wrong) if wrong else 1.0


def _calibration(task: Classification, logits: Floats, data: Dataset) -> Estimate | None:
    chances, outcomes, groups = stated_chances(task, logits, data)
    if len(set(groups.tolist())) < _FEWEST_FOR_INTERVAL:
        return None
    found = reliability(chances, outcomes, groups)
    return Estimate(value=found.error, interval=found.error_interval, images=len(data))


def _against_the_rest(
    column: str, level: str, statistic: Statistic, here: Estimate, rows: Mask, data: Dataset
) -> _Candidate | None:
    """The lowest figure would always be some tiny group's. So a group ranks by how far behind it surely is."""
    if not (here.interval and (elsewhere := _estimate(statistic, ~rows, data)) and elsewhere.interval):
        return None
    sign = 1 if statistic.is_better_high else -1
    if sign * here.value >= sign * elsewhere.value:
        return None
    best_here, worst_elsewhere = max(sign * end for end in here.interval), min(sign * end for end in elsewhere.interval)
    is_clear = best_here < worst_elsewhere

    def spelt(estimate: Estimate) -> str:
        is_share = statistic.values is not None
        return (
            f"{round(estimate.value * estimate.images)} of {estimate.images} scans"
            if is_share
            else number(estimate.value)
        )

    verdict = "That is more than chance." if is_clear else "That may be chance."
    summary = (
        f"With {column} = {level}, {statistic.words} {spelt(here)}, against {spelt(elsewhere)} elsewhere. {verdict}"
    )
    group = WorstGroup(
        column=column,
        level=level,
        figure=statistic.name,
        here=here,
        elsewhere=elsewhere,
        is_clear=is_clear,
        summary=summary,
    )
    scale = 1 if statistic.values is not None else abs(here.value)
    return _Candidate((sign * elsewhere.value - best_here) / scale + 2 * is_clear, group)
