"""From the frames' results to the volume's. docs/formats.md states the rule."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from whyserve.core.results import Prediction, PredictResult, ResultWarning
from whyserve.core.types import Floats, Indices, Mask
from whyserve.model.bundle.manifest import Manifest, VolumeRule

RUN = 3  # neighbouring frames that decide a volume, unless a rule was fitted
_SUREST = 1e-4  # A frame's probability counts as no nearer to 0 or 1, so that one frame cannot carry a whole run.
_NORMAL = re.compile(r"normal|healthy|negative|control|none|(no|non|not)[ _-]?(finding|tumou?r|lesion|disease|dr)s?")
_UNFAMILIAR_WEIGHT = 1e-6  # An out-of-distribution frame only breaks ties.
_DOUBTFUL = 0.1  # Where such frames show a finding on this share of a volume, "normal" is not a sure answer.


class VolumeAnswer(NamedTuple):
    key: int  # the key frame's place
    prediction: Prediction
    warnings: list[ResultWarning]


def normal_class(labels: Sequence[str]) -> str | None:
    return next((label for label in labels if _NORMAL.fullmatch(label.lower())), None)


def normal_of(manifest: Manifest) -> str | None:
    return normal_class(manifest.labels) if manifest.task == "single_label" else None


def decide(
    frames: Sequence[PredictResult], stacks: Sequence[int], normal: str | None, rule: VolumeRule | None = None
) -> VolumeAnswer:
    """The frames are in spatial order. Only those of one stack are neighbours. `rule` is the model's fitted one."""
    if len(frames) == 1:
        return VolumeAnswer(0, frames[0].prediction, [])
    rule = rule if rule and rule.normal == normal else None
    chances = np.array([list(each.prediction.scores.values()) for each in frames])
    (shown, unfamiliar, voters), runs = _standing(frames), runs_of(frames, stacks, rule.run if rule else RUN)
    weights = np.where(unfamiliar, _UNFAMILIAR_WEIGHT, 1) * shown
    if frames[0].prediction.values:
        outcome, deciding = _median(frames, chances, voters)
    elif frames[0].prediction.findings is not None:
        outcome, deciding = _findings(frames, chances, weights, runs)
    elif rule:
        outcome, deciding = _by_fitted_rule(frames, chances, weights, runs, rule)
    else:
        outcome, deciding = _one_class(frames, chances * weights[:, None], voters, runs, normal)
    if normal is not None or frames[0].prediction.findings is not None:
        outcome.warnings.extend(_overruled(frames, stacks, outcome.prediction, normal))
    if 2 * (count := int(unfamiliar[shown].sum())) > shown.sum():
        message = "Most frames are unlike the model's training data. Do not rely on the answer."
        outcome.warnings.append(ResultWarning(code="out_of_distribution", message=message))
    elif count:
        message = f"Frames that are unlike the model's training data, and so have no vote: {count} of {len(frames)}."
        outcome.warnings.append(ResultWarning(code="unfamiliar_frames", message=message))
        others = (set(each.prediction.answered) - {normal} for each in compress(frames, shown & unfamiliar))
        if not set(outcome.prediction.answered) - {normal} and sum(map(bool, others)) > _DOUBTFUL * shown.sum():
            message = "Many of the frames that are unlike the training data seem to show a finding."
            outcome.warnings.append(ResultWarning(code="uncertain", message=message))
    if not rule and 2 * _warned(frames, "uncertain")[deciding].sum() > len(deciding):
        message = "The model is unsure of most of the frames that decide the answer."
        outcome.warnings.append(ResultWarning(code="uncertain", message=message))
    return outcome


def _warned(frames: Sequence[PredictResult], code: str) -> NDArray[np.bool_]:
    return np.array([any(warning.code == code for warning in each.warnings) for each in frames])


def _standing(frames: Sequence[PredictResult]) -> tuple[Mask, Mask, Indices]:
    """Which frames show anything, which are unfamiliar, and the places of those that have a vote."""
    unfamiliar, blank = (_warned(frames, code) for code in ("out_of_distribution", "blank_image"))
    shown = ~blank | blank.all()
    return shown, unfamiliar, np.flatnonzero(shown & ~unfamiliar if (shown & ~unfamiliar).any() else shown)


