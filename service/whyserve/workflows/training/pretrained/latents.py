"""Disentangled latents of the pooled features, from which a linear head gives the classifier's own logits.

They come from a β-TCVAE with a linear encoder and decoder. So the latents, like the logits, are sums over the patches.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from whyserve.core.types import Indices, Progress
from whyserve.workflows.training import loss
from whyserve.workflows.training.fit import seeded
from whyserve.workflows.training.loop import Schedule, optimise
from whyserve.workflows.training.pretrained.pooling import Linear
from whyserve.workflows.training.recipe import PretrainedRecipe

_COMPONENTS = 64  # principal ones, which stand for the features
_NOISE = 0.5  # The variance of the decoder's Gaussian, where that of the average component is 1.
_LOGIT_VARIANCE = 4.0  # of each direction of the logits, which the decoder rebuilds too
_STEPS, _BATCH, _LEARNING_RATE = 1500, 128, 0.02
_NEGLIGIBLE = 1e-4  # of the largest standard deviation


class LatentSpace(NamedTuple):
    encoder: Linear  # from the pooled features. It gives 0 for the average training image.
    head: Linear  # to the logits
    log_variance: Tensor | None = None  # [L], of q(z | x). None: the encoder gives the logits less their mean.


def fit_latents(
    pooled: Tensor, strata: Indices, classifier: Linear, recipe: PretrainedRecipe, progress: Progress
) -> LatentSpace:
    """Of [N, features]. There are at least as many latents as the logits have directions, so no accuracy is lost."""
    pooled, classifier = pooled.cpu().double(), Linear(*(each.cpu().double() for each in classifier))
    centre = torch.stack([pooled[strata == each].mean(0) for each in set(strata.tolist())]).mean(0)
    centred, typical = pooled - centre, classifier(centre)

    def encoder(weights: Tensor) -> Linear:
        return Linear(weights, -centre @ weights)

    directions, spreads = _principal(centred @ classifier.weights, len(typical))
    if not recipe.latents or not len(spreads):
        return LatentSpace(encoder(classifier.weights), Linear(torch.eye(len(typical)).double(), typical))
    components, sizes = _principal(centred, _COMPONENTS)
    factors = _LOGIT_VARIANCE**0.5 / spreads
    basis = torch.cat([components / sizes.square().mean().sqrt(), classifier.weights @ directions * factors], 1)
    inputs, count = centred @ basis, max(recipe.latents, len(spreads))
    weights, log_variance = _fit_tcvae(inputs.float(), strata, count, recipe, progress)
    # The latents hold the logits nearly. This is the least change to the encoder after which they hold them exactly.
    picks = torch.eye(basis.shape[1]).double()[:, -len(spreads) :]
    readout = torch.linalg.pinv(inputs @ weights, rtol=0.01) @ inputs @ picks
    weights = weights + (picks - weights @ readout) @ torch.linalg.pinv(readout)
    return LatentSpace(encoder(basis @ weights), Linear(readout / factors @ directions.T, typical), log_variance)


def _principal(centred: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The directions [D, count] in which [N, D] varies most, and its standard deviations along them."""
    variances, directions = (each.flip(-1) for each in torch.linalg.eigh(centred.T @ centred / len(centred)))
    count = min(most, int((variances > _NEGLIGIBLE**2 * variances[0]).sum()))
    return directions[:, :count], variances[:count].sqrt()


def _fit_tcvae(
    inputs: Tensor, strata: Indices, count: int, recipe: PretrainedRecipe, progress: Progress
) -> tuple[Tensor, Tensor]:
    """The weights [D, L] of the latents' means, and their log variances [L]."""
    with seeded(recipe.seed):
        encoder, decoder = nn.Linear(inputs.shape[1], count, bias=False), nn.Linear(count, inputs.shape[1])
    shared = nn.Parameter(torch.zeros(count))

    def objective(rows: Indices, step: int, generator: Generator) -> Tensor:
        mean = encoder(batch := inputs[rows])
        z = mean + (shared / 2).exp() * torch.randn(mean.shape, generator=generator)
        terms = loss.kl_terms(z, mean, shared.expand_as(mean), len(inputs))
        gamma = loss.warmed_up(recipe.gamma, step, recipe.gamma_warmup_steps)
        error = (decoder(z) - batch).square().sum(1).mean() / (2 * _NOISE)
        return error + loss.penalty(terms, recipe.alpha, recipe.beta, gamma)

    steps = min(_STEPS, recipe.max_steps or _STEPS)
    schedule = Schedule(steps, max(2, min(_BATCH, len(inputs))), _LEARNING_RATE, 0, recipe.clip, recipe.seed)
    modules = nn.ModuleList([encoder, decoder, nn.ParameterList([shared])])
    optimise(modules, objective, strata, schedule, partial(progress, "Learning the latents"))
    return encoder.weight.detach().T.double(), shared.detach()
