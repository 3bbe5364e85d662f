"""Insertion, deletion and IROF: does the model's answer follow the pixels that a map ranks first?"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from whyserve.imaging.segments import superpixels
from whyserve.schema.arrays import Floats, Indices
from whyserve.schema.results import Scores

STEPS = 32
IROF_SEGMENTS = 60


def ranks(values: Floats) -> Indices:
    """Each value's place, from 0 for the largest.

    Ties fall in a fixed shuffled order. Raster order would sweep a flat region from the top down,
    and so reward or punish a map for where the object happens to be.
    """
    shuffled = np.random.default_rng(0).permutation(values.size)
    order = shuffled[np.argsort(-values.ravel()[shuffled], kind="stable")]
    return np.argsort(order).reshape(values.shape)


def area(curve: Floats) -> float:
    """The area under equally spaced points, from step 0, over [0, 1]."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))


class Scorer:
    """Scores maps of one image. Removed pixels take the image's own mean colour."""

    def __init__(self, probability: Callable[[Floats], Floats], image: Floats, chunk: int = 32) -> None:
        """`probability` maps [N, C, H, W] to the target's [N]; `image` is [C, H, W]."""
        self._probability = probability
        self._image = image
        self._baseline = np.broadcast_to(image.mean((1, 2), keepdims=True), image.shape)
        self._chunk = chunk

    def scores(self, values: Floats) -> Scores:
        """All three scores of an [H, W] map."""
        places, counts = ranks(values), np.rint(np.linspace(0, values.size, STEPS + 1))
        segments = self._segments.ravel()
        relevance = np.bincount(segments, values.ravel()) / np.bincount(segments)
        by_segment = ranks(relevance)[self._segments]
        return Scores(
            insertion=area(self._curve(self._baseline, self._image, places, counts)),
            deletion=area(self._curve(self._image, self._baseline, places, counts)),
            irof=1 - area(self._curve(self._image, self._baseline, by_segment, np.arange(len(relevance) + 1.0))),
        )

    @cached_property
    def _segments(self) -> Indices:
        return superpixels(self._image, IROF_SEGMENTS)

    def _curve(self, start: Floats, end: Floats, places: Indices, counts: Floats) -> Floats:
        """The probability as the first `counts` places turn from `start` into `end`."""
        parts = (counts[first : first + self._chunk] for first in range(0, len(counts), self._chunk))
        return np.concatenate(
            [self._probability(np.where(places < part[:, None, None, None], end, start)) for part in parts]
        )
