"""Superpixels, and the supervoxels of a volume."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import skimage

from whyserve.core.types import Floats, Indices

_ISOTROPIC = 0.1


def superpixels(image: Floats, count: int, spacing: Sequence[float] | None = None) -> Indices:
    """About `count` SLIC segments of a [C, *space] image in any range, as [*space] labels from 0 with no gaps.

    With a spacing, they are about as long in the patient along each axis.
    """
    if spacing is not None and np.ptp(scale := relative_spacing(spacing)) > _ISOTROPIC:
        return _in_the_patient(image, count, scale)
    # Colour is compared in Lab, which spans 100; grey spans 1, and its speckle needs a firmer hand.
    compactness = 10.0 if len(image) == 3 else 0.3
    sigma = min(1.0, max(image.shape[1:]) / 128)
    labels = skimage.segmentation.slic(image, count, compactness, sigma=sigma, start_label=0, channel_axis=0)
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


def relative_spacing(spacing: Sequence[float]) -> Floats:
    """On the scale on which a voxel has a volume of 1."""
    return np.divide(spacing, math.prod(spacing) ** (1 / len(spacing)))


def _in_the_patient(image: Floats, count: int, scale: Floats) -> Indices:
    """SLIC's own `spacing` leaves its seeds evenly spaced in voxels. So the image is resampled to cubic voxels."""
    own = image.shape[1:]
    even = [max(1, round(side * step)) for side, step in zip(own, scale.tolist(), strict=True)]

    def nearest(old: Sequence[int], new: Sequence[int]) -> Any:
        return np.ix_(*((2 * np.arange(b) + 1) * a // (2 * b) for a, b in zip(old, new, strict=True)))

    labels = superpixels(image[:, *nearest(own, even)], count)[nearest(even, own)]
    return np.unique(labels, return_inverse=True)[1].reshape(own)


def seed_count(size: tuple[int, ...], count: int) -> int:
    """How many segments SLIC starts from: its grid has a whole number of pixels between them."""
    spacing = max(1.0, (math.prod(size) / count) ** (1 / len(size)))
    return math.prod(max(1, len(range(int(spacing // 2), side, round(spacing)))) for side in size)
