"""Latent traversals: what each latent stands for, as the decoder draws it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from whyserve.core.results import Traversal
from whyserve.model.bundle.manifest import Latent
from whyserve.model.nets.network import BuiltInNetwork
from whyserve.model.tasks import Task

_OUTER_QUANTILE = 0.02


def quantile_sweep(reference_latents: Tensor, steps: int) -> Tensor:
    """[steps, L]: evenly spaced quantiles of each latent over [R, L] references."""
    levels = torch.linspace(_OUTER_QUANTILE, 1 - _OUTER_QUANTILE, steps).to(reference_latents)
    return torch.quantile(reference_latents, levels, dim=0)


def normal_sweep(latents: Sequence[Latent], steps: int) -> Tensor:
    """[steps, L]: the same quantiles of a Gaussian with each latent's mean and spread over the training images."""
    deviations = torch.special.ndtri(torch.linspace(_OUTER_QUANTILE, 1 - _OUTER_QUANTILE, steps))
    return torch.stack([each.mean + each.std * deviations for each in latents], 1)


def sigma_sweep(mean: Tensor, log_variance: Tensor, sigmas: float, steps: int) -> Tensor:
    """[steps, L]: μ ± kσ of one image's posterior, as in Klein et al."""
    return mean + torch.linspace(-sigmas, sigmas, steps).to(mean)[:, None] * (log_variance / 2).exp()


def traverse(network: BuiltInNetwork, task: Task, z: Tensor, sweep: Tensor, index: int, latent: Latent) -> Traversal:
    """Decode and classify z [L], with one latent set to each step of the sweep."""
    if network.decoder is None:
        raise TypeError("Traversals need a decoder.")
    codes = z.repeat(len(sweep), 1)
    codes[:, index] = sweep[:, index]
    return Traversal(
        latent=index,
        collapsed=latent.collapsed,
        values=sweep[:, index].tolist(),
        images=network.decoder(codes).cpu().numpy(),
        probabilities=task.torch_probabilities(network.head(codes)).cpu().numpy(),
    )
