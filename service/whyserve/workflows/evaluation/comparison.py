"""Two models on the same scans. Each resample of patients measures both, so the intervals are of their difference."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from whyserve.core.results import ModelId
from whyserve.core.types import Floats
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.bootstrap import interval
from whyserve.model.tasks import Classification, Task
from whyserve.workflows.evaluation.statistics import Statistic, speller, statistics_of

_CHANGED_VALUES = 20  # A regression's every value changes. These many that change most are listed.


class Answers(NamedTuple):
    task: Task
    logits: Floats
    data: Dataset  # in that model's own classes


class PairedFigure(BaseModel):
    value: float
    other: float
    difference: float = Field(description="This model's, less the other's.")
    interval: tuple[float, float]


class ChangedScan(BaseModel):
    name: str
    truth: str
    other: str
    answer: str
    outcome: str = Field(description="`better`, `worse` or `neither`.")


class Comparison(BaseModel):
    other: ModelId
    other_training_share: float | None
    is_worse: bool = Field(description="The whole interval of a main figure lies on the worse side of 0.")
    summary: str
    figures: dict[str, PairedFigure]
    changed: list[ChangedScan] = Field(description="Those that got worse come first.")


def compare(own: Answers, other: Answers, other_id: ModelId, other_training_share: float | None) -> Comparison:
    theirs, patients = {each.name.casefold(): each for each in statistics_of(*other)}, own.data.patients
    pairs = [(each, theirs[each.name.casefold()]) for each in statistics_of(*own) if each.name.casefold() in theirs]
    once = np.ones(len(patients), int)
    pairs = [(first, second) for first, second in pairs if not np.isnan(first.of(once))]
    ends = interval(lambda weights: np.array([a.of(weights) - b.of(weights) for a, b in pairs]), patients).tolist()
    figures = {
        a.name: PairedFigure(value=a.of(once), other=b.of(once), difference=a.of(once) - b.of(once), interval=each)
        for (a, b), each in zip(pairs, ends, strict=True)
    }
    leads = {each.name: _lead(each, figures[each.name]) for each, _ in pairs if each.is_main}
    verdict = "clearly worse" if -1 in leads.values() else "clearly better" if 1 in leads.values() else ""
    details = "; ".join(_in_words(name, figures[name], own.task) for name in leads)
    return Comparison(
        other=other_id,
        other_training_share=other_training_share,
        is_worse=-1 in leads.values(),
        summary=f"It is {verdict or 'not clearly better or worse'} than {other_id.name} {other_id.version}: {details}.",
        figures=figures,
        changed=_changed(own, other),
    )


def _lead(statistic: Statistic, figure: PairedFigure) -> int:
    """1 if the model is surely better, -1 if it is surely worse, and else 0."""
    low, high = figure.interval
    return ((low > 0) - (high < 0)) * (1 if statistic.is_better_high else -1)


def _in_words(name: str, figure: PairedFigure, task: Task) -> str:
    spelt = speller(isinstance(task, Classification))
    value, other, low, high = map(spelt, (figure.value, figure.other, *figure.interval))
    return f"{name[0].lower()}{name[1:]} is {value} against {other}, a difference of {low} to {high}"


def _changed(own: Answers, other: Answers) -> list[ChangedScan]:
    (answers, errors), (theirs, their_errors) = _judged(own), _judged(other)
    gains = their_errors - errors
    if isinstance(own.task, Classification):
        spellings = ([set(text.casefold().split("|")) for text in each] for each in (answers, theirs))
        rows = np.flatnonzero([first != second for first, second in zip(*spellings, strict=True)])
    else:
        rows = np.argsort(-np.abs(gains), kind="stable")[: min(_CHANGED_VALUES, np.count_nonzero(gains))]
    return [
        ChangedScan(
            name=own.data.names[row],
            truth=own.data.label_text(row),
            other=theirs[row],
            answer=answers[row],
            outcome=("neither", "better", "worse")[int(np.sign(gains[row]))],
        )
        for row in rows[np.argsort(gains[rows], kind="stable")].tolist()
    ]


def _judged(answers: Answers) -> tuple[list[str], Floats]:
    """Each scan's answer in words, and how wrong it is."""
    task, logits, data = answers
    if isinstance(task, Classification):
        called = task.called(logits)
        return task.called_in_words(data.classes, called), (data.indicators == ~called).sum(1)
    values = task.scores(logits)
    errors = np.abs(values - data.labels) / data.labels.std(0).clip(1e-30)
    return [task.truth_in_words(data.classes, each) for each in values], errors.sum(1)
