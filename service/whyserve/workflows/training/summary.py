"""What a manifest says about a fitted network."""

from typing import Any

import torch
from torch import Tensor

from whyserve.core.types import Pixels
from whyserve.datasets.dataset import Dataset
from whyserve.datasets.split import Split
from whyserve.model.bundle.manifest import Latent
from whyserve.model.metrics.calibration import FEWEST_IMAGES
from whyserve.model.metrics.findings import UNKNOWN
from whyserve.model.nets.network import BuiltInNetwork
from whyserve.model.tasks import Task
from whyserve.workflows.training.fit import as_input
from whyserve.workflows.training.loss import kl_terms

# A latent is active if its mean's variance over the data is above 0.01 (Burda et al. 2016).
_ACTIVE_STD = 0.1
_SAMPLE = 1000
_BATCH = 32


@torch.no_grad()
def posterior(network: BuiltInNetwork, images: Pixels) -> tuple[Tensor, Tensor]:
    """The means and log variances of [N, C, H, W] images, each [N, L], on the network's device."""
    batches = (as_input(images[start : start + _BATCH], network) for start in range(0, len(images), _BATCH))
    means, log_variances = zip(*map(network.encoder.posterior, batches), strict=True)
    return torch.cat(means), torch.cat(log_variances)


def latent_statistics(network: BuiltInNetwork, train: Dataset) -> tuple[tuple[Latent, ...], dict[str, Any]]:
    """Each latent's spread, and the metrics of disentanglement, on a class-balanced sample."""
    if network.decoder is None:
        return (), {}
    sample = train.images[train.balanced_rows(_SAMPLE, 0)]
    mean, log_variance = (part.cpu() for part in posterior(network, sample))
    z = mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=torch.Generator().manual_seed(0))
    latents = tuple(
        Latent(mean=centre, std=spread, collapsed=spread < _ACTIVE_STD)
        for centre, spread in zip(mean.mean(0).tolist(), mean.std(0).tolist(), strict=True)
    )
    return latents, {
        "active_latents": sum(not latent.collapsed for latent in latents),
        "total_correlation": float(kl_terms(z, mean, log_variance, len(train)).total_correlation),
    }


@torch.no_grad()
def held_out_scores(network: BuiltInNetwork, parts: Split, calibrate: bool) -> tuple[Task, dict[str, Any]]:
    """The task, with its calibration and any thresholds chosen on the validation images, and the metrics."""
    task, scores = parts.train.task, {}
    for name, data in (("validation", parts.validation), ("test", parts.test)):
        if len(data):
            logits = network.head(posterior(network, data.images)[0]).cpu().numpy()
            if name == "validation":
                task = task.calibrated(logits, data.labels) if calibrate and len(data) >= FEWEST_IMAGES else task
                task = task.tuned(logits, data.labels)
            if (data.labels != UNKNOWN).any():
                scores[name] = task.measure(logits, data.labels, data.groups).model_dump(mode="json")
    return task, {"training_images": len(parts.train), "grouped": parts.train.groups is not None, **scores}
