"""Pixel values to 8-bit levels. Each scaling gives float32 in [0, 1], of its input's shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from whyserve.core.errors import UnfitOptionError
from whyserve.core.options import Window
from whyserve.core.types import Floats, Pixels

Values = NDArray[Any]


def between(values: Values, low: float, high: float) -> Floats:
    """Linear from `low` to `high`, and clipped. Where the two meet, it is a threshold."""
    if high <= low:
        return (values > low).astype(np.float32)
    # float32 holds 8 and 16 bits exactly, in half the memory.
    exact = np.float32 if values.itemsize <= 2 else np.float64
    with np.errstate(all="ignore"):
        scaled = np.subtract(values, low, dtype=exact)
        scaled /= high - low
    return np.nan_to_num(scaled, copy=False).clip(0, 1, out=scaled).astype(np.float32, copy=False)


def extremes(values: Values) -> tuple[float, float]:
    """The least and the greatest finite value."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def min_to_max(values: Values) -> Floats:
    return between(values, *extremes(values))


def windowed(values: Values, window: Window, function: str = "LINEAR") -> Floats:
    """DICOM's three window functions (PS3.3, C.11.2.1.2 and C.11.2.1.3), or min to max."""
    if window == "auto":
        return min_to_max(values)
    center, width = window
    if function == "SIGMOID":
        return np.nan_to_num(0.5 + 0.5 * np.tanh(2 * (values - center) / width)).astype(np.float32)
    # LINEAR counts whole values, and is not defined for the narrow windows of real-valued data.
    last = 0 if function == "LINEAR_EXACT" or width < 1 or (values.dtype.kind == "f" and width == 1) else 1
    return between(values, center - width / 2, center + width / 2 - last)


def eight_bit(levels: Floats) -> Pixels:
    return np.rint(levels * np.float32(255)).astype(np.uint8)


def grey_for_window(values: Values) -> Values:
    """[H, W] from [H, W, C] whose channels agree: a grey scan is often saved as RGB."""
    channels = np.moveaxis(np.atleast_3d(values), 2, 0)
    if not all(np.array_equal(channels[0], other, equal_nan=True) for other in channels[1:]):
        raise UnfitOptionError("Bad option 'window': it applies to grey images, and this one has colour. Leave it out.")
    return channels[0]
