"""Finding a stamp: a small pattern whose pixels are nearly the same in the images of different patients.

Anatomy repeats too: one layer's edge is much like another's. But an edge fits as well a little further along, and a
stamp fits in one place only. So a match counts by how far it stands above those two pixels away.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from whyserve.core.types import Floats, Indices, Values, as_floats
from whyserve.render.figures.patches import window_at

THRESHOLD = 0.35  # for a pattern's score; set on the tuning markers of the marker study
FEWEST_IMAGES = 5
_SIDE = 13  # of a template, in pixels
_LARGEST_SEARCHED = 160  # A larger image is searched at a whole fraction of its size.
_ANCHORS, _TEMPLATES = 8, 16  # the images that templates are cut from, and from each
_CLOSEST = 9
_RING = np.array([(down, across) for down in range(-2, 3) for across in range(-2, 3) if 4 <= down**2 + across**2 <= 5])
_FLAT = 0.5  # grey levels of detail, below which a window matches nothing


class Stamp(NamedTuple):
    likeness: float  # the median correlation of its fine detail between patients
    sharpness: float  # the median fall of that correlation at two pixels' distance, where it falls least
    images: Indices  # those that bear it, of the ones given
    masks: NDArray[np.bool_]  # [images, H, W]: its pixels in each
    frames: list[int] | None = None  # of volumes: the one in each that was searched

    @property
    def score(self) -> float:
        return self.likeness * self.sharpness


def find_stamp(images: Values, peaks: Indices | None = None) -> Stamp | None:
    """The most repeated pattern in the images or volumes of N patients: anywhere, or around [N, axes] peaks.

    A volume is searched in the frame of its peak, or else in its middle one.
    """
    if images.ndim == 5:
        frames = np.full(len(images), images.shape[2] // 2) if peaks is None else peaks[:, 0]
        stamp = find_stamp(images[np.arange(len(images)), :, frames], None if peaks is None else peaks[:, 1:])
        return stamp and stamp._replace(frames=frames[stamp.images].tolist())
    height, width = images.shape[2:]
    size = max(height, width)  # An oblong image is searched as a square, whose added part is featureless.
    images = np.pad(as_floats(images) * 255, ((0, 0), (0, 0), (0, size - height), (0, size - width)), "edge")
    factor = -(-size // _LARGEST_SEARCHED)
    if len(images) < FEWEST_IMAGES or size < 2 * _SIDE:
        return None
    details, side = _detail(images, factor), size // factor
    if peaks is None:
        regions: list[tuple[slice, ...]] = [np.s_[0:side, 0:side]] * len(images)
    else:
        regions = [window_at((row, column), (side, side)) for row, column in (peaks // factor).tolist()]
    templates = np.concatenate([_corners(*each) for each in zip(details[:_ANCHORS], regions, strict=False)])
    found = [_best(templates, *each) for each in zip(details, regions, strict=True)]
    matches, falls, places = (np.stack(each) for each in zip(*found, strict=True))
    # Only some of the images need bear it. The closest match of all is the template's own image.
    closest = np.argsort(-matches * falls, 0)[1 : 1 + _CLOSEST]
    likeness, sharpness = (np.median(np.take_along_axis(each, closest, 0), 0) for each in (matches, falls))
    best = int((likeness * sharpness).argmax())
    bearers = np.flatnonzero((matches * falls)[:, best] >= 0.65 * likeness[best] * sharpness[best])
    if len(bearers) < FEWEST_IMAGES:
        return None
    masks = _masks(details[bearers], places[bearers, best]).repeat(factor, 1).repeat(factor, 2)
    masks = np.pad(masks, ((0, 0), *[(0, size - masks.shape[1])] * 2))[:, :height, :width]
    if not masks.any((1, 2)).all():
        return None
    return Stamp(float(likeness[best]), float(sharpness[best]), bearers, masks)


def erase(image: Floats, mask: NDArray[np.bool_]) -> Floats:
    """The image with the [H, W] mask's pixels filled in smoothly from around them. In a volume, on every frame."""
    from skimage.restoration import inpaint_biharmonic

    if image.ndim == 4:
        return erase(image.reshape(-1, *mask.shape), mask).reshape(image.shape)

    return inpaint_biharmonic(image, mask, channel_axis=0) if mask.any() and not mask.all() else image


