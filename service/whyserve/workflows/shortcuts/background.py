"""The background of a scan: the dark or blank area around the anatomy."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from whyserve.core.types import Floats, Mask
from whyserve.workflows.shortcuts.shortcut import planes_of

_VISIBLE, _MOST_PAIRS = 0.01, 0.75  # Backgrounds differ by this much, one way, in this share of all pairs.
_GRAIN_OF_NOISE = 3  # what `_level_and_grain` gives for white noise with a deviation of 1
_WHITE = 0.96
_MARGIN = 1 / 48  # of the side: this near the anatomy, a pixel may still say something of it


def background_mask(plane: Floats) -> Mask:
    """Of a [C, H, W] picture: what is dark or pure white, reaches its edge, and keeps clear of the rest.

    An image that is filled by anatomy, as a photograph of skin is, has little or none.
    """
    grey, size = plane.mean(0), min(plane.shape[1:])
    white = ndimage.binary_dilation(from_edge(ndimage.binary_opening(grey >= _WHITE)), iterations=2)
    smooth = ndimage.gaussian_filter(np.where(white, 0, grey), size / 64)
    empty = from_edge(white | (smooth <= min(0.75 * threshold_otsu(smooth), 0.25)))
    return ndimage.distance_transform_edt(empty) > _MARGIN * size if not empty.all() else empty


def background_change(having: list[Floats], lacking: list[Floats]) -> dict[str, float]:
    """The probes that give some pictures the background of others: none, unless its level or grain parts the two.

    A signature cannot tell that: a head that fills its picture raises the dark end as a paler background does.
    """
    wanted, own = _measures(having), _measures(lacking)
    if 2 * len(wanted) <= len(having) or 2 * len(own) <= len(lacking):  # Most have none, as photographs of skin.
        return {}
    gaps = wanted[:, None] - own
    is_more, is_less = ((each > _VISIBLE).mean((0, 1)) >= _MOST_PAIRS for each in (gaps, -gaps))
    (level, grain), (own_level, own_grain) = np.median(wanted, 0), np.median(own, 0)
    changes = {"background_level": level - own_level} if is_more[0] or is_less[0] else {}
    return changes | ({"background_noise": np.sqrt(grain**2 - own_grain**2) / _GRAIN_OF_NOISE} if is_more[1] else {})


class Backgrounds(NamedTuple):
    """The typical level and grain of the backgrounds that have some look, and of those that lack it."""

    having: Floats
    lacking: Floats

    @classmethod
    def of(cls, having: list[Floats], lacking: list[Floats]) -> "Backgrounds":
        return cls(np.median(_measures(having), 0), np.median(_measures(lacking), 0))

    def has(self, picture: Floats) -> bool:
        own = _level_and_grain(picture)
        return bool(own and np.linalg.norm(own - self.having) < np.linalg.norm(own - self.lacking))


def _measures(pictures: list[Floats]) -> Floats:
    return np.array([*filter(None, map(_level_and_grain, pictures))])


def _level_and_grain(picture: Floats) -> list[float] | None:
    plane = planes_of(picture)[0]
    if not (mask := background_mask(plane)).any():
        return None
    grey = plane.mean(0)
    return [np.median(grey[mask]), 4 * np.abs(grey - ndimage.uniform_filter(grey, 3))[mask].mean()]


def from_edge(mask: Mask) -> Mask:
    """The parts of an [H, W] mask that reach the edge."""
    parts = ndimage.label(mask)[0]
    return mask & np.isin(parts, np.concatenate([parts[[0, -1]].ravel(), parts[:, [0, -1]].ravel()]))
