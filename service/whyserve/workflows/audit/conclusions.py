"""Observations to the report: the findings, and what is known of each latent and concept."""

from collections import Counter

import numpy as np

from whyserve.core.results import ModelId
from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.metadata import levels
from whyserve.explain.description import ModelDescription
from whyserve.model.tasks import Classification, classification_of
from whyserve.workflows.audit import statistics
from whyserve.workflows.audit.concept_survey import SHOWN, ConceptObservations
from whyserve.workflows.audit.findings import Features, gather_findings, offer_of
from whyserve.workflows.audit.report import (
    AuditedConcept,
    AuditedLatent,
    AuditReport,
    Example,
    MeanMap,
    Tracking,
)
from whyserve.workflows.audit.survey import Observations
from whyserve.workflows.audit.trials import Traced
from whyserve.workflows.shortcuts.effects import THRESHOLD
from whyserve.workflows.shortcuts.shortcut import FEWEST_PATIENTS, labels_to_search

EXTREMES = 6
_BINS = 8  # of a numeric column


def extreme_rows(values: Floats) -> tuple[Indices, Indices]:
    """The rows with the lowest values and with the highest, the most extreme first."""
    order = np.argsort(values, kind="stable")
    return order[:EXTREMES], order[::-1][:EXTREMES]


def conclude(
    seen: Observations,
    read: ConceptObservations | None,
    traced: list[Traced],
    data: Dataset,
    model: ModelDescription,
    seed: int,
    notes: list[str],
    share: float | None,
) -> AuditReport:
    """`share` is that of the patients that the model was trained on, if it is known."""
    task = classification_of(model)
    latents = [_latent(index, seen, data, model) for index in range(len(model.latents))]
    concepts = _concepts(read, seen.logits, task, data, model) if read else []
    features = Features([each.tracking for each in latents], [each.tracking for each in concepts])
    findings = gather_findings(traced, features, seen.logits, task, data)
    suspects = list(dict.fromkeys(index for each in findings for index in each.latents))
    concept_suspects = list(dict.fromkeys(index for each in findings for index in each.concepts))
    if skipped := set(data.metadata) - {each.column for each in _tracked(seen.logits[:, 0], data)}:
        notes = [*notes, f"These columns have one value, or too many to compare: {', '.join(sorted(skipped))}."]
    return AuditReport(
        model=ModelId(name=model.name, version=model.version),
        findings=findings,
        unused=[offer_of(each.shortcut, each.effect.share, data) for each, *_ in traced if not each.effect.is_finding],
        threshold=THRESHOLD,
        images=len(data),
        detailed_images=seen.detailed,
        seed=seed,
        notes=notes,
        accuracy=task.measure(seen.logits, data.labels, data.groups),
        out_of_distribution=int(seen.unfamiliar.sum()),
        mean_maps={data.stratum_name(label): _mean_map(values) for label, values in sorted(seen.class_maps.items())},
        suspects=suspects,
        latents=sorted(latents, key=lambda each: ([*suspects, each.index].index(each.index), -each.reliance)),
        caveats=[*_training_note(share), *_unsearched_note(data), *_concept_note(model)],
        training_share=share,
        concept_suspects=concept_suspects,
        concepts=sorted(concepts, key=lambda each: ([*concept_suspects, each.index].index(each.index), -each.reliance)),
    )


def _training_note(share: float | None) -> list[str]:
    flatter = "They serve to find shortcuts, but their accuracies flatter the model."
    if share is None:
        return [f"The model does not say which images it was trained on, so these may be among them. {flatter}"]
    return [f"About {share:.0%} of these images are the model's training images. {flatter}"] * bool(share)


def _unsearched_note(data: Dataset) -> list[str]:
    present = np.flatnonzero((data.indicators == 1).any(0)).tolist()
    names = [data.classes[label] for label in sorted({*present} - {*labels_to_search(data)})]
    needs = f"that needs {FEWEST_PATIENTS} patients with the class, and {FEWEST_PATIENTS} without"
    return [f"No shortcut was looked for in {', '.join(names)}: {needs}."] * bool(names)


def _concept_note(model: ModelDescription) -> list[str]:
    if model.concepts:
        return [model.concepts.verdict()]
    remedy = "The model has no concepts to name under a finding. `whyserve concepts` gives it some."
    return [remedy] * ("grad_cam" in model.offers.methods)


def _tracked(values: Floats, data: Dataset) -> list[Tracking]:
    alike = np.unique(data.labels, axis=0, return_inverse=True)[1].ravel()
    columns = {name: levels(column, _BINS) for name, column in data.metadata.items()}
    return [
        Tracking(
            column=name,
            kind="number" if is_binned else "category",
            overall=overall,
            within_class=statistics.tracking(values, codes, alike, data.groups),
        )
        for name, (codes, _, is_binned) in columns.items()
        if (overall := statistics.tracking(values, codes, np.zeros_like(codes), data.groups)) is not None
    ]


def _latent(index: int, seen: Observations, data: Dataset, model: ModelDescription) -> AuditedLatent:
    values, attribution = seen.latents[:, index], seen.global_attribution[:, index]
    lowest, highest = (
        [Example(name=data.names[row], label=data.label_text(row), value=values[row]) for row in rows]
        for rows in extreme_rows(values)
    )
    return AuditedLatent(
        index=index,
        name=model.latents[index].name,
        collapsed=model.latents[index].collapsed,
        global_attribution=dict(zip(data.classes, attribution.tolist(), strict=True)),
        reliance=float(attribution.sum() / (seen.global_attribution.sum() or 1)),
        neutralised=classification_of(model).measure(seen.neutralised[:, index], data.labels, data.groups),
        tracking=_tracked(values, data),
        mean_map=_mean_map(seen.latent_maps[index]),
        lowest=lowest,
        highest=highest,
    )


def _concepts(
    read: ConceptObservations, logits: Floats, task: Classification, data: Dataset, model: ModelDescription
) -> list[AuditedConcept]:
    # Only what differs between images tells them apart; and under a softmax, only what differs between classes.
    centred = read.effects if data.is_multi_label else read.effects - read.effects.mean(2, keepdims=True)
    variation = np.abs(centred - centred.mean(0)).sum((0, 2))
    sizes, called = np.linalg.norm(read.effects, axis=2), task.called(logits)
    found = []
    for index, concept in enumerate(model.concepts.items if model.concepts else ()):
        without = logits - read.effects[:, index]
        changed = (called != task.called(without)).any(1)
        found.append(
            AuditedConcept(
                index=index,
                **concept.model_dump(),
                reliance=float(variation[index] / (variation.sum() or 1)),
                removed=task.measure(without, data.labels, data.groups),
                changed_predictions=int(changed.sum()),
                changed_from=dict(Counter(task.called_in_words(data.classes, called[changed])).most_common()),
                tracking=_tracked(read.activations[:, index], data),
                highest=[
                    Example(name=data.names[row], label=data.label_text(row), value=sizes[row, index])
                    for row in read.strongest[index][:SHOWN]
                ],
            )
        )
    return found


def _mean_map(values: Floats) -> MeanMap:
    spot = statistics.hotspot(values)
    return MeanMap(
        values=values,
        hotspot={"left": spot.left, "top": spot.top, "side": spot.side}
        | ({} if spot.frame is None else {"frame": spot.frame}),
        hotspot_share=spot.share,
        border_share=statistics.border_share(values),
    )