def _detail(images: Floats, factor: int) -> Floats:
    """[N, h, w]: the grey images' fine detail, as a difference of Gaussians."""
    side = images.shape[-1] // factor
    grey = images[..., : side * factor, : side * factor].reshape(len(images), -1, side, factor, side, factor)
    grey = grey.mean((1, 3, 5), dtype=np.float32)
    return ndimage.gaussian_filter(grey, (0, 0.5, 0.5)) - ndimage.gaussian_filter(grey, (0, 1.2, 1.2))


def _windows(detail: Floats, centres: Indices) -> Floats:
    """The windows around [..., 2] centres, as unit vectors [..., side²]."""
    every = sliding_window_view(np.pad(detail, _SIDE // 2 + 2), (_SIDE, _SIDE))
    windows = every[centres[..., 0] + 2, centres[..., 1] + 2].reshape(*centres.shape[:-1], -1)
    windows -= windows.mean(-1, keepdims=True)
    return windows / np.maximum(np.linalg.norm(windows, axis=-1, keepdims=True), _FLAT * _SIDE)


def _centres(region: tuple[slice, ...]) -> Indices:
    return np.mgrid[region].reshape(2, -1).T


def _corners(detail: Floats, region: tuple[slice, ...]) -> Floats:
    """The region's windows that change most in their weakest direction (Shi and Tomasi 1994)."""
    down, across = np.gradient(detail)
    a, b, c = (ndimage.gaussian_filter(each, _SIDE / 5) for each in (down * down, down * across, across * across))
    weakest = a + c - np.hypot(a - c, 2 * b)
    ranked = np.where(weakest == ndimage.maximum_filter(weakest, 3), weakest, 0)[region].ravel()
    return _windows(detail, _centres(region)[np.argsort(-ranked, kind="stable")[:_TEMPLATES]])


def _best(templates: Floats, detail: Floats, region: tuple[slice, ...]) -> tuple[Floats, Floats, Indices]:
    """Each template's highest correlation in a region, how far it falls on the ring around there, and where."""
    correlations = _windows(detail, centres := _centres(region)) @ templates.T
    best, places = correlations.max(0), centres[correlations.argmax(0)]
    beside = np.einsum("trp,tp->tr", _windows(detail, places[:, None] + _RING), templates)
    return best, best - beside.max(1), places


def _masks(details: Floats, centres: Indices) -> NDArray[np.bool_]:
    """The whole stamp, which may be far larger than the template: the pixels on which the aligned images agree."""
    side = details.shape[-1]
    reach = side // 2
    padded = np.pad(details, ((0, 0), (reach, reach), (reach, reach)))
    spots = [np.s_[row : row + 2 * reach + 1, column : column + 2 * reach + 1] for row, column in centres.tolist()]
    aligned = np.stack([each[spot] for each, spot in zip(padded, spots, strict=True)])
    typical = np.median(aligned, 0)
    core = np.s_[reach - _SIDE // 2 : reach + _SIDE // 2 + 1, reach - _SIDE // 2 : reach + _SIDE // 2 + 1]
    spread = np.median(np.abs(aligned - typical), 0)
    agreed = np.abs(typical) > np.maximum(3 * spread, 0.25 * np.abs(typical[core]).max())
    parts = ndimage.label(ndimage.binary_dilation(agreed, iterations=3))[0]
    agreed &= np.isin(parts, parts[core][agreed[core]])
    shape = ndimage.binary_fill_holes(ndimage.binary_dilation(agreed, np.ones((3, 3))))
    masks = np.zeros(padded.shape, bool)
    for mask, spot in zip(masks, spots, strict=True):
        mask[spot] = shape
    return masks[:, reach : reach + side, reach : reach + side]
