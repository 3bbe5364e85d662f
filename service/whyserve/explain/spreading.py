"""Enlarging a coarse map whose values must still add up."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from whyserve.core.types import Floats

_SPREAD = 0.5  # σ, in cells


def spread(cells: Floats, size: Sequence[int]) -> Floats:
    """A feature map's cells, enlarged to the image's size smoothly and with the same sum."""
    for side in size:  # Each product moves its axis to the end.
        cells = np.tensordot(cells, _kernel(len(cells), side), (0, 1))
    return cells.astype(np.float32)


@cache
def _kernel(cells: int, size: int) -> Floats:
    """[size, cells]: each cell's share of each pixel."""
    distances = (np.arange(size)[:, None] + 0.5) * cells / size - (np.arange(cells) + 0.5)
    weights = np.exp(-0.5 * (distances / _SPREAD) ** 2)
    weights /= weights.sum(1, keepdims=True)
    return weights / weights.sum(0)
