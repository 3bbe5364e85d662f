"""What the methods that average gradients share. Each sample takes one forward pass, for all outputs at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from whyserve.core.types import Floats, Indices
from whyserve.explain.explicand import Explicand, slices

if TYPE_CHECKING:
    from torch import Tensor


class GradientBatch(NamedTuple):
    """G groups of M points."""

    points: Tensor  # [G, M, ...]
    shares: Tensor  # [G, M]: a number for each point's gradient
    factors: Tensor | float  # [G, ...]: what each group's sum is multiplied by


def ungrouped(points: Tensor, factors: Tensor | float) -> GradientBatch:
    """Points [N, ...] that each have a factor of their own."""
    return GradientBatch(points[:, None], points.new_ones(len(points), 1), factors)


def summed(explicand: Explicand, count: int, batches: Iterable[GradientBatch], absolute: bool = False) -> Floats:
    """The maps of Σ factor · share · ∇f(point), over the `count` points of the batches."""
    return explicand.to_maps(explicand.network.gradient_sum(count, batches, explicand.report, absolute))


def chunked(
    explicand: Explicand, count: int, batch: Callable[[slice], GradientBatch], absolute: bool = False
) -> Floats:
    """`summed`, where `batch` makes the points of a slice."""
    return summed(explicand, count, map(batch, slices(count, explicand.network.points_per_pass)), absolute)


def stratified_draws(references: int, samples: int, steps: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
    """A reference and an α for each of samples × steps points.

    The references take turns. Each equal slice of [0, 1] gets one α, and a reference's turns are
    spread over the whole interval. A random offset keeps every reference's α uniform all the same.
    """
    count = samples * steps
    picks = np.tile(np.resize(rng.permutation(references), samples), steps)
    return picks, (np.roll(np.arange(count), rng.integers(count)) + rng.random(count)) / count


def per_row(values: Floats, like: Tensor) -> Tensor:
    """The values, shaped to multiply copies of `like`."""
    return like.new_tensor(values).view(*values.shape, *[1] * like.ndim)


def noisy(explicand: Explicand, part: slice, deviation: float, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((part.stop - part.start, *explicand.x.shape))
    return explicand.network.tensor(explicand.x + deviation * noise)
