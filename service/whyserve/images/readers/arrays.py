"""NumPy arrays, and .npy files."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from whyserve.core.errors import MalformedInputError
from whyserve.core.types import Values
from whyserve.images.display import between, channels_first, eight_bit
from whyserve.images.image import DisplayHints, Image
from whyserve.images.readers.base import Images, Reader, ReadOptions, corrupt


class ArrayReader(Reader):
    """[H, W], [H, W, C] or, where only the first axis can be the channels, [C, H, W]."""

    def __init__(self, source: Values | bytes, options: ReadOptions) -> None:
        self._array, self._options = _from_npy(source) if isinstance(source, bytes) else source, options

    def images(self, numbers: Sequence[int]) -> Images:
        array, options = self._array, self._options
        options.check_size(*(array.shape[1::-1] if array.size and array.ndim > 1 else (1, 1)))
        options.check_memory(array.size, 8 + 3 * array.itemsize)
        if options.prepared_range:
            if array.dtype.kind != "f" or not np.isfinite(array).all():
                raise MalformedInputError("A model's input is an array of finite floats, as include=input returns it.")
            yield Image(array, display=DisplayHints(value_range=options.prepared_range))
            return
        if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, options.neighbours):
            image = image_of(array, False)
        elif array.ndim == 3 and array.shape[2] == options.neighbours > 1:
            image = image_of(channels_first(array), False)
        elif array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
            image = image_of(channels_first(array))
        else:
            raise MalformedInputError(
                f"An image array is [H, W], [H, W, C] or [C, H, W], not {list(array.shape)}. A batch has four axes."
            )
        options.check_size(image.values.shape[2], image.values.shape[1])
        if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
            image = replace(image, display=DisplayHints(value_range=(0, 1)))
        elif options.is_displayed and not (options.window or image.values.dtype in (np.uint8, np.uint16)):
            raise _ambiguous(array)
        yield image


def image_of(samples: Values, may_have_alpha: bool = True) -> Image:
    """From a picture's [C, H, W] samples, of which a second or fourth is alpha."""
    if samples.dtype.kind not in "buif":
        raise _ambiguous(samples)
    samples = samples * np.uint8(255) if samples.dtype == bool else samples
    samples, alpha = samples.astype(samples.dtype.newbyteorder("="), copy=False), None
    if may_have_alpha and len(samples) in (2, 4):
        samples, alpha = samples[:-1], samples[-1]
        top = np.iinfo(alpha.dtype).max if alpha.dtype.kind in "ui" else 1
        alpha = alpha if alpha.dtype == np.uint8 else eight_bit(between(alpha, 0, top))
    return Image(
        samples, display=DisplayHints(value_range=(0, 255) if samples.dtype == np.uint8 else None), alpha=alpha
    )


def npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """The shape, whether it is stored by columns, and the type."""
    is_first = np.lib.format.read_magic(stream) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0)(stream)


def as_npy(values: Values) -> bytes:
    np.save(stream := io.BytesIO(), values)
    return stream.getvalue()


def _from_npy(data: bytes) -> Values:
    """A view of the file. numpy.load would first allocate whatever the header asks for."""
    try:
        shape, is_by_columns, dtype = npy_header(stream := io.BytesIO(data))
        values = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        return values.reshape(shape, order="F" if is_by_columns else "C")
    except Exception:  # The header is parsed as a Python literal, which fails in many ways.
        raise corrupt("NumPy") from None


def _ambiguous(values: Values) -> MalformedInputError:
    return MalformedInputError(
        f"The range of this {values.dtype} array is ambiguous. Pass uint8, uint16 or floats in [0, 1], "
        "or set the option 'window'. Do not normalise it: the model does that."
    )


READER = ArrayReader
