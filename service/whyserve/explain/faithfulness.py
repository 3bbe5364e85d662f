"""Insertion, deletion and IROF: does the model's answer follow the pixels that a map ranks first?"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from whyserve.core.results import Scores
from whyserve.core.types import MOST_SCORE_STEPS, Floats, Indices
from whyserve.explain.superpixels import superpixels

COARSE_STEPS = 8
IROF_SEGMENTS = 60
_MOST_PIXELS_SEGMENTED = 2**15  # With few steps, a larger image is segmented at half its resolution.
BLUR_SHARE = 1 / 8  # σ, as a share of the image's side

MERIT_PASSES = 2 * (COARSE_STEPS - 1)  # through the model, for one map


def score_passes(maps: int, steps: int) -> int:
    """For so many maps and a random one. SLIC makes about as many segments as it is asked for."""
    if steps == MOST_SCORE_STEPS:
        return maps and 1 + (maps + 1) * (2 * (steps - 1) + IROF_SEGMENTS - 1)
    return maps and 1 + (3 * maps + 2) * (steps - 1)


def ranks(values: Floats) -> Indices:
    """Each value's place, from 0 for the largest.

    Ties fall in a fixed shuffled order. Raster order would sweep a flat region from the top down,
    and so reward or punish a map for where the object happens to be.
    """
    flat, places = -values.ravel(), np.empty(values.size, int)
    order = np.argsort(flat)  # This sort is several times as fast as a stable one, and the same where nothing ties.
    if not np.diff(flat[order]).all():
        shuffled = np.random.default_rng(0).permutation(values.size)
        order = shuffled[np.argsort(flat[shuffled], kind="stable")]
    places[order] = np.arange(values.size)
    return places.reshape(values.shape)


def area(curve: Floats) -> float:
    """The area under equally spaced points, from step 0, over [0, 1]."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))


def blurred(image: Floats) -> Floats:
    """Another baseline than the mean colour, to check a map that was tuned on that one."""
    return scipy.ndimage.gaussian_filter(image, [0, *(side * BLUR_SHARE for side in image.shape[1:])])


class ArrayLibrary(NamedTuple):
    """Where the altered images are made."""

    place: Callable[[Any], Any]
    where: Callable[[Any, Any, Any], Any]


ON_HOST = ArrayLibrary(np.asarray, np.where)
_IMAGE, _BASELINE = 0, 1


class Scorer:
    """Scores maps of one image. Removed pixels take the baseline's values: by default, the image's mean colour."""

    def __init__(
        self,
        output: Callable[[Any], Floats],
        image: Floats,
        chunk: int = 32,
        baseline: Floats | None = None,
        arrays: ArrayLibrary = ON_HOST,
        spacing: list[float] | None = None,
        is_quantity: bool = False,
        steps: int = MOST_SCORE_STEPS,
        at_image: float | None = None,
    ) -> None:
        """`output` maps [N, C, *space] to the [N] values to follow, usually the target's probability. `at_image` is its
        value for the image itself, if that is known already.

        A quantity has no scale of its own. It counts from 0 to 1 between the baseline's value and the image's, with 1
        for the higher, since a map ranks first what raises the output.
        """
        self._spacing, self._is_quantity, self._steps = spacing, is_quantity, steps
        self._at_image = at_image
        self._output, self._image, self._chunk, self._arrays = output, image, chunk, arrays
        mean = np.broadcast_to(image.mean(tuple(range(1, image.ndim)), keepdims=True), image.shape)
        self._both = arrays.place(np.stack([image, mean if baseline is None else baseline]))

    def scores(self, values: Floats) -> Scores:
        """All three scores of a [*space] map."""
        insertion, deletion = self.insertion_and_deletion(values)
        return Scores(insertion=insertion, deletion=deletion, irof=self._irof(values))

    def random_scores(self, rng: np.random.Generator) -> Scores:
        """A random order is as random backwards. So where passes are scarce, one curve serves for two scores."""
        values = rng.random(self._image.shape[1:])
        if self._steps == MOST_SCORE_STEPS:
            return self.scores(values)
        both = area(self._curve(_IMAGE, ranks(values), np.rint(np.linspace(0, values.size, self._steps + 1))))
        return Scores(insertion=both, deletion=both, irof=self._irof(values))

    def insertion_and_deletion(self, values: Floats) -> tuple[float, float]:
        insertion, deletion = self._both_curves(values, np.linspace(0, 1, self._steps + 1))
        return area(insertion), area(deletion)

    def merit(self, values: Floats) -> float:
        """Insertion minus deletion in a few steps, for fusions that compare candidates."""
        # The two curves have each other's end points, which cancel.
        insertion, deletion = self._both_curves(values, np.arange(1, COARSE_STEPS) / COARSE_STEPS)
        return float((insertion - deletion).sum() / COARSE_STEPS)

    def _irof(self, values: Floats) -> float:
        """At the most steps, the superpixels go one by one. With fewer, they go in as many equal groups."""
        segments = self._segments.ravel()
        relevance = np.bincount(segments, values.ravel()) / np.bincount(segments)
        steps = len(relevance) if self._steps == MOST_SCORE_STEPS else self._steps
        counts = np.rint(np.linspace(0, len(relevance), steps + 1))
        return 1 - area(self._curve(_IMAGE, ranks(relevance)[self._segments], counts))

    @cached_property
    def _segments(self) -> Indices:
        size = self._image.shape[1:]
        if self._steps == MOST_SCORE_STEPS or math.prod(size) <= _MOST_PIXELS_SEGMENTED:
            return superpixels(self._image, IROF_SEGMENTS, self._spacing)
        # SLIC would take as long as several passes, and a rough check needs no exact borders.
        halved = superpixels(self._image[:, *[slice(None, None, 2)] * len(size)], IROF_SEGMENTS, self._spacing)
        return halved[np.ix_(*(np.arange(side) // 2 for side in size))]

    def _both_curves(self, values: Floats, shares: Floats) -> tuple[Floats, Floats]:
        places, counts = ranks(values), np.rint(shares * values.size)
        return self._curve(_BASELINE, places, counts), self._curve(_IMAGE, places, counts)

    @cached_property
    def _ends(self) -> Floats:
        """Every curve of every map runs between these two outputs."""
        at_image = self._output(self._both[:1])[0] if self._at_image is None else self._at_image
        return np.array([at_image, self._output(self._both[1:])[0]])

    def _curve(self, start: int, places: Indices, counts: Floats) -> Floats:
        """The output as the first `counts` places turn from the image into the baseline, or the other way."""
        arrays, is_inner = self._arrays, (counts > 0) & (counts <= places.max())
        curve = np.zeros(len(counts)) if is_inner.all() else self._ends[np.where(counts > 0, 1 - start, start)]
        inner, ranked = (
            arrays.place(counts[is_inner].astype(np.int64).reshape(-1, *[1] * self._image.ndim)),
            arrays.place(places),
        )
        parts = (ranked < inner[first : first + self._chunk] for first in range(0, len(inner), self._chunk))
        batches = (arrays.where(part, self._both[1 - start], self._both[start]) for part in parts)
        curve[is_inner] = np.concatenate([curve[:0], *map(self._output, batches)])
        return ((curve - self._ends.min()) / (np.ptp(self._ends) or 1)).clip(0, 1) if self._is_quantity else curve
