"""Does a map lie on the lesion? Maps have two axes or three, and masks are True inside the outline."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import scipy
from numpy.typing import NDArray

from whyserve.core.types import Floats

SMOOTHING = 2  # σ, in the model's pixels
TOLERANCE = 2


def share_inside(values: Floats, mask: NDArray[np.bool_]) -> float:
    """The share of the map's positive part that lies inside the mask."""
    positive = values.clip(0)
    return float(positive[mask].sum() / (positive.sum() or 1))


def hits(values: Floats, mask: NDArray[np.bool_]) -> bool:
    """The pointing game: the smoothed map's peak is inside the outline, or near it. A map with no evidence misses."""
    smooth = scipy.ndimage.gaussian_filter(values.astype(float), SMOOTHING)
    distance = scipy.ndimage.distance_transform_edt(~mask).flat[smooth.argmax()]
    return bool(values.max() > 0 and np.ptp(values) > 0 and distance <= TOLERANCE)


def centre_map(shape: Sequence[int]) -> Floats:
    """The guess that needs no model: a Gaussian at the image's centre, with σ an eighth of each side."""
    return reduce(
        np.multiply.outer, (np.exp(-0.5 * ((np.arange(side) - side // 2) / (side / 8)) ** 2) for side in shape)
    )
