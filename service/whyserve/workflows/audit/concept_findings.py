"""Observations to findings: the evidence against each concept, and their ranking."""

from collections import Counter

import numpy as np

from whyserve.core.types import NO_FINDING, Floats
from whyserve.datasets.dataset import Dataset
from whyserve.explain.description import ModelDescription
from whyserve.model.tasks import Classification, classification_of
from whyserve.workflows.audit.concept_survey import SHOWN, ConceptObservations, Erased
from whyserve.workflows.audit.evidence import passing, swap_evidence, swap_share, tracked, tracking_evidence
from whyserve.workflows.audit.report import ConceptFindings, Evidence, Example, StampFindings
from whyserve.workflows.audit.statistics import Levels
from whyserve.workflows.audit.survey import Observations

CONCEPT_THRESHOLD = 0.03  # set on the tuning markers of the marker study
_LEAST_TRACKING = 0.25


def judge_concepts(
    seen: Observations, read: ConceptObservations, data: Dataset, model: ModelDescription, columns: dict[str, Levels]
) -> list[ConceptFindings]:
    task, detailed = classification_of(model), np.arange(len(seen.donors))
    # Only what differs between images tells them apart; and under a softmax, only what differs between classes.
    centred = read.effects if data.is_multi_label else read.effects - read.effects.mean(2, keepdims=True)
    variation = np.abs(centred - centred.mean(0)).sum((0, 2))
    sizes, answers = np.linalg.norm(read.effects, axis=2), _answers(seen.logits, task, data)
    found = []
    for index, concept in enumerate(model.concepts.items if model.concepts else ()):
        effects = read.effects[:, index]
        reliance = float(variation[index] / (variation.sum() or 1))
        change = read.swapped_effects[:, index] - effects[detailed]
        background = swap_share("background", change, seen.logits, detailed, seen.donors, data)
        on_background = float(sizes[:, index] @ read.on_background[:, index] / (sizes[:, index].sum() or 1))
        stamps = [_stamp(each, index, effects, seen.logits, task, data) for each in read.erased]
        stamp = max(stamps, key=lambda each: _stamp_evidence(each).score, default=None)
        stamp = stamp if stamp and _stamp_evidence(stamp).score >= CONCEPT_THRESHOLD else None
        tracking = tracked(read.activations[:, index], data, columns)
        evidence = [
            swap_evidence(background, f"the background, where {on_background:.0%} of this concept lies"),
            *([_stamp_evidence(stamp)] if stamp else []),
            *(
                tracking_evidence(each, reliance)
                for each in tracking
                if (each.overall if each.within_class is None else each.within_class) >= _LEAST_TRACKING
            ),
        ]
        changed = answers != _answers(seen.logits - effects, task, data)
        found.append(
            ConceptFindings(
                index=index,
                **concept.model_dump(),
                score=max(each.score for each in evidence),
                evidence=passing(evidence, CONCEPT_THRESHOLD),
                reliance=reliance,
                removed=task.measure(seen.logits - effects, data.labels, data.groups),
                changed_predictions=int(changed.sum()),
                changed_from=dict(Counter(answers[changed].tolist()).most_common()),
                stamp=stamp,
                on_background=on_background,
                background=background,
                tracking=tracking,
                highest=[
                    Example(name=data.names[row], label=data.label_text(row), value=sizes[row, index])
                    for row in read.strongest[index][:SHOWN]
                ],
            )
        )
    return sorted(found, key=lambda each: (-each.score * bool(each.evidence), -each.reliance))


def _answers(logits: Floats, task: Classification, data: Dataset) -> np.ndarray:
    """[N]: each image's label, or its list of findings."""

    def answer(scores: Floats) -> str:
        found = task.findings(scores)
        named = [int(task.label(scores))] if found is None else sorted(found)
        return "|".join(data.classes[at] for at in named) or NO_FINDING

    return np.array([answer(scores) for scores in logits])


def _stamp(
    erased: Erased, index: int, effects: Floats, logits: Floats, task: Classification, data: Dataset
) -> StampFindings:
    """Erasing is a swap whose donor is any image of another class, so each image is set against all of those."""
    at, donors = np.nonzero(data.strata[erased.rows, None] != data.strata)
    change = (erased.effects[:, index] - effects[erased.rows])[at]
    spans = [(np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))) for mask in erased.stamp.masks]
    return StampFindings(
        likeness=erased.stamp.likeness,
        sharpness=erased.stamp.sharpness,
        label=data.stratum_name(int(np.bincount(data.strata[erased.rows]).argmax())),
        images=data.names[erased.rows].tolist(),
        rows=erased.rows.tolist(),
        boxes=[[across[0], down[0], across[-1], down[-1]] for across, down in spans],
        frames=erased.stamp.frames,
        erasing=swap_share("stamp", change, logits, erased.rows[at], donors, data),
        changed_predictions=int(
            (_answers(logits[erased.rows], task, data) != _answers(erased.logits, task, data)).sum()
        ),
    )


def _stamp_evidence(stamp: StampFindings) -> Evidence:
    swap = stamp.erasing
    rival = "the other classes" if swap.strongest_class in (stamp.label, "any") else f"class {swap.strongest_class}"
    sentence = (
        f"Nearly the same pixels stand in the images of {len(stamp.images)} patients, mostly of class {stamp.label}, "
        f"as a stamp's do (correlation {stamp.likeness:.2f}). Painting them out takes {swap.strongest_share:.0%} "
        f"(± {swap.standard_error:.0%}) of the evidence that tells those images from {rival} through this concept, and "
        f"changes {stamp.changed_predictions} of their predictions."
    )
    return swap_evidence(swap, "").model_copy(update={"sentence": sentence})
