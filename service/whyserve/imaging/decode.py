"""Files, Pillow images and arrays to 8-bit pictures."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from whyserve.errors import MalformedInputError, NotAnImageError, TooLargeError, WhyserveError

ImageSource = str | os.PathLike[str] | bytes | bytearray | Image.Image | NDArray[Any]

MAX_PIXELS = 100_000_000

# The readers are named, not found by Image.open, so that a caller's bytes reach no other Pillow plugin.
_READERS = {
    b"\x89PNG\r\n\x1a\n": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
}


@dataclass(frozen=True)
class Picture:
    """An image on the pixel grid that its file stores."""

    image: Image.Image  # mode L, LA, RGB or RGBA
    orientation: int = 1  # EXIF


def decode(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Picture:
    """Read an image from a path, a file's bytes, a Pillow image or an array."""
    if isinstance(source, np.ndarray):
        return Picture(_from_array(source))
    if isinstance(source, Image.Image):
        return _from_pillow(source, max_pixels)
    if isinstance(source, bytes | bytearray):
        return _from_bytes(bytes(source), max_pixels)
    if isinstance(source, str | os.PathLike):
        return _from_bytes(Path(source).read_bytes(), max_pixels)
    raise NotAnImageError(f"Pass a path, bytes, a PIL image or an array, not {type(source).__name__}.")


def looks_like_image(data: bytes) -> bool:
    return data.startswith(tuple(_READERS))


def _from_bytes(data: bytes, max_pixels: int) -> Picture:
    if not data:
        raise MalformedInputError("The image is empty. Send the bytes of a PNG or JPEG file.")
    reader = next((reader for magic, reader in _READERS.items() if data.startswith(magic)), None)
    if reader is None:
        raise NotAnImageError("The data is not a PNG or JPEG image. Send the bytes of such a file.")
    try:
        image = reader(io.BytesIO(data))
    except Exception:  # Pillow signals bad data with many unrelated types.
        raise _corrupt(reader.format) from None
    return _from_pillow(image, max_pixels)


def _corrupt(kind: str | None) -> MalformedInputError:
    return MalformedInputError(f"The {kind or 'image'} data is truncated or corrupt. Send the whole file.")


def _from_pillow(image: Image.Image, max_pixels: int) -> Picture:
    if image.width * image.height > max_pixels:
        raise TooLargeError(
            f"The image has {image.width} x {image.height} pixels, over the limit of {max_pixels:,}. "
            "Scale it down first."
        )
    if not image.width or not image.height:
        raise MalformedInputError("The image has no pixels.")
    try:
        image.load()
        return Picture(_eight_bit(image), _orientation(image))
    except WhyserveError:
        raise
    except Exception:  # A bad palette or transparency chunk shows only when the pixels are converted.
        raise _corrupt(image.format) from None


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show an image whose EXIF block is corrupt as it is stored.
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        # Pillow's own conversion clips deep grey to white.
        values = np.asarray(image)
        if image.mode != "F" and values.min() >= 0 and values.max() <= 0xFFFF:
            values = values.astype(np.uint16)
        grey = _from_array(values)
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(values != image.info["transparency"]))
        return grey
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return image.convert(mode + "A" if image.has_transparency_data else mode)


def _from_array(array: NDArray[Any]) -> Image.Image:
    """[H, W], [H, W, C] or, where only the first axis can be the channels, [C, H, W]."""
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        raise MalformedInputError(f"An image array is [H, W], [H, W, C] or [C, H, W], not {list(array.shape)}.")
    return Image.fromarray(np.ascontiguousarray(_quantise(array)))


def _quantise(array: NDArray[Any]) -> NDArray[np.uint8]:
    kind, width = array.dtype.kind, array.dtype.itemsize
    if kind == "u" and width == 1:
        return array
    if kind == "u" and width == 2:
        return ((array.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if kind == "b" or (kind == "f" and array.min() >= 0 and array.max() <= 1):
        return np.rint(array.astype(np.float32) * 255).astype(np.uint8)
    raise MalformedInputError(
        f"The range of this {array.dtype} array is ambiguous. Pass uint8, uint16, or floats in [0, 1]."
    )
