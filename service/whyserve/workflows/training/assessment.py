"""A training run's plain verdict: how good the model is, how sure that is, and what to try next."""

import numpy as np

from whyserve.datasets.split import Split
from whyserve.model.bundle.card import CROSS_VALIDATION
from whyserve.model.bundle.manifest import Manifest
from whyserve.model.tasks import Classification, task_of
from whyserve.model.tasks.base import Lead
from whyserve.workflows.training.recipe import PretrainedRecipe, Recipe, is_picture

_WIDE = 0.15  # of an interval, as a share of the way from guessing to a perfect score
_FEW_IMAGES = 30  # of a class
_ENOUGH_TO_TUNE = 1000
_NEARLY_PERFECT = 0.9  # of that way
_LEADS_SHOWN = 8


def assess(manifest: Manifest, parts: Split, recipe: Recipe) -> list[str]:
    """Paragraphs. The figure is that of the larger of the cross-validation and the test."""
    metrics = manifest.metrics
    measured = [part for part in (CROSS_VALIDATION, "test") if part in metrics]
    if not measured:
        return ["Verdict: unknown, since no patient could be held out. Add patients, or raise test_fraction."]
    part = max(measured, key=lambda each: metrics[each]["images"])
    data, task = parts.test if part == "test" else parts.train, task_of(manifest)
    leads = sorted(task.leads(manifest.labels, data.labels, metrics[part]), key=lambda lead: lead.gain(lead.value))
    sure = [lead.is_sure for lead in leads]
    if sure and all(sure):
        verdict = "clearly better than guessing"
    else:
        verdict = f"clearly better than guessing for only {sum(sure)} of {len(sure)} {task.noun}"
        verdict = verdict if any(sure) else "not shown to be better than guessing, so do not use it"
    basis = "On the test part" if part == "test" else "By cross-validation"
    whose = "of unseen patients" if metrics["grouped"] else "of unnamed patients"
    figures = " ".join(lead.in_words() for lead in leads[:_LEADS_SHOWN])
    return [
        f"Verdict: {verdict}. {figures} {basis}, with {metrics[part]['images']} images {whose}, and 95% intervals.",
        *(f"Next: {each}" for each in _advice(manifest, parts, recipe, leads)),
    ]


def _advice(manifest: Manifest, parts: Split, recipe: Recipe, leads: list[Lead]) -> list[str]:
    advice, data = [], parts.train
    if not manifest.metrics["grouped"]:
        advice.append(
            "if a patient has several scans, this figure is too high. Give groups, or a folder for each patient."
        )
    if not any(lead.is_sure for lead in leads):
        advice.append("check that the labels belong to these images, and that the finding shows at this size.")
    if any(abs(np.diff([lead.gain(end) for end in lead.interval])) > _WIDE for lead in leads):
        advice.append("the interval is wide. Four times as many patients would halve it, and train a better model.")
    if isinstance(data.task, Classification) and (counts := (data.indicators == 1).sum(0)).min() < _FEW_IMAGES:
        advice.append(f"add scans of {data.classes[counts.argmin()]}, which had only {counts.min()} to train on.")
    if any(lead.gain(lead.value) < _NEARLY_PERFECT for lead in leads):
        advice += _better_model(manifest, parts, recipe)
    advice.append("look for shortcuts with `whyserve audit`, and run `whyserve evaluate` on scans from another site.")
    return advice


def _better_model(manifest: Manifest, parts: Split, recipe: Recipe) -> list[str]:
    if not isinstance(recipe, PretrainedRecipe):
        return ["try --recipe default, whose pretrained backbone needs fewer scans."] * is_picture(manifest.input)
    if len(parts.train) >= _ENOUGH_TO_TUNE and not recipe.tuned_blocks:
        return ["there are enough scans to fine-tune the backbone: try --set tuned_blocks=4."]
    return ["try a backbone that knows this kind of scan, with --set pretrained=NAME --set depth=1."]
