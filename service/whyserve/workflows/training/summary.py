"""What a manifest says about a fitted network."""

import math
from typing import Any

import torch
from torch import Tensor

from whyserve.core.types import Values
from whyserve.model.bundle.manifest import Latent
from whyserve.model.classifier import batch_size
from whyserve.model.nets.built_in import BuiltInNetwork
from whyserve.workflows.training.fit import as_input
from whyserve.workflows.training.loss import kl_terms

# A latent is active if its mean's variance over the data is above 0.01 (Burda et al. 2016).
_ACTIVE_STD = 0.1
SAMPLE = 1000
_BATCH = 32


@torch.no_grad()
def posterior(network: BuiltInNetwork, images: Values) -> tuple[Tensor, Tensor]:
    """The means and log variances of [N, C, *space] images, each [N, L], on the network's device."""
    step = batch_size(images.shape[1:], _BATCH)
    batches = (as_input(images[start : start + step], network) for start in range(0, len(images), step))
    means, log_variances = zip(*map(network.encoder.posterior, batches), strict=True)
    return torch.cat(means), torch.cat(log_variances)


def spreads_of(means: Values) -> tuple[Latent, ...]:
    """Of [N, L] latent means."""
    return tuple(
        Latent(mean=centre, std=spread, collapsed=spread < _ACTIVE_STD)
        for centre, spread in zip(means.mean(0).tolist(), means.std(0, ddof=1).tolist(), strict=True)
    )


def latent_statistics(
    mean: Tensor, log_variance: Tensor, images: int | None = None
) -> tuple[tuple[Latent, ...], dict[str, Any]]:
    """Each latent's spread, and the metrics of disentanglement, from [N, L] posteriors of a data set of `images`."""
    images, step = images or len(mean), math.ceil(len(mean) / SAMPLE)
    mean, log_variance = mean[::step].cpu(), log_variance[::step].cpu()
    z = mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=torch.Generator().manual_seed(0))
    latents = spreads_of(mean.numpy())
    return latents, {
        "active_latents": sum(not latent.collapsed for latent in latents),
        "total_correlation": float(kl_terms(z, mean, log_variance, images).total_correlation),
    }
