"""What a clinical paper reports of a classifier, with 95% intervals over patients."""

import numpy as np
from pydantic import BaseModel, Field

from whyserve.core.types import Floats
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.accuracy import FindingScores
from whyserve.model.metrics.bootstrap import Share, share_of
from whyserve.model.metrics.calibration import Reliability, reliability
from whyserve.model.metrics.findings import UNKNOWN, measure_findings
from whyserve.model.tasks import Classification


class Sets(BaseModel):
    """The conformal prediction sets."""

    coverage: Share = Field(description="Sets that hold the true class.")
    uncertain: Share = Field(description="Sets of no class, or of several.")
    right_when_certain: Share | None
    right_when_uncertain: Share | None


class Diagnostics(BaseModel):
    patients: int | None = Field(description="None where the data has no groups, so that each image counts as one.")
    classes: dict[str, FindingScores] = Field(description="Each against the rest, if both present and absent.")
    confusion: dict[str, dict[str, int]] = Field(
        description="Counts by truth, then by answer. Multi-label: by finding, then by outcome."
    )
    is_calibrated: bool
    reliability: Reliability = Field(description="Of the label's probability. Multi-label: of every finding's.")
    sets: Sets | None
    out_of_distribution: Share | None = Field(description="Images that the model warns of, if it can.")


def diagnose(task: Classification, logits: Floats, unfamiliar: np.ndarray | None, data: Dataset) -> Diagnostics:
    groups = data.patients
    chances, truth, called = task.scores(logits), data.indicators, task.called(logits)
    present = np.flatnonzero((truth == 1).any(0))
    names = [data.classes[at] for at in present]
    return Diagnostics(
        patients=None if data.groups is None else len(set(groups.tolist())),
        classes=measure_findings(names, truth[:, present], chances[:, present], called[:, present], groups).findings
        or {},
        confusion=_outcomes(data, called) if data.is_multi_label else _confusion(data, called),
        is_calibrated=task.calibration is not None,
        reliability=reliability(*stated_chances(task, logits, data)),
        sets=_sets(task, logits, data, groups),
        out_of_distribution=None if unfamiliar is None else share_of(unfamiliar, groups),
    )


def stated_chances(task: Classification, logits: Floats, data: Dataset) -> tuple[Floats, np.ndarray, np.ndarray]:
    """The probability of each image's label, or of its every known finding; whether that is true; and its patient."""
    rows, columns = np.nonzero(data.indicators != UNKNOWN if data.is_multi_label else task.called(logits))
    return task.scores(logits)[rows, columns], data.indicators[rows, columns] == 1, data.patients[rows]


def _confusion(data: Dataset, called: np.ndarray) -> dict[str, dict[str, int]]:
    """The confusion matrix of the classes that occur: an imported model may have a thousand."""
    counts = data.indicators.T.astype(int) @ called
    answers = np.flatnonzero(counts.any(0) | counts.any(1))
    return {
        data.classes[true]: {data.classes[answer]: int(counts[true, answer]) for answer in answers}
        for true in np.flatnonzero(counts.any(1))
    }


def _outcomes(data: Dataset, called: np.ndarray) -> dict[str, dict[str, int]]:
    kinds = {"found": (1, True), "missed": (1, False), "false alarm": (0, True), "rightly absent": (0, False)}
    return {
        name: {kind: int(np.sum((truth == is_there) & (answers == said))) for kind, (is_there, said) in kinds.items()}
        for name, truth, answers in zip(data.classes, data.labels.T, called.T, strict=True)
    }


def _sets(task: Classification, logits: Floats, data: Dataset, groups: np.ndarray) -> Sets | None:
    if task.prediction_set(logits[0]) is None:
        return None
    sets = [task.prediction_set(scores) or [] for scores in logits]
    certain, right = np.array([len(each) == 1 for each in sets]), task.is_right(logits, data.labels)
    when_certain, when_uncertain = (
        share_of(right[rows], groups[rows]) if rows.any() else None for rows in (certain, ~certain)
    )
    return Sets(
        coverage=share_of(np.array([label in each for label, each in zip(data.labels, sets, strict=True)]), groups),
        uncertain=share_of(~certain, groups),
        right_when_certain=when_certain,
        right_when_uncertain=when_uncertain,
    )
