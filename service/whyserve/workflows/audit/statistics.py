"""The audit's measures, as pure functions."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from whyserve.core.types import Floats, Indices
from whyserve.datasets.dataset import Texts

HOTSPOT_SHARE = 1 / 8  # of the image's side
BORDER_SHARE = 1 / 8
_FEWEST_SPARE_ROWS = 10


def tracking(values: Floats, coded: Indices, strata: Indices, groups: Texts | None = None) -> float | None:
    """The share of the values' variance within strata that the levels explain: adjusted, partial η².

    The adjustment makes it 0 on average for unrelated levels, however many. None where the levels do not
    vary within any stratum, or nearly every row has its own. A patient's images are alike, so those of one level and
    stratum count as one row.
    """
    # A stratum with one level says nothing of the column, and its variance would only dilute the others'.
    mixed = [each for each in np.unique(strata) if len(set(coded[(strata == each) & (coded >= 0)].tolist())) > 1]
    known = (coded >= 0) & np.isin(strata, mixed)
    values, coded, strata = values[known], coded[known], strata[known]

    if groups is not None and len(set(groups[known].tolist())) > 1:
        keys = np.stack([np.unique(groups[known], return_inverse=True)[1], coded, strata])
        (_, coded, strata), members = np.unique(keys, axis=1, return_inverse=True)
        values = np.bincount(members.ravel(), values) / np.bincount(members.ravel())

    def residual(*factors: Indices) -> tuple[float, int]:
        cells = np.unique(np.stack(factors), axis=1, return_inverse=True)[1].ravel()
        means = np.bincount(cells, values) / np.bincount(cells)
        return float(((values - means[cells]) ** 2).sum()), len(values) - len(means)

    if not known.any():
        return None
    (before, freedom_before), (after, freedom_after) = residual(strata), residual(strata, coded)
    if freedom_after == freedom_before or freedom_after < max(_FEWEST_SPARE_ROWS, len(values) / 2):
        return None
    return max(0.0, 1 - (after / freedom_after) / (before / freedom_before)) if before else 0.0


def net_magnitude(values: Floats) -> Floats:
    """The size of a signed map's net effect around each pixel.

    Speckle gets large attributions of both signs, which would outweigh a small marker pixel for pixel.
    """
    return np.abs(
        gaussian_filter(values, np.multiply(values.shape if values.ndim == 3 else len(values), HOTSPOT_SHARE / 4))
    )


def border_share(magnitudes: Floats) -> float:
    """Of a non-negative map, the share in the band along its edges."""
    middle = magnitudes[*(slice(width := round(side * BORDER_SHARE), side - width) for side in magnitudes.shape)]
    return float(1 - middle.sum() / magnitudes.sum()) if magnitudes.any() else 0.0


class Hotspot(NamedTuple):
    left: int
    top: int
    side: int
    share: float
    frame: int | None = None  # in a volume


def hotspot(magnitudes: Floats) -> Hotspot:
    """The small square that holds the most of a non-negative map. In a volume, it runs through all the frames."""
    if magnitudes.ndim == 3:
        found = hotspot(magnitudes.sum(0))
        column = magnitudes[:, found.top : found.top + found.side, found.left : found.left + found.side]
        return found._replace(frame=int(column.sum((1, 2)).argmax()))
    side = max(1, round(min(magnitudes.shape) * HOTSPOT_SHARE))
    inside = tuple(slice(side // 2, side // 2 + size - side + 1) for size in magnitudes.shape)
    sums = uniform_filter(magnitudes.astype(float), side, mode="constant")[inside] * side**2
    top, left = np.unravel_index(sums.argmax(), sums.shape)
    return Hotspot(int(left), int(top), side, float(sums.max() / (magnitudes.sum() or 1)))
