"""Real values to the 8-bit levels that a viewer shows, in the order of DICOM PS3.4, N.2."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import PIL.Image

from whyserve.core.errors import UnfitOptionError
from whyserve.core.options import Window
from whyserve.core.types import Floats, Pixels, Values
from whyserve.images.image import DisplayHints, Image, ValueStatistics

_BLOCK = 2**18  # values that are scaled at a time, so that a large image needs no copy in floats
_SIXTEEN_BITS = 0xFFFF
# A picture's values span at least this share of their type's range. Narrower ones are data, and are stretched.
_PICTURE_SPAN = {"u": 1 / 2, "f": 1 / 16}
_ALMOST_NONE, _MANY = 0.02, 0.05  # as shares of the values


class GreyScale(NamedTuple):
    """Values to shades in [0, 1], before any inversion: 0 at `low`, 1 at `high`, and a line or a curve between."""

    low: float
    high: float
    curve: Callable[[Values], Floats] | None = None

    def __call__(self, values: Values) -> Floats:
        return self.curve(values) if self.curve else between(values, self.low, self.high)


def to_levels(image: Image, window: Window | None = None, background: float = 0) -> Pixels:
    """[C, *space] on the stored grid. `window` replaces the file's own, and `background` shows through alpha."""
    values, hints = image.values if window is None else only_grey(image.values), image.display
    if values.dtype == np.uint8 and _is_ready(image, window):
        levels = values
    else:
        scale = grey_scale(image, window)
        levels, step = np.empty(values.shape, np.uint8), max(1, _BLOCK // values[:, 0].size)
        for rows in (slice(start, start + step) for start in range(0, values.shape[1], step)):
            shades = scale(values[:, rows])
            levels[:, rows] = eight_bit(1 - shades if hints.is_inverted else shades)
        if image.padding is not None:
            np.copyto(levels, 0, where=image.padding)
    if image.alpha is None:
        return levels
    shown = as_pillow(levels.reshape(len(levels), -1, width := levels.shape[-1]))  # A volume's slices lie end to end.
    backdrop = PIL.Image.new(shown.mode, shown.size, (round(background * 255),) * len(levels))
    alpha = PIL.Image.fromarray(image.alpha.reshape(-1, width))
    return channels_first(PIL.Image.composite(shown, backdrop, alpha)).reshape(levels.shape)


def _is_ready(image: Image, window: Window | None) -> bool:
    hints = image.display
    is_changed = window or hints.table or hints.window or hints.is_inverted or image.padding is not None
    return hints.value_range == (0, 255) and not is_changed


def needs_statistics(hints: DisplayHints, window: Window | None) -> bool:
    """Whether the grey scale depends on the image's values."""
    if window is not None:
        return window == "auto"
    return hints.is_window_doubtful or not (hints.table or hints.window or hints.value_range)


def statistics_of(images: Iterable[Image]) -> ValueStatistics:
    """The statistics of several images together, without their padding and any value that is not finite."""
    lows, highs, is_widened, counts = [], [], True, np.zeros(3, int)
    for image in images:
        values, window = (
            image.values if image.padding is None else image.values[0][~image.padding],
            image.display.window,
        )
        values = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        if not values.size:
            continue
        lows.append(float(values.min()))
        highs.append(float(values.max()))
        is_widened = is_widened and values.dtype == np.uint16 and any(_divides(each, values) for each in (257, 256))
        if window and image.display.is_window_doubtful:  # The lowest value is the background, and does not count.
            low, high, is_tissue = window[0] - window[1] / 2, window[0] + window[1] / 2, values > lows[-1]
            kinds = (is_tissue, is_tissue & (values >= low) & (values <= high), values > high)
            counts += [np.count_nonzero(each) for each in kinds]
    return ValueStatistics(min(lows, default=0), max(highs, default=0), is_widened, *counts.tolist())


def _divides(factor: int, values: Values) -> bool:
    return not (values.max() % factor or (values % factor).any())


def grey_scale(image: Image, window: Window | None = None) -> GreyScale:
    """The scale of this window, or else the one that the file asks for, or else one that suits its values."""
    hints = image.display
    statistics = (hints.stack or statistics_of([image])) if needs_statistics(hints, window) else None
    if window == "auto" and statistics:
        return GreyScale(statistics.low, statistics.high)
    if isinstance(window, tuple):
        return _of_window(window, "LINEAR", image.values)
    if table := hints.table:  # Devices declare 16 bits for entries of 12, and 8 for entries of 16.
        white = 2 ** max(8, int(table.entries.max()).bit_length()) - 1
        return GreyScale(table.first, table.first + len(table.entries) - 1, lambda each: between(table(each), 0, white))
    if hints.window and not (statistics and _is_stale(hints.window, statistics)):
        return _of_window(hints.window, hints.window_function, image.values)
    return GreyScale(*(hints.value_range or _assumed_range(image, statistics or statistics_of([image]))))


def _is_stale(window: tuple[float, float], found: ValueStatistics) -> bool:
    """Whether a window holds almost none of the values, dwarfs them, or is the default 0 to 255 of many tools."""
    is_default = window == (127.5, 255) and found.high > 2 * 255 and found.above_window > _MANY * found.total
    return is_default or found.inside_window < _ALMOST_NONE * found.total or found.high - found.low < window[1] / 16


def _assumed_range(image: Image, found: ValueStatistics) -> tuple[float, float]:
    """The whole range of the type, for what is plainly a picture in 16 bits or in floats. Otherwise min to max."""
    kind, top = image.values.dtype.kind, _SIXTEEN_BITS if image.values.dtype == np.uint16 else 1
    could_be = kind == "f" or (top > 1 and not image.is_measured)
    spans = could_be and 0 <= found.low <= found.high <= top and found.high - found.low > _PICTURE_SPAN[kind] * top
    return (0, top) if image.display.may_be_picture and (spans or found.is_widened) else (found.low, found.high)


def between(values: Values, low: float, high: float) -> Floats:
    """float32, from 0 at `low` to 1 at `high`, and clipped. Where the two meet, it is a threshold."""
    if high <= low:
        return (values > low).astype(np.float32)
    exact = np.float32 if values.itemsize <= 2 else np.float64  # float32 holds 8 and 16 bits exactly.
    with np.errstate(all="ignore"):
        scaled = np.subtract(values, low, dtype=exact)
        scaled /= high - low
    scaled = np.nan_to_num(scaled, copy=False) if values.dtype.kind == "f" else scaled
    return scaled.clip(0, 1, out=scaled).astype(np.float32, copy=False)


def _of_window(window: tuple[float, float], function: str, values: Values) -> GreyScale:
    """DICOM's three window functions (PS3.3, C.11.2.1.2 and C.11.2.1.3)."""
    center, width = window

    def sigmoid(values: Values) -> Floats:
        return np.nan_to_num(0.5 + 0.5 * np.tanh(2 * (values - center) / width)).astype(np.float32)

    if function == "SIGMOID":  # Two widths from its centre, it is within half a level of black or white.
        return GreyScale(center - 2 * width, center + 2 * width, sigmoid)
    # LINEAR counts whole values, and is not defined for the narrow windows of real-valued data.
    last = 0 if function == "LINEAR_EXACT" or width < 1 or (values.dtype.kind == "f" and width == 1) else 1
    return GreyScale(center - width / 2, center + width / 2 - last)


def eight_bit(shades: Floats) -> Pixels:
    return np.rint(shades * np.float32(255)).astype(np.uint8)


def only_grey(values: Values) -> Values:
    """[1, *space] from channels that agree: a grey scan is often saved as RGB."""
    if not all(np.array_equal(values[0], other, equal_nan=True) for other in values[1:]):
        raise UnfitOptionError("Bad option 'window': it applies to grey images, and this one has colour. Leave it out.")
    return values[:1]


def as_pillow(values: Values) -> PIL.Image.Image:
    """From [1, H, W] or [3, H, W]."""
    return PIL.Image.fromarray(values[0] if len(values) == 1 else values.transpose(1, 2, 0))


def channels_first(picture: PIL.Image.Image | Values) -> Values:
    """[C, H, W] from [H, W] or [H, W, C]."""
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
