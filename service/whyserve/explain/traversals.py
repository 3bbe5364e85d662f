"""Latent traversals: what each latent stands for, as the decoder draws it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from whyserve.core.plan import Plan
from whyserve.core.results import Traversal
from whyserve.core.types import Floats, ReportProgress, slices
from whyserve.model.bundle.manifest import Latent
from whyserve.model.nets.built_in import Encoder
from whyserve.model.network import Network

_OUTER_QUANTILE = 0.02


def traversals(
    network: Network, latents: Sequence[Latent], image: Floats, plan: Plan, report: ReportProgress
) -> list[Traversal]:
    """The sweep of each of the plan's latents."""
    assert isinstance(network.encoder, Encoder)
    (mean,), (log_variance,) = network.encoder.posterior(network.tensor(image[None]))
    if plan.traversal_sigmas is not None:
        sweep = sigma_sweep(mean, log_variance, plan.traversal_sigmas, plan.traversal_steps)
    elif network.reference_codes is not None:
        sweep = quantile_sweep(network.reference_codes, plan.traversal_steps)
    else:
        sweep = normal_sweep(latents, plan.traversal_steps).to(mean)
    indices = (plan.latents[part.start] for part in slices(len(plan.latents), 1, report))
    return [traverse(network, mean, sweep, index, latents[index]) for index in indices]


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


def traverse(network: Network, z: Tensor, sweep: Tensor, index: int, latent: Latent) -> Traversal:
    """Decode and classify z [L], with one latent set to each step of the sweep."""
    if network.decoder is None or network.head is None:
        raise TypeError("Traversals need a decoder.")
    codes = z.repeat(len(sweep), 1)
    codes[:, index] = sweep[:, index]
    return Traversal(
        latent=index,
        collapsed=latent.collapsed,
        values=sweep[:, index].tolist(),
        images=network.decoder(codes).cpu().numpy(),
        probabilities=network.task.torch_scores(network.head(codes)).cpu().numpy(),
    )
