"""Methods that average gradients. Each makes one forward pass per sample, for all outputs at once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from whyserve.explain.crew import in_order
from whyserve.explain.subject import Maps, Subject, random_stream, slices
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.methods import INTEGRATION_STEPS, NOISY_SAMPLES

SMOOTHGRAD_NOISE = 0.15
GRADIENT_SHAP_NOISE = 0.1
# The head costs next to nothing, and a decision plot's lines should end at the logits.
LATENT_STEPS_PER_SAMPLE = 8


class _Batch(NamedTuple):
    points: Tensor  # [G, M, ...]
    shares: Tensor  # [G, M]: a number for each point's gradient
    factors: Tensor | float  # [G, ...]: what each group's sum is multiplied by


def expected_gradients(subject: Subject, plan: Plan) -> Maps:
    """The mean of (x - x₀) · ∇f(x₀ + α(x - x₀)) over references x₀ and α in [0, 1] (Erion et al. 2019)."""
    network, rng = subject.network, random_stream(plan.seed, "expected_gradients")
    x, steps = network.tensor(subject.x), 1 if subject.is_image else LATENT_STEPS_PER_SAMPLE
    picks, alphas = stratified_draws(len(network.references), plan.samples, steps, rng)

    def batches() -> Iterator[_Batch]:
        for draws in _by_reference(picks, network.points_per_pass):
            starts = network.references[picks[draws[:, 0]].tolist()]
            points = starts[:, None] + _per_row(alphas[draws], x) * (x - starts)[:, None]
            yield _Batch(points, x.new_full(draws.shape, 1 / len(picks)), x - starts)

    parameters = {"samples": plan.samples, "steps_per_sample": steps, "seed": plan.seed}
    return Maps(_summed(subject, len(picks), batches()), parameters, network.reference_outputs[picks].mean(0))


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


def stratified_draws(references: int, samples: int, steps: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """A reference and an α for each of samples × steps points.

    The references take turns. Each equal slice of [0, 1] gets one α, and a reference's turns are
    spread over the whole interval. A random offset keeps every reference's α uniform all the same.
    """
    count = samples * steps
    picks = np.tile(np.resize(rng.permutation(references), samples), steps)
    return picks, (np.roll(np.arange(count), rng.integers(count)) + rng.random(count)) / count


def integrated_gradients(subject: Subject, plan: Plan) -> Maps:
    """(x - x₀) · ∫ ∇f(x₀ + α(x - x₀)) dα by Gauss-Legendre quadrature (Klein et al., Eq. 3)."""
    x, start = subject.network.tensor(subject.x), subject.network.tensor(subject.baseline)
    nodes, weights = np.polynomial.legendre.leggauss(INTEGRATION_STEPS)

    def batch(part: slice) -> _Batch:
        points = start + _per_row((1 + nodes[part]) / 2, x) * (x - start)
        return _Batch(points[None], subject.network.tensor(weights[None, part] / 2), x - start)

    parameters = {"steps": INTEGRATION_STEPS, "quadrature": "gausslegendre", **subject.describe_baseline()}
    return Maps(_chunked(subject, INTEGRATION_STEPS, batch), parameters, subject.at(subject.baseline))


def gradient_shap(subject: Subject, plan: Plan) -> Maps:
    """Expected gradients from the baseline to noisy copies of the input (Lundberg and Lee 2017)."""
    rng = random_stream(plan.seed, "gradient_shap")
    start = subject.network.tensor(subject.baseline)
    alphas = stratified_draws(1, NOISY_SAMPLES, 1, rng)[1]

    def batch(part: slice) -> _Batch:
        ends = _noisy(subject, part, GRADIENT_SHAP_NOISE, rng)
        return _apart(start + _per_row(alphas[part], start) * (ends - start), (ends - start) / NOISY_SAMPLES)

    parameters = {"samples": NOISY_SAMPLES, "noise": GRADIENT_SHAP_NOISE, "seed": plan.seed}
    values = _chunked(subject, NOISY_SAMPLES, batch)
    return Maps(values, {**parameters, **subject.describe_baseline()}, subject.at(subject.baseline))


def saliency(subject: Subject, plan: Plan) -> Maps:
    """|∇f(x)| (Simonyan et al. 2014)."""
    x = subject.network.tensor(subject.x)[None]
    return Maps(_summed(subject, 1, [_apart(x, 1.0)], absolute=True), {"absolute": True})


def smoothgrad(subject: Subject, plan: Plan) -> Maps:
    """The mean saliency of noisy copies of the input (Smilkov et al. 2017)."""
    rng = random_stream(plan.seed, "smoothgrad")

    def batch(part: slice) -> _Batch:
        return _apart(_noisy(subject, part, SMOOTHGRAD_NOISE, rng), 1 / NOISY_SAMPLES)

    parameters = {"samples": NOISY_SAMPLES, "noise": SMOOTHGRAD_NOISE, "seed": plan.seed, "absolute": True}
    return Maps(_chunked(subject, NOISY_SAMPLES, batch, absolute=True), parameters)


def _apart(points: Tensor, factors: Tensor | float) -> _Batch:
    """Points [N, ...] that each have a factor of their own."""
    return _Batch(points[:, None], points.new_ones(len(points), 1), factors)


def _chunked(subject: Subject, count: int, batch: Callable[[slice], _Batch], absolute: bool = False) -> Floats:
    return _summed(subject, count, map(batch, slices(count, subject.network.points_per_pass)), absolute)


def _summed(subject: Subject, count: int, batches: Iterable[_Batch], absolute: bool = False) -> Floats:
    """Σ factor · share · ∇f(point) over `count` points, which are made one batch at a time."""
    network, done = subject.network, 0

    def weighted(batch: _Batch) -> tuple[Tensor, int]:
        gradients = network.readout.gradients(batch.points, batch.shares, lambda: subject.report(done, count))
        return (gradients.abs_() if absolute else gradients).mul_(batch.factors).sum(1), batch.shares.numel()

    total = network.tensor(np.zeros(()))
    subject.report(0, count)
    with closing(in_order(weighted, batches, network.workers)) as parts:
        for part, points in parts:
            total, done = total + part, done + points
            subject.report(done, count)
    return subject.to_maps(total)


def _per_row(values: Floats, like: Tensor) -> Tensor:
    return torch.as_tensor(values).to(like).view(*values.shape, *[1] * like.ndim)


def _noisy(subject: Subject, part: slice, deviation: float, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((part.stop - part.start, *subject.x.shape))
    return subject.network.tensor(subject.x + deviation * noise)
