"""Finding drawn marks in a picture: text, callipers, rulers, arrows and stamps, whatever their size or wording.

marks.onnx is a small network that has learnt to tell random graphics from the scans that they were drawn on.
`studies/mark_detector.py` trains it.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from scipy import ndimage
from skimage.measure import block_reduce

from whyserve.core.types import Floats, Mask
from whyserve.model.session import Graph
from whyserve.workflows.shortcuts.shortcut import planes_of

_LARGEST_SIDE = 256  # A larger image is searched at a whole fraction of its size.
# A mark is an area whose logits are over the first value, with so many pixels over the second.
_LIKELY, _SURE, _FEWEST_SURE = -1.0, 2.0, 5
_GAP = 3  # pixels on either side, over which letters and dots join to one mark


@cache
def _network() -> Graph:
    return Graph(files(__package__).joinpath("marks.onnx").read_bytes())


def find_marks(picture: Floats) -> Mask:
    """[*space]: the marks, with a rim for their soft edges."""
    planes, (height, width) = planes_of(picture).mean(1).clip(0, 1), picture.shape[-2:]
    factor = -(-max(height, width) // _LARGEST_SIDE)
    planes = np.pad(planes, ((0, 0), (0, -height % (2 * factor)), (0, -width % (2 * factor))), "edge")
    logits = _network().outputs(block_reduce(planes, (1, factor, factor), np.mean)[:, None], 8)[0][:, 0]
    masks = np.stack(list(map(_marks, logits))).repeat(factor, 1).repeat(factor, 2)
    return masks[:, :height, :width].reshape(picture.shape[1:])


def _marks(logits: Floats) -> Mask:
    if (is_sure := logits > _SURE).sum() < _FEWEST_SURE:
        return np.zeros_like(is_sure)
    parts = ndimage.label(ndimage.maximum_filter(is_likely := logits > _LIKELY, 2 * _GAP + 1))[0]
    is_kept = np.bincount(parts[is_sure], minlength=parts.max() + 1) >= _FEWEST_SURE
    return ndimage.maximum_filter(is_likely & is_kept[parts], 3)
