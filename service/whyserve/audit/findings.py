"""Observations to findings: the evidence against each latent, and their ranking."""

import numpy as np

from whyserve.audit import statistics
from whyserve.audit.probes import PROBES, border_mask
from whyserve.audit.report import AuditReport, Evidence, Example, LatentFindings, MeanMap, Swap, Tracking
from whyserve.audit.survey import Observations
from whyserve.data.dataset import Dataset
from whyserve.planning.description import ModelDescription
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.results import ModelId

THRESHOLD = 0.1  # the share of the evidence between classes that makes a suspect
EXTREMES = 6
# A share is the largest of several, so it is discounted by this many standard errors.
_CAUTION = 2
_FEWEST_PAIRS = 10


def extreme_rows(values: Floats) -> tuple[Indices, Indices]:
    """The rows with the lowest values and with the highest, the most extreme first."""
    order = np.argsort(values, kind="stable")
    return order[:EXTREMES], order[::-1][:EXTREMES]


def conclude(seen: Observations, data: Dataset, model: ModelDescription, seed: int, notes: list[str]) -> AuditReport:
    columns = {name: statistics.levels(values) for name, values in data.metadata.items()}
    latents = [_latent(index, seen, data, model, columns) for index in range(len(model.latents))]
    latents.sort(key=lambda latent: (not latent.evidence, -round(latent.score, 2), -latent.reliance))
    if latents and (skipped := set(columns) - {each.column for each in latents[0].tracking}):
        notes = [*notes, f"These columns have one value, or too many to compare: {', '.join(sorted(skipped))}."]
    swaps = [_swap(probe, seen.logits, after, seen, data) for probe, after in seen.swapped_logits.items()]
    return AuditReport(
        model=ModelId(name=model.name, version=model.version),
        images=len(data),
        detailed_images=len(seen.donors),
        seed=seed,
        threshold=THRESHOLD,
        notes=notes,
        accuracy=data.task.measure(seen.logits, data.labels, data.groups),
        out_of_distribution=int(seen.unfamiliar.sum()),
        swaps=swaps,
        evidence=_passing([_swap_evidence(swap) for swap in swaps]),
        mean_maps={data.classes[label]: _mean_map(values) for label, values in sorted(seen.class_maps.items())},
        suspects=[latent.index for latent in latents if latent.evidence],
        latents=latents,
    )


def _latent(
    index: int, seen: Observations, data: Dataset, model: ModelDescription, columns: dict[str, statistics.Levels]
) -> LatentFindings:
    values, attribution = seen.latents[:, index], seen.global_attribution[:, index]
    reliance = float(attribution.sum() / (seen.global_attribution.sum() or 1))
    swaps = [
        _swap(probe, seen.contributions[..., index], after[..., index], seen, data)
        for probe, after in seen.swapped_contributions.items()
    ]
    tracking = [
        Tracking(column=name, kind=kind, overall=overall, within_class=statistics.tracking(values, coded, data.labels))
        for name, (coded, kind) in columns.items()
        if (overall := statistics.tracking(values, coded, np.zeros_like(coded))) is not None
    ]
    evidence = [*map(_swap_evidence, swaps), *(_tracking_evidence(each, reliance) for each in tracking)]
    lowest, highest = (
        [Example(name=data.names[row], label=data.classes[data.labels[row]], value=values[row]) for row in rows]
        for rows in extreme_rows(values)
    )
    return LatentFindings(
        index=index,
        name=model.latents[index].name,
        collapsed=model.latents[index].collapsed,
        score=max(each.score for each in evidence),
        evidence=_passing(evidence),
        global_attribution=dict(zip(data.classes, attribution.tolist(), strict=True)),
        reliance=reliance,
        neutralised=data.task.measure(seen.neutralised[:, index], data.labels, data.groups),
        swaps=swaps,
        tracking=tracking,
        mean_map=_mean_map(seen.latent_maps[index]),
        lowest=lowest,
        highest=highest,
    )


def _swap(probe: str, before: Floats, after: Floats, seen: Observations, data: Dataset) -> Swap:
    """`before` [N, K] and `after` [D, K] are the logits, or one latent's part of them.

    A pair's margin is the donor's class's logit minus the image's own. Its gap is how far the margin moves
    when the whole image is replaced by the donor.
    """
    rows = np.arange(len(seen.donors))
    own, other = data.labels[rows], data.labels[seen.donors]
    groups = rows if data.groups is None else data.groups[rows]

    def margin(logits: Floats) -> Floats:
        return logits[rows, other] - logits[rows, own]

    moved, gaps = margin(after) - margin(before), margin(seen.logits[seen.donors]) - margin(seen.logits)
    overall = statistics.ratio(moved, gaps, groups)
    by_class = {
        data.classes[label]: statistics.ratio(moved[pairs], gaps[pairs], groups[pairs])
        for label in np.unique(own)
        if (pairs := (own == label) | (other == label)).sum() >= _FEWEST_PAIRS
    } or {"any": overall}
    strongest = max(by_class, key=lambda name: by_class[name].value - _CAUTION * by_class[name].error)
    share, error = by_class[strongest]
    return Swap(
        probe=probe, share=overall.value, strongest_class=strongest, strongest_share=share, standard_error=error
    )


def _swap_evidence(swap: Swap) -> Evidence:
    sentence = (
        f"{swap.strongest_share:.0%} (± {swap.standard_error:.0%}) of the evidence that tells class "
        f"{swap.strongest_class} from the others moves with {PROBES[swap.probe].subject}."
    )
    return Evidence(
        kind=swap.probe, score=max(0, swap.strongest_share - _CAUTION * swap.standard_error), sentence=sentence
    )


def _tracking_evidence(tracking: Tracking, reliance: float) -> Evidence:
    """Within classes where possible: a latent for the disease also tracks a site that sees more of it."""
    if tracking.within_class is None:
        strength, where = tracking.overall, "variance; this column follows the class, so the two cannot be told apart"
    else:
        strength, where = tracking.within_class, "variance within classes"
    sentence = (
        f"It has {reliance:.0%} of all attribution, and {tracking.column} explains {strength:.0%} of its {where}."
    )
    return Evidence(kind="metadata", score=reliance * strength, sentence=sentence)


def _passing(evidence: list[Evidence]) -> list[Evidence]:
    return sorted((each for each in evidence if each.score >= THRESHOLD), key=lambda each: -each.score)


def _mean_map(values: Floats) -> MeanMap:
    spot = statistics.hotspot(values)
    return MeanMap(
        values=values,
        hotspot={"left": spot.left, "top": spot.top, "side": spot.side},
        hotspot_share=spot.share,
        border_share=float(values[border_mask(len(values))].sum() / (values.sum() or 1)),
    )
