"""The β-TCVAE loss (Chen et al. 2018; Klein et al. 2022, Eq. 2). All terms are nats per image."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class KlTerms(NamedTuple):
    """The three parts of E[KL(q(z | x) || p(z))]."""

    mutual_information: Tensor
    total_correlation: Tensor
    dimension_wise_kl: Tensor


def reconstruction(logits: Tensor, images: Tensor) -> Tensor:
    """-log p(x | z) under a Bernoulli decoder, from two [B, C, *space] tensors."""
    return functional.binary_cross_entropy_with_logits(logits, images, reduction="sum") / len(images)


def log_normal(z: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    """log N(z; mean, variance), element by element."""
    return -0.5 * (math.log(2 * math.pi) + log_variance + (z - mean) ** 2 * torch.exp(-log_variance))


def stratified_weights(batch: int, dataset: int) -> Tensor:
    """[B, B]: the weight of q(z_i | x_j) in the estimate of q(z_i). Each row sums to 1.

    z_i came from x_i, which stands for itself alone; the other B - 1 images stand for the other N - 1.
    """
    weights = torch.full((batch, batch), (dataset - 1) / (dataset * (batch - 1)), dtype=torch.float64)
    return weights.fill_diagonal_(1 / dataset)


def kl_terms(z: Tensor, mean: Tensor, log_variance: Tensor, dataset: int) -> KlTerms:
    """Estimate the terms from a batch of samples and their posteriors, each [B, L]."""
    pairs = log_normal(z[:, None], mean[None], log_variance[None])  # [i, j, l]: log q(z_il | x_j)
    log_weights = stratified_weights(len(z), dataset).log().to(z)
    log_posterior = log_normal(z, mean, log_variance).sum(1)
    log_aggregate = torch.logsumexp(log_weights + pairs.sum(2), 1)
    log_marginals = torch.logsumexp(log_weights[..., None] + pairs, 1).sum(1)
    log_prior = log_normal(z, torch.zeros_like(z), torch.zeros_like(z)).sum(1)
    return KlTerms(
        mutual_information=(log_posterior - log_aggregate).mean(),
        total_correlation=(log_aggregate - log_marginals).mean(),
        dimension_wise_kl=(log_marginals - log_prior).mean(),
    )


def penalty(terms: KlTerms, alpha: float, beta: float, gamma: float) -> Tensor:
    """α · index-code MI + β · total correlation + γ · dimension-wise KL."""
    return alpha * terms.mutual_information + beta * terms.total_correlation + gamma * terms.dimension_wise_kl


def warmed_up(weight: float, step: int, steps: int) -> float:
    """A weight that rises linearly from 0, to reach its value after `steps`."""
    return weight if step >= steps else weight * step / steps


def localisation(features: Tensor, masks: Tensor) -> Tensor:
    """KL(mask ‖ activation), each as a distribution over the positions of the [B, C, *grid] feature map.

    It leaves the layers above little to read but the lesion. Images whose [B, 1, *space] mask is blank add nothing.
    """
    activation = features.abs().mean(1).flatten(1) + 1e-4
    cover = functional.interpolate(masks, features.shape[2:], mode="area").flatten(1)
    wanted = cover / cover.sum(1, keepdim=True).clamp(min=1e-6)
    return functional.kl_div((activation / activation.sum(1, keepdim=True)).log(), wanted, reduction="batchmean")