def runs_of(frames: Sequence[PredictResult], stacks: Sequence[int], length: int) -> list[Indices]:
    """Every run of neighbours that is long enough to decide. In a short stack, half of the frames are."""
    shown, unfamiliar, voters = _standing(frames)

    def among(places: Indices) -> list[Indices]:
        own = np.array(stacks)[places]
        parts = [places[own == stack] for stack in np.unique(own)]
        return [run for part in parts for run in sliding_window_view(part, min(length, (len(part) + 1) // 2))]

    # An unfamiliar frame has no vote of its own. It can still complete a run whose other frames do have one.
    return among(voters) + [run for run in among(np.flatnonzero(shown)) if 0 < 2 * unfamiliar[run].sum() < len(run)]


def strongest_run(frames: Sequence[PredictResult], runs: list[Indices], normal: str) -> tuple[Indices, float]:
    """The run whose frames have the highest mean log-odds of any class but the normal one, and those log-odds."""
    chances = np.array([each.prediction.probabilities[normal] for each in frames]).clip(_SUREST, 1 - _SUREST)
    log_odds = np.log1p(-chances) - np.log(chances)
    best = max(runs, key=lambda run: log_odds[run].mean())
    return best, float(log_odds[best].mean())


def _by_fitted_rule(
    frames: Sequence[PredictResult], chances: Floats, weights: Floats, runs: list[Indices], rule: VolumeRule
) -> tuple[VolumeAnswer, Indices]:
    """The key frame is of the strongest run, also in a normal volume: that is where a reader should look."""
    names = list(frames[0].prediction.probabilities)
    (run, log_odds), normal = strongest_run(frames, runs, rule.normal), names.index(rule.normal)
    diseased = 0.5 + 0.5 * np.tanh(rule.slope * (log_odds - rule.threshold) / 2)
    shares = (chances[run].mean(0) + _SUREST) * (np.arange(len(names)) != normal)
    probabilities = diseased * shares / shares.sum()
    probabilities[normal], index = 1 - diseased, int(shares.argmax()) if diseased >= 0.5 else normal
    key = int(max(run, key=lambda at: weights[at] * chances[at, shares.argmax()]))
    changes = {"label": names[index], "index": index, "prediction_set": None}
    changes["probabilities"] = dict(zip(names, probabilities.tolist(), strict=True))
    others = Counter(each.prediction.label for each in compress(frames, weights > 0))
    warnings = _dissent({name: count for name, count in others.items() if name not in (rule.normal, names[index])})
    return VolumeAnswer(key, frames[key].prediction.model_copy(update=changes), warnings), run


def _median(frames: Sequence[PredictResult], values: Floats, voters: Indices) -> tuple[VolumeAnswer, Indices]:
    """The frame whose first value is the median. An interval's promise is about single images."""
    key = int(voters[np.argsort(values[voters, 0], kind="stable")[(len(voters) - 1) // 2]])
    return VolumeAnswer(key, frames[key].prediction.model_copy(update={"intervals": None}), []), voters


def _overruled(
    frames: Sequence[PredictResult], stacks: Sequence[int], answer: Prediction, normal: str | None
) -> list[ResultWarning]:
    """Two neighbours that are each sure of disease never leave a sure answer that says it is not there."""
    if answer.findings is None and answer.label != normal:
        return []
    shown = [
        {*each.prediction.answered} - {normal, *answer.answered} if each.verdict.status == "sure" else set()
        for each in frames
    ]
    for at, (one, other) in enumerate(pairwise(shown)):
        both = one | other if answer.findings is None and one and other else one & other
        if both and stacks[at] == stacks[at + 1]:
            message = f"Two neighbouring frames are sure of {' or '.join(sorted(map(str, both)))}. Look at them."
            return [ResultWarning(code="uncertain", message=message)]
    return []


def _one_class(
    frames: Sequence[PredictResult], weighted: Floats, voters: Indices, runs: list[Indices], normal: str | None
) -> tuple[VolumeAnswer, Indices]:
    names = list(frames[0].prediction.probabilities)
    labels = np.array([each.prediction.index for each in frames])
    is_finding = labels != (names.index(normal) if normal is not None else -1)
    sustained = [run for run in runs if is_finding[run].all()]
    counted = np.unique(np.concatenate(sustained)) if sustained else voters[~is_finding[voters]]
    own = weighted[np.arange(len(frames)), labels]
    index = int(np.bincount(labels[counted], own[counted]).argmax())
    deciding = np.intersect1d(counted[labels[counted] == index], voters)
    key = int(max(deciding, key=lambda at: own[at]))
    mean = np.mean([list(frames[at].prediction.probabilities.values()) for at in deciding], 0)
    # A conformal set's promise is about single images.
    changes = {"probabilities": dict(zip(names, mean.tolist(), strict=True)), "prediction_set": None}
    others = np.bincount(labels[is_finding & (own > 0)], minlength=len(names))
    warnings = _dissent({name: count for name, count in zip(names, others, strict=True) if name != names[index]})
    if normal is None and warnings:
        advice = " This is a majority vote. If a class means no finding, name it in the option 'normal'."
        warnings[0] = ResultWarning(code=warnings[0].code, message=warnings[0].message + advice)
        if 2 * len(deciding) <= len(voters):
            warnings.append(ResultWarning(code="uncertain", message="No class has over half of the frames."))
    return VolumeAnswer(key, frames[key].prediction.model_copy(update=changes), warnings), deciding


def _findings(
    frames: Sequence[PredictResult], chances: Floats, weights: Floats, runs: list[Indices]
) -> tuple[VolumeAnswer, Indices]:
    thresholds = frames[0].prediction.thresholds or {}
    names, lowest = list(thresholds), np.array([chances[run].min(0) for run in runs])
    held = dict(zip(names, lowest.max(0).tolist(), strict=True))
    ranked = sorted(names, key=lambda name: -held[name])
    found = [name for name in ranked if held[name] >= thresholds[name]]
    deciding = runs[lowest[:, leading := names.index((found or ranked)[0])].argmax()]
    key = int(max(deciding, key=lambda at: weights[at] * chances[at, leading]))
    changes = {"label": ranked[0], "index": names.index(ranked[0]), "probabilities": held, "findings": found}
    strays = {
        name: sum(name in (each.prediction.findings or ()) for each in frames) for name in names if name not in found
    }
    return VolumeAnswer(key, frames[key].prediction.model_copy(update=changes), _dissent(strays)), deciding


def _dissent(counts: dict[str, int]) -> list[ResultWarning]:
    listed = ", ".join(
        f"{name} in {count}" for name, count in sorted(counts.items(), key=lambda each: -each[1])[:6] if count
    )
    message = f"Some frames show what the volume's answer does not name: {listed}."
    return [ResultWarning(code="frames_disagree", message=message)] * bool(listed)
