"""Observations to findings: the evidence against each latent, and their ranking."""

import numpy as np

from whyserve.core.results import ModelId
from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset
from whyserve.explain.description import ModelDescription
from whyserve.model.tasks import classification_of
from whyserve.workflows.audit import statistics
from whyserve.workflows.audit.concept_findings import judge_concepts
from whyserve.workflows.audit.concept_survey import ConceptObservations
from whyserve.workflows.audit.evidence import THRESHOLD, passing, swap_evidence, swap_share, tracked, tracking_evidence
from whyserve.workflows.audit.probes import PROBES, border_mask
from whyserve.workflows.audit.report import AuditReport, Evidence, Example, LatentFindings, MeanMap, Swap
from whyserve.workflows.audit.survey import Observations

EXTREMES = 6


def extreme_rows(values: Floats) -> tuple[Indices, Indices]:
    """The rows with the lowest values and with the highest, the most extreme first."""
    order = np.argsort(values, kind="stable")
    return order[:EXTREMES], order[::-1][:EXTREMES]


def conclude(
    seen: Observations,
    read: ConceptObservations | None,
    data: Dataset,
    model: ModelDescription,
    seed: int,
    notes: list[str],
    share: float | None,
) -> AuditReport:
    """`share` is that of the patients that the model was trained on, if it is known."""
    columns = {name: statistics.levels(values) for name, values in data.metadata.items()}
    latents = [_latent(index, seen, data, model, columns) for index in range(len(model.latents))]
    latents.sort(key=lambda latent: (not latent.evidence, -round(latent.score, 2), -latent.reliance))
    concepts = judge_concepts(seen, read, data, model, columns) if read else []
    compared = {each.column for each in tracked(seen.logits[:, 0], data, columns)}
    if (latents or concepts) and (skipped := set(columns) - compared):
        notes = [*notes, f"These columns have one value, or too many to compare: {', '.join(sorted(skipped))}."]
    swaps = [_swap(probe, seen.logits, after, seen, data) for probe, after in seen.swapped_logits.items()]
    return AuditReport(
        model=ModelId(name=model.name, version=model.version),
        images=len(data),
        detailed_images=len(seen.donors),
        seed=seed,
        threshold=THRESHOLD,
        notes=notes,
        accuracy=classification_of(model).measure(seen.logits, data.labels, data.groups),
        out_of_distribution=int(seen.unfamiliar.sum()),
        swaps=swaps,
        evidence=passing([_swap_evidence(swap) for swap in swaps]),
        mean_maps={data.stratum_name(label): _mean_map(values) for label, values in sorted(seen.class_maps.items())},
        suspects=[latent.index for latent in latents if latent.evidence],
        latents=latents,
        caveats=[*_training_note(share), *_concept_note(model)],
        training_share=share,
        concept_suspects=[concept.index for concept in concepts if concept.evidence],
        concepts=concepts,
    )


def _training_note(share: float | None) -> list[str]:
    flatter = "They serve to find shortcuts, but their accuracies flatter the model."
    if share is None:
        return [f"The model does not say which images it was trained on, so these may be among them. {flatter}"]
    return [f"About {share:.0%} of these images are the model's training images. {flatter}"] * bool(share)


def _concept_note(model: ModelDescription) -> list[str]:
    if model.concepts:
        return [model.concepts.verdict()]
    remedy = " Give it some with `whyserve concepts`, and audit it again." * ("grad_cam" in model.offers.methods)
    return [f"The model has no concepts, so no stamp inside the image was looked for.{remedy}"]


def _latent(
    index: int, seen: Observations, data: Dataset, model: ModelDescription, columns: dict[str, statistics.Levels]
) -> LatentFindings:
    values, attribution = seen.latents[:, index], seen.global_attribution[:, index]
    reliance = float(attribution.sum() / (seen.global_attribution.sum() or 1))
    swaps = [
        _swap(probe, seen.contributions[..., index], after[..., index], seen, data)
        for probe, after in seen.swapped_contributions.items()
    ]
    tracking = tracked(values, data, columns)
    evidence = [*map(_swap_evidence, swaps), *(tracking_evidence(each, reliance) for each in tracking)]
    lowest, highest = (
        [Example(name=data.names[row], label=data.label_text(row), value=values[row]) for row in rows]
        for rows in extreme_rows(values)
    )
    return LatentFindings(
        index=index,
        name=model.latents[index].name,
        collapsed=model.latents[index].collapsed,
        score=max(each.score for each in evidence),
        evidence=passing(evidence),
        global_attribution=dict(zip(data.classes, attribution.tolist(), strict=True)),
        reliance=reliance,
        neutralised=classification_of(model).measure(seen.neutralised[:, index], data.labels, data.groups),
        swaps=swaps,
        tracking=tracking,
        mean_map=_mean_map(seen.latent_maps[index]),
        lowest=lowest,
        highest=highest,
    )


def _swap(probe: str, before: Floats, after: Floats, seen: Observations, data: Dataset) -> Swap:
    """`before` [N, K] and `after` [D, K] are the logits, or one latent's part of them."""
    rows = np.arange(len(seen.donors))
    return swap_share(probe, after - before[rows], seen.logits, rows, seen.donors, data)


def _swap_evidence(swap: Swap) -> Evidence:
    return swap_evidence(swap, PROBES[swap.probe].swapped)


def _mean_map(values: Floats) -> MeanMap:
    spot = statistics.hotspot(values)
    return MeanMap(
        values=values,
        hotspot={"left": spot.left, "top": spot.top, "side": spot.side}
        | ({} if spot.frame is None else {"frame": spot.frame}),
        hotspot_share=spot.share,
        border_share=float(values[border_mask(values.shape)].sum() / (values.sum() or 1)),
    )
