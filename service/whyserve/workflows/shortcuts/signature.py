"""A picture's signature: a few numbers that follow how it was acquired far more than what it shows."""

from itertools import pairwise

import numpy as np
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter, uniform_filter

from whyserve.core.types import Floats
from whyserve.workflows.shortcuts.shortcut import planes_of

_QUANTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_FLOORS = (0.02, 0.15, 0.5)
_SCALES = (0.7, 1.5, 3)  # of the Gaussians whose differences are the detail
_BANDS = np.array([0.1, 0.2, 0.3, 0.4, 0.5])  # cycles per pixel
_BLOCK = 8  # JPEG's
# Added before a logarithm is taken, so that less than a grey level counts for little.
_DIMMEST, _FINEST = 0.02, 0.001


def some_planes(picture: Floats) -> Floats:
    """A volume's three slices that stand for it, or a 2-D picture as it is."""
    return picture if picture.ndim == 3 else picture[:, np.arange(1, 4) * picture.shape[1] // 4]


def signature(picture: Floats, has_colour: bool) -> Floats:
    """Of the picture without its outer eighth, where a frame may stand. All are logarithms, or ratios."""
    down, across = (side // 8 // _BLOCK * _BLOCK or side // 8 for side in picture.shape[-2:])
    planes = planes_of(picture)[..., down : -down or None, across : -across or None].clip(0, 1)
    grey = planes.mean(1)
    smooth = [grey, *(gaussian_filter(grey, (0, scale, scale)) for scale in _SCALES)]
    darkest, brightest = np.quantile(smooth[-1], (0.2, 0.75))
    areas = (smooth[-1] <= darkest, smooth[-1] >= brightest)
    details = [np.abs(finer - coarser) for finer, coarser in pairwise(smooth)]
    # The detail of the flattest places is the noise, and tells it from sharpness.
    floors = np.ravel([np.quantile(uniform_filter(each, (1, 7, 7))[:, ::2, ::2], _FLOORS) for each in details[:2]])
    detail = [*(each[area].mean() for each in details for area in areas), *floors, *_spectrum(grey)]
    means = [np.log(planes.swapaxes(0, 1)[:, area].mean(1) + _DIMMEST) for area in areas] if has_colour else []
    return np.concatenate(
        [
            np.log(np.quantile(grey, _QUANTILES) + _DIMMEST),
            np.log(np.add(detail, _FINEST)),
            [_blockiness(grey)],
            *map(np.diff, means),
        ]
    )


def _spectrum(grey: Floats) -> Floats:
    """The root mean square of each band of frequencies."""
    radii = np.hypot(*np.ix_(*(np.arange(side) / (2 * side) for side in grey.shape[1:])))
    bands, power = np.searchsorted(_BANDS, radii).ravel(), (dctn(grey, axes=(1, 2), norm="ortho") ** 2).mean(0).ravel()
    totals, counts = (np.bincount(bands, each, len(_BANDS) + 1) for each in (power, None))
    return np.sqrt(totals / counts.clip(min=1))[1:]


def _blockiness(grey: Floats) -> float:
    """How much larger the steps between JPEG's blocks are than the others."""
    steps = np.abs(np.diff(grey)).mean((0, 1)) + _FINEST
    return float(np.log(steps[_BLOCK - 1 :: _BLOCK].mean() / steps.mean())) if len(steps) >= _BLOCK else 0.0
