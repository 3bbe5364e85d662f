"""Weighing what a swap moves and what a column explains, for latents and concepts alike."""

import numpy as np

from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Dataset
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.workflows.audit import statistics
from whyserve.workflows.audit.report import Evidence, Swap, Tracking

THRESHOLD = 0.1  # the share of the evidence between classes that makes a suspect
# A share is the largest of several, so it is discounted by this many standard errors.
_CAUTION = 2
_FEWEST_PAIRS = 10


def swap_share(probe: str, change: Floats, logits: Floats, rows: Indices, donors: Indices, data: Dataset) -> Swap:
    """`change` [D, K] is what a swap did to the logits of these rows, or to one latent's or concept's part of them.

    A pair's margin is the logits of what only the donor has, minus those of what only the image has. Its gap is how
    far the margin moves when the whole image is replaced by the donor.
    """
    own, other = data.indicators[rows], data.indicators[donors]
    signs = (other - own) * ((own != UNKNOWN) & (other != UNKNOWN))  # [D, K]
    groups = rows if data.groups is None else data.groups[rows]
    moved, gaps = signs * change, signs * (logits[donors] - logits[rows])
    overall = statistics.ratio(moved.sum(1), gaps.sum(1), groups)
    by_class = {}
    for label in np.flatnonzero((signs != 0).sum(0) >= _FEWEST_PAIRS).tolist():
        # A finding's logit stands by itself. A class's counts only against another's.
        pairs, columns = signs[:, label] != 0, [label] if data.is_multi_label else slice(None)
        by_class[data.classes[label]] = statistics.ratio(
            moved[pairs][:, columns].sum(1), gaps[pairs][:, columns].sum(1), groups[pairs]
        )
    by_class = by_class or {"any": overall}
    strongest = max(by_class, key=lambda name: by_class[name].value - _CAUTION * by_class[name].error)
    share, error = by_class[strongest]
    return Swap(
        probe=probe, share=overall.value, strongest_class=strongest, strongest_share=share, standard_error=error
    )


def swap_evidence(swap: Swap, swapped: str) -> Evidence:
    sentence = (
        f"{swap.strongest_share:.0%} (± {swap.standard_error:.0%}) of the evidence that tells class "
        f"{swap.strongest_class} from the others moves with {swapped}."
    )
    return Evidence(
        kind=swap.probe, score=max(0, swap.strongest_share - _CAUTION * swap.standard_error), sentence=sentence
    )


def tracked(values: Floats, data: Dataset, columns: dict[str, statistics.Levels]) -> list[Tracking]:
    alike = np.unique(data.labels, axis=0, return_inverse=True)[1].ravel()
    return [
        Tracking(
            column=name, kind=kind, overall=overall, within_class=statistics.tracking(values, coded, alike, data.groups)
        )
        for name, (coded, kind) in columns.items()
        if (overall := statistics.tracking(values, coded, np.zeros_like(coded), data.groups)) is not None
    ]


def tracking_evidence(tracking: Tracking, reliance: float) -> Evidence:
    """Within classes where possible: a feature of the disease also tracks a site that sees more of it."""
    if tracking.within_class is None:
        strength, where = tracking.overall, "variance; this column follows the class, so the two cannot be told apart"
    else:
        strength, where = tracking.within_class, "variance within classes"
    sentence = (
        f"It has {reliance:.0%} of all attribution, and {tracking.column} explains {strength:.0%} of its {where}."
    )
    return Evidence(kind="metadata", score=reliance * strength, sentence=sentence)


def passing(evidence: list[Evidence], threshold: float = THRESHOLD) -> list[Evidence]:
    return sorted((each for each in evidence if each.score >= threshold), key=lambda each: -each.score)
