"""The background of a scan: the dark or blank area around the anatomy."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from whyserve.core.types import Floats

_WHITE = 0.96
_MARGIN = 1 / 24  # of the side: this near the anatomy, a pixel may still say something of it


def background_mask(image: Floats) -> NDArray[np.bool_]:
    """Of a [C, *space] image: what is dark or pure white, reaches its slice's edge, and keeps clear of the rest.

    An image that is filled by anatomy, as a photograph of skin is, has little or none.
    """
    from skimage.filters import threshold_otsu

    if image.ndim == 4:
        return np.stack([background_mask(each) for each in image.swapaxes(0, 1)])

    grey, size = image.mean(0), min(image.shape[1:])
    white = ndimage.binary_dilation(_from_edge(ndimage.binary_opening(grey >= _WHITE)), iterations=2)
    smooth = ndimage.gaussian_filter(np.where(white, 0, grey), size / 64)
    empty = _from_edge(white | (smooth <= min(0.75 * threshold_otsu(smooth), 0.25)))
    return ndimage.distance_transform_edt(empty) > _MARGIN * size if not empty.all() else empty


def swap_background(image: Floats, donor: Floats) -> Floats:
    """The donor's pixels, wherever both show background."""
    return np.where(background_mask(image) & background_mask(donor), donor, image)


def _from_edge(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts = ndimage.label(mask)[0]
    return mask & np.isin(parts, np.concatenate([parts[[0, -1]].ravel(), parts[:, [0, -1]].ravel()]))
