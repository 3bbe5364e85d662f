"""What every attribution method takes, what it gives back, and the sums of gradients that many are made of.

The gateway imports this file for the methods' specs, so it does not load PyTorch.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from whyserve.core.types import Floats, Indices, ReportProgress, slices

if TYPE_CHECKING:
    from torch import Tensor

    from whyserve.model.network import Network, Outputs


@dataclass(frozen=True)
class Explicand:
    """The input that is explained, an image [C, *space] or a latent vector [L], and a function of it with K outputs."""

    x: Floats
    baseline: Floats  # shaped like x: what stands for "absent"
    network: Network
    outputs: Outputs
    report: ReportProgress  # may raise, to cancel the work
    value_range: tuple[float, float] = (0, 1)  # about where x's values lie
    spacing: list[float] | None = None  # of a volume's voxels, where it is known

    @property
    def is_image(self) -> bool:
        return self.x.ndim > 1

    def evaluate(self, inputs: Floats | Tensor) -> Floats:
        """[N, ...] to [N, K], without gradients. N is at most `network.chunk`."""
        return self.network.forward(inputs, self.outputs)

    def at(self, point: Floats) -> Floats:
        """The outputs [K] at one input."""
        return self.evaluate(point[None])[0]

    def describe_baseline(self) -> dict[str, Any]:
        """The baseline as a parameter to report: an image's one value, or every latent's."""
        return {"baseline": float(self.baseline.flat[0]) if self.is_image else self.baseline.tolist()}

    def chunks(self, total: int, size: int) -> Iterator[slice]:
        return slices(total, size, self.report)

    def to_maps(self, values: Tensor) -> Floats:
        """[K, ...] attributions as NumPy, with an image's channels summed."""
        return (values.sum(1) if self.is_image else values).detach().cpu().numpy()

    def of_gradients(self, function: Callable[[Tensor], Tensor]) -> Floats:
        """The maps of a function of each output's gradient at x itself."""
        count, maps = self.outputs.size, []
        self.report(0, count)
        for gradient in self.network.input_gradients(self.x, self.outputs):
            maps.append(self.to_maps(function(gradient)[None]))
            self.report(len(maps), count)
        return np.concatenate(maps)

    def noisy(self, part: slice, deviation: float, rng: np.random.Generator) -> Tensor:
        """Copies of x with Gaussian noise, whose deviation is a share of the range."""
        noise = rng.standard_normal((part.stop - part.start, *self.x.shape))
        return self.network.tensor(self.x + deviation * (self.value_range[1] - self.value_range[0]) * noise)


@dataclass(frozen=True)
class Maps:
    values: Floats  # [K, *space] or [K, L]
    parameters: dict[str, Any] = field(default_factory=dict)
    base_values: Floats | None = None  # [K], where the values should add up to the output minus these
    standard_errors: Floats | None = None  # [K], of a sampled map: the root mean square over its values


class GradientBatch(NamedTuple):
    """G groups of M points."""

    points: Tensor  # [G, M, ...]
    shares: Tensor  # [G, M]: a number for each point's gradient
    factors: Tensor | float  # [G, ...]: what each group's sum is multiplied by


def ungrouped(points: Tensor, factors: Tensor | float) -> GradientBatch:
    """Points [N, ...] that each have a factor of their own."""
    return GradientBatch(points[:, None], points.new_ones(len(points), 1), factors)


PAIR = (1, -1)


class Total(NamedTuple):
    values: Floats  # [K, *space] or [K, L]
    standard_errors: Floats | None  # [K]


def summed(
    explicand: Explicand,
    count: int,
    batches: Iterable[GradientBatch],
    absolute: bool = False,
    contrast: Sequence[int] = (),
) -> Total:
    """The maps of Σ factor · share · ∇f(point), over the `count` points of batches that are made one at a time.

    With a `contrast`, the points are ungrouped, and come in runs of its length. Its signs must cancel all in a run but
    the sampling noise, as `PAIR` does for two points that were drawn alike. That gives the sum's standard error.
    """
    network = explicand.network
    total, done = network.tensor(np.zeros(())), 0
    waiting, squares = list[Floats](), []

    def part(batch: GradientBatch) -> tuple[Tensor, list[Floats], int]:
        gradients = network.gradients(*batch[:2], explicand.outputs, partial(explicand.report, done, count))
        terms = (gradients.abs_() if absolute else gradients).mul_(batch.factors)
        return terms.sum(1), list(map(explicand.to_maps, terms.unbind(1) if contrast else ())), batch.shares.numel()

    explicand.report(0, count)
    with closing(network.each(part, batches)) as parts:
        for values, terms, points in parts:
            waiting += terms
            while len(waiting) >= len(contrast) > 0:
                squares.append(mean_squares(np.sum([sign * waiting.pop(0) for sign in contrast], 0)) / len(contrast))
            total, done = total + values, done + points
            explicand.report(done, count)
    return Total(explicand.to_maps(total), np.sqrt(count * np.mean(squares, 0)) if squares else None)


def mean_squares(maps: Floats) -> Floats:
    """[K, ...] to [K]."""
    return np.square(maps).reshape(len(maps), -1).mean(1)


def chunked(
    explicand: Explicand,
    count: int,
    batch: Callable[[slice], GradientBatch],
    absolute: bool = False,
    contrast: Sequence[int] = (),
) -> Total:
    """`summed`, where `batch` makes the points of a slice."""
    parts = slices(count, explicand.network.points_per_pass(explicand.outputs))
    return summed(explicand, count, map(batch, parts), absolute, contrast)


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


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator of its own for each use, so that a map does not depend on what else was asked for."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])
