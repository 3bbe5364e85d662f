"""Observations to findings: the evidence against each latent, and their ranking."""

import numpy as np

from whyserve.audit import statistics
from whyserve.audit.probes import PROBES, border_mask
from whyserve.audit.report import AuditReport, Evidence, Example, LatentFindings, MeanMap, Swap, Tracking
from whyserve.audit.survey import Observations
from whyserve.data.dataset import Dataset
from whyserve.inference.tasks import task_of
from whyserve.metrics.findings import UNKNOWN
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
        accuracy=task_of(model).measure(seen.logits, data.labels, data.groups),
        out_of_distribution=int(seen.unfamiliar.sum()),
        swaps=swaps,
        evidence=_passing([_swap_evidence(swap) for swap in swaps]),
        mean_maps={data.stratum_name(label): _mean_map(values) for label, values in sorted(seen.class_maps.items())},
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
    alike = np.unique(data.labels, axis=0, return_inverse=True)[1].ravel()
    tracking = [
        Tracking(column=name, kind=kind, overall=overall, within_class=statistics.tracking(values, coded, alike))
        for name, (coded, kind) in columns.items()
        if (overall := statistics.tracking(values, coded, np.zeros_like(coded))) is not None
    ]
    evidence = [*map(_swap_evidence, swaps), *(_tracking_evidence(each, reliance) for each in tracking)]
    lowest, highest = (
        [Example(name=data.names[row], label=data.label_text(row), value=values[row]) for row in rows]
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
        neutralised=task_of(model).measure(seen.neutralised[:, index], data.labels, data.groups),
        swaps=swaps,
        tracking=tracking,
        mean_map=_mean_map(seen.latent_maps[index]),
        lowest=lowest,
        highest=highest,
    )


def _swap(probe: str, before: Floats, after: Floats, seen: Observations, data: Dataset) -> Swap:
    """`before` [N, K] and `after` [D, K] are the logits, or one latent's part of them.

    A pair's margin is the logits of what only the donor has, minus those of what only the image has. Its gap is how
    far the margin moves when the whole image is replaced by the donor.
    """
    rows = np.arange(len(seen.donors))
    own, other = data.indicators[rows], data.indicators[seen.donors]
    signs = (other - own) * ((own != UNKNOWN) & (other != UNKNOWN))  # [D, K]
    groups = rows if data.groups is None else data.groups[rows]
    moved, gaps = signs * (after - before[rows]), signs * (seen.logits[seen.donors] - seen.logits[rows])
    overall = statistics.ratio(moved.sum(1), gaps.sum(1), groups)
    by_class = {}
    for label in np.flatnonzero((signs != 0).sum(0) >= _FEWEST_PAIRS).tolist():
        # A finding's logit stands by itself. A class's counts only against another's.
        pairs, logits = signs[:, label] != 0, [label] if data.is_multi_label else slice(None)
        by_class[data.classes[label]] = statistics.ratio(
            moved[pairs][:, logits].sum(1), gaps[pairs][:, logits].sum(1), groups[pairs]
        )
    by_class = by_class or {"any": overall}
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
