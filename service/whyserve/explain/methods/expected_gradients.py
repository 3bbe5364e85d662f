"""Expected gradients (Erion et al. 2019)."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from whyserve.core.plan import Plan
from whyserve.core.types import Indices
from whyserve.explain.explicand import (
    PAIR,
    Explicand,
    GradientBatch,
    Maps,
    Total,
    mean_squares,
    per_row,
    random_stream,
    stratified_draws,
    summed,
)
from whyserve.explain.methods.spec import MethodSpec
from whyserve.model.bundle.manifest import Capability

# The head costs next to nothing, and a decision plot's lines should end at the logits.
LATENT_STEPS_PER_SAMPLE = 8
_PILOT = 32  # draws, which come first and give the standard error
_TWO_BY_TWO, _MOST_GAIN = (1, -1, -1, 1), 6
# bfloat16 moves a map by up to this share of its root mean square, and may move it by this share of its error.
_ROUNDING, _ALLOWED_ROUNDING = 0.004, 0.1


def expected_gradients(explicand: Explicand, plan: Plan) -> Maps:
    """The mean of (x - x₀) · ∇f(x₀ + α(x - x₀)) over references x₀ and α in [0, 1]."""
    network, rng = explicand.network, random_stream(plan.seed, "expected_gradients")
    references = network.references
    assert references is not None
    x, steps = network.tensor(explicand.x), 1 if explicand.is_image else LATENT_STEPS_PER_SAMPLE
    picks, alphas = stratified_draws(len(references), plan.samples, steps, rng)
    count, (first, contrast) = len(picks), _pilot_draws(picks)

    # A reference's turns are evenly spaced along its path, so they err less than as many free draws would. The variance
    # falls about as their number, down to the sixth that holds for a gradient that changes in jumps, as at ReLUs.
    gain = min(count / len(np.unique(picks)), _MOST_GAIN) if contrast is _TWO_BY_TWO else 1

    def batch(draws: Indices) -> GradientBatch:
        starts = references[picks[draws[:, 0]].tolist()]
        points = starts[:, None] + per_row(alphas[draws], x) * (x - starts)[:, None]
        return GradientBatch(points, x.new_full(draws.shape, 1 / count), x - starts)

    def part(rounded: bool, before: int) -> tuple[Explicand, int]:
        """For the draws that follow so many others, and how many of them go in a pass."""
        own = replace(network, rounds_gradients=rounded)
        counted = replace(explicand, network=own, report=lambda done, _: explicand.report(before + done, count))
        return counted, own.points_per_pass(explicand.outputs)

    def pilot_sum(rounded: bool) -> Total:
        own, most = part(rounded, 0)
        singly = np.array_split(first[:, None], math.ceil(len(first) / most))
        values, errors = summed(own, len(first), map(batch, singly), contrast=contrast)
        return Total(values, None if errors is None else errors / math.sqrt(gain))

    pilot = pilot_sum(rounded := network.can_round_gradients)
    if rounded and not _hides_rounding(pilot, len(first) / count):
        pilot = pilot_sum(rounded := False)
    values = pilot.values
    if len(rest := np.setdiff1d(np.arange(count), first)):
        own, most = part(rounded, len(first))
        values = values + summed(own, len(rest), map(batch, _by_reference(picks, rest, most))).values
    errors = None if pilot.standard_errors is None else pilot.standard_errors * math.sqrt(count / len(first))
    parameters = {"samples": plan.samples, "steps_per_sample": steps, "seed": plan.seed, "bfloat16": rounded}
    return Maps(values, parameters, network.at_references(explicand.outputs)[picks].mean(0), errors)


def _hides_rounding(pilot: Total, share: float) -> bool:
    """From this share of the draws. Not so with thousands of samples, or on a nearly linear network."""
    if pilot.standard_errors is None:
        return False
    variances = pilot.standard_errors**2 / share  # of the whole sum
    squares = mean_squares(pilot.values / share) - variances * (1 / share - 1)  # The pilot's own noise is larger.
    return bool(np.all(_ROUNDING**2 * squares <= _ALLOWED_ROUNDING**2 * variances))


def _pilot_draws(picks: Indices) -> tuple[Indices, tuple[int, ...]]:
    """Runs of draws from all over, and the contrast that leaves only their noise.

    Neighbouring draws have nearly the same α. Where the references take several turns, the differences between them are
    no noise either, so a run is two neighbours and the next turns of their references.
    """
    count, turns = len(picks), np.flatnonzero(picks == picks[0])
    period = turns[1] if len(turns) > 1 else count
    fours = (
        [at, at + 1, at + period, at + period + 1]
        for lap in range(0, count, 2 * period)
        for at in range(lap, lap + period - 1, 2)
    )
    runs = [run for run in fours if run[-1] < count and np.array_equal(picks[run[:2]], picks[run[2:]])]
    contrast = _TWO_BY_TWO if 4 * len(runs) >= min(_PILOT, count) else PAIR
    runs = runs if contrast is _TWO_BY_TWO else [[at, at + 1] for at in range(0, count - 1, 2)] or [[0]]
    chosen = np.linspace(0, len(runs) - 1, min(len(runs), _PILOT // len(contrast))).astype(int)
    return np.array(runs)[chosen].ravel(), contrast


def _by_reference(picks: Indices, wanted: Indices, most: int) -> Iterator[Indices]:
    """The wanted draws, as [G, M] arrays of at most `most`. The draws of one row share their reference."""
    rows = defaultdict(list)
    for reference in np.unique(picks[wanted]):
        draws = wanted[picks[wanted] == reference]
        for row in np.array_split(draws, math.ceil(len(draws) / most)):
            rows[len(row)].append(row)
    for members, alike in rows.items():
        # Batches of one size keep the cores that share them out equally busy.
        yield from np.array_split(np.array(alike), math.ceil(len(alike) / (most // members)))


SPEC = MethodSpec(
    "expected_gradients",
    expected_gradients,
    passes=lambda work: work.plan.samples * (1 if work.is_image else LATENT_STEPS_PER_SAMPLE) * (1 + work.outputs),
    needs=(Capability.GRADIENTS,),
    remedy="lower 'samples', or list fewer 'latents'",
    title="Pixel by pixel",
)
