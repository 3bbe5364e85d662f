"""From a concept's cells on the feature map to its place on the image."""

from functools import cache

import numpy as np

from whyserve.core.types import Floats, Pixels

OUTLINE_LEVEL = 0.6  # of the peak
_SPREAD = 0.5  # σ, in cells
_PATCH_SHARE = 3 / 8  # of the image's side


def spread(cells: Floats, size: int) -> Floats:
    """[..., h, w] to [..., size, size], smoothly and with the same sum."""
    down, across = (_kernel(count, size) for count in cells.shape[-2:])
    return (down @ cells @ across.T).astype(np.float32)


@cache
def _kernel(cells: int, size: int) -> Floats:
    """[size, cells]: each cell's share of each pixel."""
    distances = (np.arange(size)[:, None] + 0.5) * cells / size - (np.arange(cells) + 0.5)
    weights = np.exp(-0.5 * (distances / _SPREAD) ** 2)
    weights /= weights.sum(1, keepdims=True)
    return weights / weights.sum(0)


def strength(values: Floats) -> Floats:
    """A concept's [H, W] map, in the direction of its sum and as a share of its peak. Blank if it adds nothing."""
    directed = values * np.sign(values.sum())
    return directed / (directed.max() or 1)


def peak_of(values: Floats) -> tuple[int, int]:
    """Row and column."""
    row, column = np.unravel_index(strength(values).argmax(), values.shape)
    return int(row), int(column)


def window_at(peak: tuple[int, int], size: int) -> tuple[slice, slice]:
    """The rows and columns of the patch around a peak, moved inside the image."""
    side = max(1, round(size * _PATCH_SHARE))
    top, left = (min(max(0, at - side // 2), size - side) for at in peak)
    return slice(top, top + side), slice(left, left + side)


def patch_at(image: Pixels, peak: tuple[int, int]) -> Pixels:
    """[C, h, w] of a [C, H, W] image."""
    return image[:, *window_at(peak, image.shape[-1])]
