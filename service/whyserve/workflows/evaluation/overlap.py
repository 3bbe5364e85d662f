"""Does a map lie on the lesion? Maps are [H, W], and masks are True inside the outline."""

import numpy as np
import scipy
from numpy.typing import NDArray

from whyserve.core.types import Floats

SMOOTHING = 2  # σ, in the model's pixels
TOLERANCE = 2


def share_inside(values: Floats, mask: NDArray[np.bool_]) -> float:
    """Of the map's positive part."""
    positive = values.clip(0)
    return float(positive[mask].sum() / (positive.sum() or 1))


def hits(values: Floats, mask: NDArray[np.bool_]) -> bool:
    """The pointing game: the smoothed map's peak is inside the outline, or near it. A map with no evidence misses."""
    smooth = scipy.ndimage.gaussian_filter(values.astype(float), SMOOTHING)
    distance = scipy.ndimage.distance_transform_edt(~mask).flat[smooth.argmax()]
    return bool(values.max() > 0 and np.ptp(values) > 0 and distance <= TOLERANCE)


def centre_map(size: int) -> Floats:
    """The guess that needs no model: a Gaussian at the image's centre, with σ an eighth of the side."""
    bell = np.exp(-0.5 * ((np.arange(size) - size // 2) / (size / 8)) ** 2)
    return np.outer(bell, bell)
