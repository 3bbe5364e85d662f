"""Where a concept's map peaks, and the patch of the image around that."""

from collections.abc import Sequence

import numpy as np

from whyserve.core.types import Floats, Values

OUTLINE_LEVEL = 0.6  # of the peak
_PATCH_SHARE = 3 / 8  # of the image's side


def strength(values: Floats) -> Floats:
    """A concept's map, in the direction of its sum and as a share of its peak. Blank if it adds nothing."""
    directed = values * np.sign(values.sum())
    return directed / (directed.max() or 1)


def peak_of(values: Floats) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(strength(values).argmax(), values.shape)))


def through_peak(image: Values, values: Floats) -> tuple[Values, Floats]:
    """An image [C, *space] and its map as pictures: of a volume, the slice in which the map peaks."""
    if values.ndim == 2:
        return image, values
    at = peak_of(values)[0]
    return image[:, at], values[at]


def middle_slice(image: Values) -> Values:
    """[C, H, W], of an image or of a volume."""
    return image if image.ndim == 3 else image[:, image.shape[1] // 2]


def window_at(peak: Sequence[int], size: Sequence[int]) -> tuple[slice, ...]:
    """The rows and columns of the patch around a peak, moved inside an image of this size."""
    sides = [max(1, round(whole * _PATCH_SHARE)) for whole in size]
    starts = (min(max(0, at - side // 2), whole - side) for at, side, whole in zip(peak, sides, size, strict=True))
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def patch_at(image: Values, peak: Sequence[int]) -> Values:
    """[C, h, w] of a [C, H, W] image."""
    return image[:, *window_at(peak, image.shape[1:])]
