"""A search for the mix of sources that the model itself finds most faithful."""

from collections.abc import Callable

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Floats
from whyserve.explain.faithfulness import MERIT_PASSES
from whyserve.explain.fusion.spec import Combination, FusionContext, FusionSpec, SourceMaps

# Each round tries to move this far towards each of the sources that do best alone.
STEP_SIZES = (0.5, 0.25)
SOURCES_PER_ROUND = 6


def search(signed: Floats, merit: Callable[[Floats], float]) -> tuple[Floats, int]:
    """Convex weights for [pixels, sources], and the number of candidates tried.

    Each source alone and their mean are candidates, so the result's merit is at least theirs.
    """
    count = signed.shape[1]
    corners = np.eye(count)
    tried: dict[tuple[float, ...], float] = {}

    def consider(weights: Floats) -> float:
        if (key := tuple(weights.tolist())) not in tried:
            tried[key] = merit(signed @ weights)
        return tried[key]

    def best() -> Floats:
        return np.array(max(tried, key=tried.__getitem__))

    consider(corners.mean(0))
    promising = np.argsort([-consider(corner) for corner in corners], kind="stable")[:SOURCES_PER_ROUND]
    for step in STEP_SIZES:
        for source in promising:
            consider((1 - step) * best() + step * corners[source])
    return best(), len(tried)


def guided(sources: SourceMaps, context: FusionContext) -> Combination:
    weights, candidates = search(sources.signed, lambda values: context.merit(values.reshape(sources.shape)))
    return Combination(sources.signed @ weights, weights, {"candidates": candidates})


def _passes(plan: Plan) -> int:
    count = len(plan.sources_of("guided"))
    return MERIT_PASSES * (1 + count + len(STEP_SIZES) * min(count, SOURCES_PER_ROUND))


SPEC = FusionSpec("guided", guided, _passes, extra_sources=("expected_gradients", "occlusion", "grad_cam"))
