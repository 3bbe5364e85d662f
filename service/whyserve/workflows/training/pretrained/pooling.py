"""Attention pooling (Ilse et al. 2018): a small network weighs each patch, and the weighted means decide."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from whyserve.model.tasks import Task
from whyserve.workflows.training.pretrained.features import Patches

HEADS = 4  # sets of weights, each of which may look elsewhere
_STEERED_HEADS = 2  # Masks steer these. The others stay free to read what surrounds a lesion.
_HIDDEN = 32
_DROPOUT = 0.3


class Linear(NamedTuple):
    weights: Tensor  # [inputs, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights + self.bias

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.weights @ other.weights, other(self.bias))


class AttentionPooling(nn.Module):
    """Several independent models side by side, so that one reading of a batch trains every fold's.

    The last is the one that is served. The classifiers here are what the attention is trained through.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, sample: Tensor, outputs: int, models: int = 1) -> None:
        """`sample` is some images' features, [N, patches, channels]."""
        super().__init__()
        channels = sample.shape[2]
        self.register_buffer("mean", sample.mean((0, 1)))
        self.register_buffer("std", sample.std((0, 1)).clamp(min=0.01))
        self.hidden = nn.Parameter(torch.randn(channels, models, _HIDDEN) / channels**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(models, _HIDDEN))
        self.heads = nn.Parameter(0.05 * torch.randn(models, _HIDDEN, HEADS))
        self.weights = nn.Parameter(torch.zeros(models, HEADS * channels, outputs))
        self.bias = nn.Parameter(torch.zeros(models, outputs))

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled features [N, models, HEADS · channels], and the log weights [N, patches, models, HEADS]."""
        features = self.standardise(features)
        hidden = (features @ self.hidden.flatten(1)).unflatten(2, self.hidden_bias.shape) + self.hidden_bias
        log_weights = torch.einsum("npmh,mhj->npmj", hidden.tanh(), self.heads).log_softmax(1)
        pooled = log_weights.exp().flatten(2).transpose(1, 2) @ features
        return pooled.reshape(len(features), len(self.heads), -1), log_weights

    def logits(self, pooled: Tensor) -> Tensor:
        """[N, models, outputs]"""
        return torch.einsum("nmc,mco->nmo", pooled, self.weights) + self.bias

    def loss(
        self,
        patches: Patches,
        truth: Tensor,
        is_own: Tensor,
        task: Task,
        localisation: float,
        generator: torch.Generator,
    ) -> Tensor:
        """The sum of the models' losses, each on the rows that [N, models] `is_own` gives it.

        A mask adds the cross-entropy between itself and the weights, each as a distribution over the patches.
        """
        pooled, log_weights = self(patches.features)
        is_kept = (torch.rand(pooled.shape, generator=generator) > _DROPOUT).to(pooled)
        logits = self.logits(pooled * is_kept / (1 - _DROPOUT))
        wanted = patches.cover / patches.cover.sum(1, keepdim=True).clamp(min=1e-6)
        astray = -(wanted[..., None] * log_weights[..., :_STEERED_HEADS].mean(3)).sum(1)
        losses = [
            task.loss(logits[rows, model], truth[rows]) + localisation * astray[rows, model].mean()
            for model, rows in enumerate(is_own.T)
            if rows.any()
        ]
        return torch.stack(losses).sum()
