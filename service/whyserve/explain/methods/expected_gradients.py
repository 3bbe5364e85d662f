"""Expected gradients (Erion et al. 2019)."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Indices
from whyserve.explain.explicand import Explicand, GradientBatch, Maps, per_row, random_stream, stratified_draws, summed
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

# The head costs next to nothing, and a decision plot's lines should end at the logits.
LATENT_STEPS_PER_SAMPLE = 8


def expected_gradients(explicand: Explicand, plan: Plan) -> Maps:
    """The mean of (x - x₀) · ∇f(x₀ + α(x - x₀)) over references x₀ and α in [0, 1]."""
    network, rng = explicand.network, random_stream(plan.seed, "expected_gradients")
    references = network.references
    assert references is not None
    x, steps = network.tensor(explicand.x), 1 if explicand.is_image else LATENT_STEPS_PER_SAMPLE
    picks, alphas = stratified_draws(len(references), plan.samples, steps, rng)

    def batches() -> Iterator[GradientBatch]:
        for draws in _by_reference(picks, network.points_per_pass(explicand.outputs)):
            starts = references[picks[draws[:, 0]].tolist()]
            points = starts[:, None] + per_row(alphas[draws], x) * (x - starts)[:, None]
            yield GradientBatch(points, x.new_full(draws.shape, 1 / len(picks)), x - starts)

    parameters = {"samples": plan.samples, "steps_per_sample": steps, "seed": plan.seed}
    return Maps(
        summed(explicand, len(picks), batches()), parameters, network.at_references(explicand.outputs)[picks].mean(0)
    )


def _by_reference(picks: Indices, most: int) -> Iterator[Indices]:
    """All the draws, as [G, M] arrays of at most `most`. The draws of one row share their reference."""
    rows = defaultdict(list)
    for reference in np.unique(picks):
        draws = np.flatnonzero(picks == reference)
        for row in np.array_split(draws, math.ceil(len(draws) / most)):
            rows[len(row)].append(row)
    for members, alike in rows.items():
        for start in range(0, len(alike), most // members):
            yield np.array(alike[start : start + most // members])


SPEC = MethodSpec(
    "expected_gradients",
    expected_gradients,
    passes=lambda work: work.plan.samples * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
    remedy="lower 'samples', or list fewer 'latents'",
)
