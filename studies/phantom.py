"""python -m studies.phantom OUT.jpg: a drawn OCT scan of a swollen retina. It comes from no patient."""

import sys

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from whyserve.core.types import Pixels

_HEIGHT, _WIDTH = 496, 768
# From the vitreous down: each layer's share of the thickness, and its brightness.
_LAYERS = (
    (0.07, 170),
    (0.11, 85),
    (0.13, 110),
    (0.12, 62),
    (0.1, 104),
    (0.32, 48),
    (0.03, 80),
    (0.04, 55),
    (0.04, 175),
    (0.04, 105),
)
# Each cyst's place across, its depth as a share of the thickness, and its two radii.
_CYSTS = (
    (384, 0.47, 30, 52),
    (330, 0.5, 17, 38),
    (438, 0.52, 17, 36),
    (293, 0.42, 11, 17),
    (474, 0.42, 11, 16),
    (262, 0.62, 12, 13),
)


def phantom(seed: int = 0) -> Pixels:
    rng, (y, x) = np.random.default_rng(seed), np.indices((_HEIGHT, _WIDTH))
    floor = 330 - 26 * ((x - 400) / 384) ** 2
    thickness = 74 + 82 * np.exp(-(((x - 380) / 135) ** 2))
    ripple = gaussian_filter(rng.normal(size=y.shape), (9, 12))
    depth = 1 + (y - floor + 1.5 * ripple / ripple.std()) / thickness
    shares, levels = np.array(_LAYERS).T
    image = np.where(depth < 0, 20, levels[np.searchsorted(np.cumsum(shares), depth).clip(0, len(levels) - 1)])
    vessels = gaussian_filter(rng.normal(size=y.shape), (3, 5))
    choroid = 12 + 105 * np.exp(-(y - floor - 9).clip(0) / 48) * (1 + 0.17 * vessels / vessels.std())
    image = np.where(depth > 1, np.where(y - floor < 9, 205, choroid), image)
    for across, down, wide, high in _CYSTS:
        centre = floor[0, across] - (1 - down) * thickness[0, across]
        image[((x - across) / wide) ** 2 + ((y - centre) / high) ** 2 < 1 + 0.1 * ripple / ripple.std()] = 22
    speckle = gaussian_filter(rng.normal(size=y.shape), (0.7, 0.9))
    image = gaussian_filter(image, 1.6)
    return np.clip(image + (7 + 0.09 * image) * speckle / speckle.std(), 0, 255).astype(np.uint8)


if __name__ == "__main__":
    Image.fromarray(phantom()).save(sys.argv[1], quality=80)
