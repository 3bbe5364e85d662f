"""Insertion, deletion and IROF: does the model's answer follow the pixels that a map ranks first?"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy

from whyserve.imaging.segments import superpixels
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.results import Scores

STEPS = 32
COARSE_STEPS = 8
IROF_SEGMENTS = 60
BLUR_SHARE = 1 / 8  # σ, as a share of the image's side

# Passes through the model, for one map. SLIC makes about as many segments as it is asked for.
SCORE_PASSES = 2 * (STEPS + 1) + IROF_SEGMENTS + 1
MERIT_PASSES = 2 * (COARSE_STEPS - 1)


def ranks(values: Floats) -> Indices:
    """Each value's place, from 0 for the largest.

    Ties fall in a fixed shuffled order. Raster order would sweep a flat region from the top down,
    and so reward or punish a map for where the object happens to be.
    """
    shuffled = np.random.default_rng(0).permutation(values.size)
    places = np.empty(values.size, int)
    places[shuffled[np.argsort(-values.ravel()[shuffled], kind="stable")]] = np.arange(values.size)
    return places.reshape(values.shape)


def area(curve: Floats) -> float:
    """The area under equally spaced points, from step 0, over [0, 1]."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))


def blurred(image: Floats) -> Floats:
    """Another baseline than the mean colour, to check a map that was tuned on that one."""
    return scipy.ndimage.gaussian_filter(image, image.shape[1] * BLUR_SHARE, axes=(1, 2))


def beats(scores: Scores, other: Scores) -> bool:
    """Better on at least two of the three scores."""
    return (scores.insertion > other.insertion) + (scores.deletion < other.deletion) + (scores.irof > other.irof) >= 2


class Scorer:
    """Scores maps of one image. Removed pixels take the baseline's values: by default, the image's mean colour."""

    def __init__(
        self, output: Callable[[Floats], Floats], image: Floats, chunk: int = 32, baseline: Floats | None = None
    ) -> None:
        """`output` maps [N, C, H, W] to the [N] values to follow, usually the target's probability."""
        self._output = output
        self._image = image
        self._baseline = (
            np.broadcast_to(image.mean((1, 2), keepdims=True), image.shape) if baseline is None else baseline
        )
        self._chunk = chunk

    def scores(self, values: Floats) -> Scores:
        """All three scores of an [H, W] map."""
        insertion, deletion = self.insertion_and_deletion(values)
        segments = self._segments.ravel()
        relevance = np.bincount(segments, values.ravel()) / np.bincount(segments)
        curve = self._curve(
            self._image, self._baseline, ranks(relevance)[self._segments], np.arange(len(relevance) + 1.0)
        )
        return Scores(insertion=insertion, deletion=deletion, irof=1 - area(curve))

    def insertion_and_deletion(self, values: Floats) -> tuple[float, float]:
        insertion, deletion = self._both_curves(values, np.linspace(0, 1, STEPS + 1))
        return area(insertion), area(deletion)

    def merit(self, values: Floats) -> float:
        """Insertion minus deletion in a few steps, for fusions that compare candidates."""
        # The two curves have each other's end points, which cancel.
        insertion, deletion = self._both_curves(values, np.arange(1, COARSE_STEPS) / COARSE_STEPS)
        return float((insertion - deletion).sum() / COARSE_STEPS)

    @cached_property
    def _segments(self) -> Indices:
        return superpixels(self._image, IROF_SEGMENTS)

    def _both_curves(self, values: Floats, shares: Floats) -> tuple[Floats, Floats]:
        places, counts = ranks(values), np.rint(shares * values.size)
        return (
            self._curve(self._baseline, self._image, places, counts),
            self._curve(self._image, self._baseline, places, counts),
        )

    def _curve(self, start: Floats, end: Floats, places: Indices, counts: Floats) -> Floats:
        """The output as the first `counts` places turn from `start` into `end`."""
        parts = (counts[first : first + self._chunk] for first in range(0, len(counts), self._chunk))
        return np.concatenate(
            [self._output(np.where(places < part[:, None, None, None], end, start)) for part in parts]
        )
