"""Arrays of samples to pictures."""

import numpy as np
from PIL import Image

from whyserve.errors import MalformedInputError
from whyserve.imaging.levels import Values, between, eight_bit, grey_for_window, windowed
from whyserve.imaging.picture import Picture, Reading
from whyserve.schema.arrays import Pixels
from whyserve.schema.options import Window
from whyserve.schema.results import ResultWarning

NARROW_RANGE = ResultWarning(
    code="narrow_range",
    message=(
        "This 16-bit image uses 12 bits or fewer, so on the full range it is nearly black. "
        "Set the option 'window' to auto, or for 12-bit data to 2048,4096."
    ),
)


def from_array(array: Values, reading: Reading) -> Picture:
    """[H, W], [H, W, C] or, where only the first axis can be the channels, [C, H, W]."""
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise MalformedInputError(
            f"An image array is [H, W], [H, W, C] or [C, H, W], not {list(array.shape)}. A batch has four axes."
        )
    reading.check_size(array.shape[1], array.shape[0])
    reading.check_frame(1)
    return from_samples(array, reading.window)


def from_samples(samples: Values, window: Window | None) -> Picture:
    """[H, W], or [H, W, C] where a second or fourth channel is alpha."""
    samples = np.atleast_3d(samples)
    colour, alpha = np.split(samples, [1 if samples.shape[2] < 3 else 3], axis=2)
    if window is None or samples.dtype.kind not in "buif":
        levels = _full_range(colour)
    else:
        levels = eight_bit(windowed(grey_for_window(colour), window))[..., None]
    if alpha.size:
        levels = np.concatenate([levels, _full_range(alpha)], axis=2)
    is_narrow = window is None and samples.dtype.kind == "u" and samples.itemsize == 2 and 0 < colour.max() < 2**12
    image = Image.fromarray(np.ascontiguousarray(levels[..., 0] if levels.shape[2] == 1 else levels))
    return Picture(image, warnings=(NARROW_RANGE,) * bool(is_narrow))


def has_known_range(values: Values) -> bool:
    kind = values.dtype.kind
    in_unit_range = kind == "f" and values.min() >= 0 and values.max() <= 1
    return bool(kind == "b" or in_unit_range or (kind == "u" and values.itemsize <= 2))


def _full_range(values: Values) -> Pixels:
    if not has_known_range(values):
        raise MalformedInputError(
            f"The range of this {values.dtype} array is ambiguous. Pass uint8, uint16 or floats in [0, 1], "
            "or set the option 'window'."
        )
    if values.dtype == np.uint8:
        return values
    return eight_bit(between(values, 0, 0xFFFF if values.dtype.kind == "u" else 1))
