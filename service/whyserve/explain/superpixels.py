"""Superpixels."""

import numpy as np
import skimage

from whyserve.core.types import Floats, Indices


def superpixels(image: Floats, count: int) -> Indices:
    """About `count` SLIC segments of a [C, H, W] image in [0, 1], as [H, W] labels from 0 with no gaps."""
    # Colour is compared in Lab, which spans 100; grey spans 1, and its speckle needs a firmer hand.
    compactness = 10.0 if len(image) == 3 else 0.3
    sigma = min(1.0, image.shape[1] / 128)
    labels = skimage.segmentation.slic(image, count, compactness, sigma=sigma, start_label=0, channel_axis=0)
    return np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


def seed_count(size: int, count: int) -> int:
    """How many segments SLIC starts from in a square image: its grid has a whole number of pixels between them."""
    spacing = max(1.0, size / count**0.5)
    return len(range(int(spacing // 2), size, round(spacing))) ** 2
