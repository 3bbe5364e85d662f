"""NumPy arrays, and .npy files."""

import io
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from whyserve.core.errors import MalformedInputError, UnsuitableImageError
from whyserve.core.types import Values
from whyserve.images.display import channels_first
from whyserve.images.image import DisplayHints, Image
from whyserve.images.readers.base import Images, Reader, ReadOptions, ambiguous_range, corrupt, image_of

# NumPy parses a header with the ast module, which early releases of Python 3.11 let one thread spoil for another.
_ONE_HEADER_AT_A_TIME = threading.Lock()


class ArrayReader(Reader):
    """[H, W], [H, W, C] or, where only the first axis can be the channels, [C, H, W]. A volume has one more axis."""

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
        if options.dimensions == 3:
            yield _volume(array, options)
            return
        if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, options.parts):
            image = image_of(array, False)
        elif array.ndim == 3 and array.shape[2] == options.parts > 1:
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
            raise ambiguous_range(array)
        yield image


def _volume(array: Values, options: ReadOptions) -> Image:
    """Values that are no picture's levels are scaled as those of a NIfTI file with no window are."""
    counts = {options.parts} if options.sequences else {1, 3}
    if array.size and array.ndim == 3:
        values = array[None]
    elif array.size and array.ndim == 4 and counts & {array.shape[0], array.shape[3]}:
        values = array if array.shape[0] in counts else np.moveaxis(array, 3, 0)
    else:
        channels = f"C is {options.parts}, for {', '.join(options.sequences)}" if options.sequences else "C is 1 or 3"
        raise UnsuitableImageError(
            f"The model takes a volume. As an array, that is [D, H, W], [C, D, H, W] or [D, H, W, C], where "
            f"{channels}; not {list(array.shape)}. A batch has five axes, or is a list."
        )
    options.check_volume(0, array.size)
    image = image_of(values.transpose(0, 3, 2, 1) if options.is_x_first else values, False)
    is_unit = array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1
    return replace(image, display=DisplayHints(value_range=(0, 1))) if is_unit else image


def npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """The shape, whether it is stored by columns, and the type."""
    is_first = np.lib.format.read_magic(stream) == (1, 0)
    with _ONE_HEADER_AT_A_TIME:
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


READER = ArrayReader
