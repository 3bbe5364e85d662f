"""Expected gradients (Erion et al. 2019)."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Indices, slices
from whyserve.explain.explicand import (
    Explicand,
    GradientBatch,
    Maps,
    Total,
    per_row,
    random_stream,
    stratified_draws,
    summed,
)
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

# The head costs next to nothing, and a decision plot's lines should end at the logits.
LATENT_STEPS_PER_SAMPLE = 8
_PAIRS = 16  # of draws, from which the standard error is estimated
# bfloat16 moves a map by less than this share of its root mean square, and may move it by this share of its error.
ROUNDING, _ALLOWED_ROUNDING = 0.01, 0.1


def expected_gradients(explicand: Explicand, plan: Plan) -> Maps:
    """The mean of (x - x₀) · ∇f(x₀ + α(x - x₀)) over references x₀ and α in [0, 1]."""
    network, rng = explicand.network, random_stream(plan.seed, "expected_gradients")
    references = network.references
    assert references is not None
    x, steps = network.tensor(explicand.x), 1 if explicand.is_image else LATENT_STEPS_PER_SAMPLE
    picks, alphas = stratified_draws(len(references), plan.samples, steps, rng)
    paired = _paired_draws(picks)

    def batches(most: int) -> Iterator[GradientBatch]:
        singly = (paired[part, None] for part in slices(len(paired), most))
        for draws in (*singly, *_by_reference(picks, np.setdiff1d(np.arange(len(picks)), paired), most)):
            starts = references[picks[draws[:, 0]].tolist()]
            points = starts[:, None] + per_row(alphas[draws], x) * (x - starts)[:, None]
            yield GradientBatch(points, x.new_full(draws.shape, 1 / len(picks)), x - starts)

    def total(rounded: bool) -> Total:
        chosen = replace(explicand, network=replace(network, rounds_gradients=rounded))
        return summed(
            chosen, len(picks), batches(chosen.network.points_per_pass(explicand.outputs)), paired=len(paired)
        )

    found = total(rounded := network.can_round_gradients and len(paired) > 0)
    if rounded and not _hides_rounding(found):
        found = total(rounded := False)
    parameters = {"samples": plan.samples, "steps_per_sample": steps, "seed": plan.seed, "bfloat16": rounded}
    base_values = network.at_references(explicand.outputs)[picks].mean(0)
    return Maps(found.values, parameters, base_values, found.standard_errors)


def _hides_rounding(found: Total) -> bool:
    """Not so with thousands of samples, or on a nearly linear network."""
    assert found.standard_errors is not None
    sizes = np.sqrt(np.square(found.values).reshape(len(found.values), -1).mean(1))
    return bool(np.all(ROUNDING * sizes <= _ALLOWED_ROUNDING * found.standard_errors))


def _paired_draws(picks: Indices) -> Indices:
    """Pairs of draws, spread over all of them: two turns of one reference, or if none has two, two neighbours."""
    turns = [draws for each in np.unique(picks) if len(draws := np.flatnonzero(picks == each)) > 1]
    pairs = np.concatenate([each[: len(each) // 2 * 2] for each in turns or [np.arange(len(picks))]]).reshape(-1, 2)
    return pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), _PAIRS)).astype(int)].ravel()


def _by_reference(picks: Indices, wanted: Indices, most: int) -> Iterator[Indices]:
    """The wanted draws, as [G, M] arrays of at most `most`. The draws of one row share their reference."""
    rows = defaultdict(list)
    for reference in np.unique(picks[wanted]):
        draws = wanted[picks[wanted] == reference]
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
    title="Pixel by pixel",
)
