"""Arrays of samples to pictures."""

import numpy as np
from PIL import Image

from whyserve.core.errors import MalformedInputError
from whyserve.core.options import Window
from whyserve.core.results import ResultWarning
from whyserve.core.types import Pixels
from whyserve.images.levels import Values, between, eight_bit, extremes, grey_for_window, min_to_max, windowed
from whyserve.images.picture import Picture, Reading

NARROW_RANGE = ResultWarning(
    code="narrow_range",
    message=(
        "This 16-bit image uses 12 bits or fewer, so on the full range it is nearly black. "
        "Set the option 'window' to auto, or for 12-bit data to 2048,4096."
    ),
)
_UNKNOWN_RANGE = ResultWarning(
    code="unknown_range",
    message="This image's values have no fixed range, so it was scaled from min to max. Set the option 'window'.",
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
    reading.check_memory(array.size, 8 + 3 * array.itemsize)
    reading.check_frame(1)
    if array.dtype.kind == "f" and reading.window is None and not np.isfinite(array).all():
        raise _ambiguous(array)
    return from_samples(array, reading.window)


def from_samples(samples: Values, window: Window | None, stretch: bool = False) -> Picture:
    """[H, W], or [H, W, C] where a second or fourth channel is alpha.

    Values of no known range are refused or, with `stretch`, scaled from min to max with a warning.
    """
    samples = np.atleast_3d(samples)
    colour, alpha = np.split(samples, [1 if samples.shape[2] < 3 else 3], axis=2)
    warnings = []
    if stretch and window is None and not _has_known_range(colour):
        levels, warnings = eight_bit(min_to_max(colour)), [_UNKNOWN_RANGE]
    elif window is None or samples.dtype.kind not in "buif":
        levels = _full_range(colour)
    else:
        levels = eight_bit(windowed(grey_for_window(colour), window))[..., None]
    if alpha.size:
        levels = np.concatenate([levels, _full_range(alpha)], axis=2)
    is_narrow = window is None and samples.dtype.kind == "u" and samples.itemsize == 2 and 0 < colour.max() < 2**12
    image = Image.fromarray(np.ascontiguousarray(levels[..., 0] if levels.shape[2] == 1 else levels))
    return Picture(image, warnings=(*warnings, *[NARROW_RANGE] * bool(is_narrow)))


def _has_known_range(values: Values) -> bool:
    kind = values.dtype.kind
    in_unit_range = kind == "f" and all(0 <= end <= 1 for end in extremes(values))
    return bool(kind == "b" or in_unit_range or (kind == "u" and values.itemsize <= 2))


def _full_range(values: Values) -> Pixels:
    if not _has_known_range(values):
        raise _ambiguous(values)
    if values.dtype == np.uint8:
        return values
    return eight_bit(between(values, 0, 0xFFFF if values.dtype.kind == "u" else 1))


def _ambiguous(values: Values) -> MalformedInputError:
    return MalformedInputError(
        f"The range of this {values.dtype} array is ambiguous. Pass uint8, uint16 or floats in [0, 1], "
        "or set the option 'window'."
    )
