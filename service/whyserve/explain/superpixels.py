"""Superpixels."""

import math

import numpy as np
import skimage

from whyserve.core.types import Floats, Indices


def superpixels(image: Floats, count: int) -> Indices:
    """About `count` SLIC segments of a [C, *space] image in any range, as [*space] labels from 0 with no gaps."""
    # Colour is compared in Lab, which spans 100; grey spans 1, and its speckle needs a firmer hand.
    compactness = 10.0 if len(image) == 3 else 0.3
    sigma = min(1.0, max(image.shape[1:]) / 128)
    labels = skimage.segmentation.slic(image, count, compactness, sigma=sigma, start_label=0, channel_axis=0)
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


def seed_count(size: tuple[int, ...], count: int) -> int:
    """How many segments SLIC starts from: its grid has a whole number of pixels between them."""
    spacing = max(1.0, (math.prod(size) / count) ** (1 / len(size)))
    return math.prod(max(1, len(range(int(spacing // 2), side, round(spacing)))) for side in size)
