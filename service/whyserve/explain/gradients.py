"""Methods that average gradients. Each makes one forward pass per sample, for all outputs at once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from whyserve.explain.subject import Maps, Subject, random_stream
from whyserve.plan import Plan
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.methods import INTEGRATION_STEPS, NOISY_SAMPLES

SMOOTHGRAD_NOISE = 0.15
GRADIENT_SHAP_NOISE = 0.1
# The head costs next to nothing, and a decision plot's lines should end at the logits.
LATENT_STEPS_PER_SAMPLE = 8


def expected_gradients(subject: Subject, plan: Plan) -> Maps:
    """The mean of (x - x₀) · ∇f(x₀ + α(x - x₀)) over references x₀ and α in [0, 1] (Erion et al. 2019)."""
    network, rng = subject.network, random_stream(plan.seed, "expected_gradients")
    x, steps = network.tensor(subject.x), 1 if subject.is_image else LATENT_STEPS_PER_SAMPLE
    picks, alphas = stratified_draws(len(network.references), plan.samples, steps, rng)

    def sample(part: slice) -> tuple[Tensor, Tensor]:
        starts = network.references[picks[part].tolist()]
        return starts + _per_row(alphas[part], x) * (x - starts), (x - starts) / len(picks)

    parameters = {"samples": plan.samples, "steps_per_sample": steps, "seed": plan.seed}
    return Maps(_weighted_gradients(subject, len(picks), sample), parameters, network.reference_outputs[picks].mean(0))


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

    def sample(part: slice) -> tuple[Tensor, Tensor]:
        return start + _per_row((1 + nodes[part]) / 2, x) * (x - start), _per_row(weights[part] / 2, x) * (x - start)

    parameters = {"steps": INTEGRATION_STEPS, "quadrature": "gausslegendre", **subject.describe_baseline()}
    return Maps(_weighted_gradients(subject, INTEGRATION_STEPS, sample), parameters, subject.at(subject.baseline))


def gradient_shap(subject: Subject, plan: Plan) -> Maps:
    """Expected gradients from the baseline to noisy copies of the input (Lundberg and Lee 2017)."""
    rng = random_stream(plan.seed, "gradient_shap")
    start = subject.network.tensor(subject.baseline)
    alphas = stratified_draws(1, NOISY_SAMPLES, 1, rng)[1]

    def sample(part: slice) -> tuple[Tensor, Tensor]:
        ends = _noisy(subject, part, GRADIENT_SHAP_NOISE, rng)
        return start + _per_row(alphas[part], start) * (ends - start), (ends - start) / NOISY_SAMPLES

    parameters = {"samples": NOISY_SAMPLES, "noise": GRADIENT_SHAP_NOISE, "seed": plan.seed}
    values = _weighted_gradients(subject, NOISY_SAMPLES, sample)
    return Maps(values, {**parameters, **subject.describe_baseline()}, subject.at(subject.baseline))


def saliency(subject: Subject, plan: Plan) -> Maps:
    """|∇f(x)| (Simonyan et al. 2014)."""
    x = subject.network.tensor(subject.x)[None]
    return Maps(_weighted_gradients(subject, 1, lambda _: (x, 1.0), absolute=True), {"absolute": True})


def smoothgrad(subject: Subject, plan: Plan) -> Maps:
    """The mean saliency of noisy copies of the input (Smilkov et al. 2017)."""
    rng = random_stream(plan.seed, "smoothgrad")

    def sample(part: slice) -> tuple[Tensor, float]:
        return _noisy(subject, part, SMOOTHGRAD_NOISE, rng), 1 / NOISY_SAMPLES

    parameters = {"samples": NOISY_SAMPLES, "noise": SMOOTHGRAD_NOISE, "seed": plan.seed, "absolute": True}
    return Maps(_weighted_gradients(subject, NOISY_SAMPLES, sample, absolute=True), parameters)


def _weighted_gradients(
    subject: Subject,
    count: int,
    sample: Callable[[slice], tuple[Tensor, Tensor | float]],
    absolute: bool = False,
) -> Floats:
    """Σ weight · ∇f(point), over the (points, weights) that `sample` makes one chunk at a time."""
    total = subject.network.tensor(np.zeros(()))
    for part in subject.chunks(count, subject.network.chunk):
        points, weights = sample(part)
        gradients = subject.network.readout.gradients(points)
        total = total + (gradients.abs_() if absolute else gradients).mul_(weights).sum(1)
    return subject.to_maps(total)


def _per_row(values: Floats, like: Tensor) -> Tensor:
    return torch.as_tensor(values).to(like).view(-1, *[1] * like.ndim)


def _noisy(subject: Subject, part: slice, deviation: float, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((part.stop - part.start, *subject.x.shape))
    return subject.network.tensor(subject.x + deviation * noise)
