"""Images to try a foreign network on, and the comparison of two ways to run it."""

import numpy as np
from scipy.ndimage import zoom

from whyserve.core.types import Floats
from whyserve.images.preprocessing import Preprocessing

TOLERANCE = 1e-3  # of an image's largest score
_COUNT, _BLOBS_ACROSS = 5, 7
_WORST = 30  # times the tolerance


def probe_images(preprocessing: Preprocessing) -> Floats:
    """Smooth blobs with a little noise. Pure noise drives some networks so far that rounding swamps their scores."""
    rng = np.random.default_rng(0)
    blobs = rng.random((_COUNT, preprocessing.channels, *[_BLOBS_ACROSS] * len(preprocessing.size)))
    blobs = zoom(blobs, (1, 1, *(side / _BLOBS_ACROSS for side in preprocessing.size)), order=1)
    tints = rng.random((*blobs.shape[:2], *[1] * len(preprocessing.size)))
    return preprocessing.from_unit(0.05 + 0.5 * blobs + 0.35 * tints + 0.05 * rng.random(blobs.shape)).astype(
        np.float32
    )


def agree(found: Floats, expected: Floats, tolerance: float = TOLERANCE) -> bool:
    """Of [N, ...] scores. A network may be ill-conditioned at some of the images, so those get more room."""
    if found.shape != expected.shape:
        return False
    errors, sizes = (np.abs(each).reshape(len(each), -1).max(1) for each in (found - expected, expected))
    shares = errors / sizes.clip(min=max(1e-3, np.median(sizes)))
    return bool(np.median(shares) <= tolerance and shares.max() <= _WORST * tolerance)
