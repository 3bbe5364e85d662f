"""A 2-D model on whole volumes: fitting the volume rule to labelled slices, and measuring it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from scipy.optimize import minimize
from scipy.special import expit

from whyserve.core.results import PredictResult
from whyserve.core.types import Floats, Indices, Mask, Progress, as_floats
from whyserve.core.verdict import verdict_of
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.slice_order import ordered_stacks
from whyserve.images.image import Image
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Frame
from whyserve.model.bundle.manifest import VolumeRule
from whyserve.model.classifier import Classifier
from whyserve.model.metrics.bootstrap import Share, share_of
from whyserve.model.metrics.calibration import Reliability, reliability
from whyserve.model.volume_rule import decide, normal_of, runs_of, strongest_run

FEWEST_VOLUMES = 5  # with disease, and without
_RUNS = range(1, 8)
_FEWEST_LEFT = 5  # slices of a volume, once its diseased ones are taken out
_FLATTEST = 0.01
_WORST_LOSS = 0.98 * 2 * np.log(2)  # nearly that of even odds for every volume


class LabelledVolume(NamedTuple):
    frames: list[PredictResult]
    is_diseased: bool
    patient: str
    is_made: bool = False  # It is a diseased volume, less its diseased slices.


class VolumeScores(BaseModel):
    """A volume is diseased if any of its slices is, and is found if its answer is any class but the normal one."""

    diseased: int
    normal: int
    made: int = Field(description="Of the normal ones: those made by taking a volume's diseased slices out.")
    is_fitted: bool = Field(description="Whether the model has a fitted rule, or goes by the default one.")
    sensitivity: Share
    specificity: Share
    unsure: Share
    surely_missed: Share = Field(description="Diseased volumes that got a sure answer of normal.")
    reliability: Reliability = Field(description="Of the probability of disease.")

    def in_words(self) -> str:
        rates = (
            f"{name} {share.mean:.3f} ({share.interval[0]:.3f} to {share.interval[1]:.3f}) on {count}"
            for name, share, count in (
                ("sensitivity", self.sensitivity, self.diseased),
                ("specificity", self.specificity, self.normal),
            )
        )
        made = f", of which {self.made} are diseased ones less their diseased slices" * bool(self.made)
        return f"{' volumes, '.join(rates)}{made}; {self.unsure.mean:.0%} unsure"


def labelled_volumes(classifier: Classifier, data: Dataset, progress: Progress) -> list[LabelledVolume]:
    """Each with its frames' answers. Empty unless the model has a normal class, and the data both kinds of volume.

    Many data sets have no healthy patient. Then the diseased volumes, less their diseased slices, stand in for some.
    """
    manifest = classifier.bundle.manifest
    if manifest.input.is_volumetric or (normal := normal_of(manifest)) is None:
        return []
    stacks, is_normal = ordered_stacks(data), data.labels == manifest.labels.index(normal)
    are_made = sum(is_normal[rows].all() for rows in stacks) < FEWEST_VOLUMES
    volumes = []
    for done, rows in enumerate(stacks, 1):
        frames, kept = _answers(classifier, data, rows), np.flatnonzero(is_normal[rows])
        patient = str(done if data.groups is None else data.groups[rows[0]])
        volumes.append(LabelledVolume(frames, len(kept) < len(rows), patient))
        if are_made and _FEWEST_LEFT <= len(kept) < len(rows):
            volumes.append(LabelledVolume([frames[at] for at in kept], False, patient, True))
        progress("Assessing volumes", done, len(stacks))
    return volumes if len({each.is_diseased for each in volumes}) == 2 else []


def _answers(classifier: Classifier, data: Dataset, rows: Indices) -> list[PredictResult]:
    steps = classifier.bundle.manifest.input
    as_they_are = ReadOptions(prepared_range=steps.range)
    return classifier.predict([steps(Frame([Image(image)]), as_they_are) for image in as_floats(data.images[rows])])


def fit_rule(volumes: Sequence[LabelledVolume], normal: str) -> VolumeRule | None:
    """The run whose strongest log-odds best tell the volumes apart, by a logistic regression.

    None if there are too few, or if no run tells them apart.
    """
    truth = np.array([each.is_diseased for each in volumes], bool)
    if min(truth.sum(), (~truth).sum()) < FEWEST_VOLUMES:
        return None
    fits = {}
    for run in _RUNS:
        scores = [
            strongest_run(each.frames, runs_of(each.frames, [0] * len(each.frames), run), normal)[1] for each in volumes
        ]
        fits[run] = _logistic(np.array(scores), truth)
    run = min(fits, key=lambda each: fits[each][0])
    loss, slope, threshold = fits[run]
    if loss > _WORST_LOSS:
        return None
    return VolumeRule(normal=normal, run=run, threshold=threshold, slope=slope, volumes=len(volumes))


def _logistic(scores: Floats, truth: Mask) -> tuple[float, float, float]:
    """The loss, the slope and the threshold. Both kinds weigh alike, and Platt's targets keep the slope finite."""
    counts = np.where(truth, truth.sum(), (~truth).sum())
    targets = np.where(truth, counts + 1, 1) / (counts + 2)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_odds = parameters[0] * scores + parameters[1]
        errors = (expit(log_odds) - targets) / counts
        return ((np.logaddexp(0, log_odds) - targets * log_odds) / counts).sum(), np.array(
            [errors @ scores, errors.sum()]
        )

    found = minimize(loss, np.array([1.0, 0.0]), jac=True, bounds=[(_FLATTEST, None), (None, None)])
    return float(found.fun), float(found.x[0]), float(-found.x[1] / found.x[0])


def measure_volumes(volumes: Sequence[LabelledVolume], normal: str, rule: VolumeRule | None) -> VolumeScores:
    """By the very rule that serves a request."""
    outcomes = [decide(each.frames, [0] * len(each.frames), normal, rule) for each in volumes]
    truth, patients = np.array([each.is_diseased for each in volumes]), np.array([each.patient for each in volumes])
    called = np.array([each.prediction.label != normal for each in outcomes])
    statuses = [
        verdict_of(each.prediction, [warning.code for warning in each.warnings], True).status for each in outcomes
    ]
    is_sure = np.array(statuses) == "sure"
    return VolumeScores(
        diseased=int(truth.sum()),
        normal=int((~truth).sum()),
        made=sum(each.is_made for each in volumes),
        is_fitted=rule is not None,
        sensitivity=share_of(called[truth], patients[truth]),
        specificity=share_of(~called[~truth], patients[~truth]),
        unsure=share_of(~is_sure, patients),
        surely_missed=share_of((is_sure & ~called)[truth], patients[truth]),
        reliability=reliability(
            1 - np.array([each.prediction.probabilities[normal] for each in outcomes]), truth, patients
        ),
    )
