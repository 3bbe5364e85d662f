"""PNG, JPEG, BMP and WebP files, and any image that Pillow has opened."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from whyserve.core.errors import NotAnImageError, TooLargeError, UnfitOptionError, WhyserveError
from whyserve.core.options import Window
from whyserve.images.levels import Values
from whyserve.images.picture import Picture, Pictures, Reading, corrupt, to_stored
from whyserve.images.readers.arrays import from_samples

# The readers are named, not found by Image.open, so that a caller's bytes reach no other Pillow plugin.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG\r\n\x1a\n": PngImagePlugin.PngImageFile,
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"BM.{13}\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
}
_TIFF_WHITE_IS_ZERO = 0


def reader_for(data: bytes) -> type[ImageFile.ImageFile] | None:
    return next((reader for magic, reader in _READERS.items() if re.match(magic, data, re.DOTALL)), None)


def frame_count(data: bytes) -> int:
    return getattr(_open(data), "n_frames", 1)


def pictures(data: bytes, numbers: Sequence[int], reading: Reading) -> Pictures:
    image = _open(data)
    try:
        reading.check_frame(frames := getattr(image, "n_frames", 1))
        for number in numbers:
            # Each frame of an animation is painted on the ones before it.
            reading.check_size(*image.size, max(1, number + 1 - image.tell() - (number != numbers[0])))
            reading.check_memory(image.width * image.height, _peak_bytes(image, reading))
            image.seek(number)
            yield replace(_picture(image, reading, data), frames=frames)
    except Exception as error:
        raise explained(error, image.format) from None


def _open(data: bytes) -> ImageFile.ImageFile:
    reader = reader_for(data)
    assert reader
    try:
        return reader(io.BytesIO(data))
    except Exception as error:
        raise explained(error, reader.format) from None


def from_pillow(image: Image.Image, reading: Reading) -> Picture:
    """The image's current frame."""
    if reading.frame not in (None, image.tell()):
        raise UnfitOptionError(
            "Bad option 'frame': a PIL image is read at its current frame. Seek it, or pass its file."
        )
    # A phone's JPEG, which Pillow calls MPO, has previews as its further frames.
    if reading.frame is None and getattr(image, "is_animated", False) and not image.tell() and image.format != "MPO":
        raise UnfitOptionError(
            "This PIL image has several frames. Pass its file to assess them all, or frame=0 for the first alone."
        )
    try:
        return _picture(image, reading, None)
    except Exception as error:
        raise explained(error, image.format) from None


def explained(error: Exception, kind: str | None) -> WhyserveError:
    """Pillow signals bad data with many unrelated types."""
    if isinstance(error, WhyserveError):
        return error
    if isinstance(error, Image.DecompressionBombError):
        return TooLargeError("The image has more pixels than its decoder allows. Scale it down first.")
    if isinstance(error, SyntaxError) and re.search(r"unknown pixel mode|cannot handle \d+-bit", str(error)):
        return NotAnImageError(
            f"This {kind} file's kind of samples cannot be read. Save it as 8-bit or 16-bit PNG, or as DICOM."
        )
    return corrupt(kind)


def _picture(image: Image.Image, reading: Reading, data: bytes | None) -> Picture:
    reading.check_size(*image.size)
    reading.check_memory(image.width * image.height, _peak_bytes(image, reading))
    layout = image.tile[0].args if isinstance(image, PngImagePlugin.PngImageFile) and image.tile else None
    # Pillow turns a TIFF upright as it loads, and drops the tag.
    turned = _orientation(image) if image.format == "TIFF" else 1
    image.load()
    if data is not None and layout in ("RGB;16B", "RGBA;16B", "LA;16B"):
        picture = from_samples(_deep_png(image, data, str(layout)), reading.window)
    elif image.mode in ("I", "F") or image.mode.startswith("I;16"):  # Pillow's conversion would clip these to white.
        picture = _deep_grey(image, reading.window)
    else:
        picture = _shallow(image, layout, reading.window)
    orientation = turned if image.format == "TIFF" else _orientation(image)
    return Picture(to_stored(picture.image, turned), orientation, picture.warnings)


def _peak_bytes(image: Image.Image, reading: Reading) -> int:
    """For each pixel. Pillow keeps any colour pixel in four bytes."""
    if isinstance(image, PngImagePlugin.PngImageFile) and image.tile and "16" in str(image.tile[0].args):
        return 24 if image.mode == "I;16" else 52
    is_plain = image.format in ("PNG", "JPEG", "BMP") and not (image.has_transparency_data or reading.window)
    return {"L": 5, "RGB": 14}.get(image.mode, 30) if is_plain and not getattr(image, "is_animated", False) else 30


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show an image whose EXIF block is corrupt as it is stored.
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _shallow(image: Image.Image, layout: object, window: Window | None) -> Picture:
    if layout in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow stretches the levels to 8 bits, but not the one that is named transparent.
        top = 3 if layout == "L;2" else 15
        image = image.copy()
        image.info["transparency"] = (image.info["transparency"] & top) * 255 // top
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    converted = image.convert(mode + "A" if image.has_transparency_data else mode)
    converted.info = {}  # A profile or a comment must not travel into the pictures that are made from this one.
    return Picture(converted) if window is None else from_samples(np.asarray(converted), window)


def _deep_png(image: Image.Image, data: bytes, layout: str) -> Values:
    """All 16 bits of a PNG with several channels. Pillow keeps the high bytes; another layout gives the low ones."""
    if image.tell():
        return np.asarray(image)
    again = PngImagePlugin.PngImageFile(io.BytesIO(data))
    again.tile = [again.tile[0]._replace(args="RGBA" if layout == "LA;16B" else layout.replace("16B", "16L"))]
    if layout == "LA;16B":
        return np.ascontiguousarray(again).view(">u2").astype(np.uint16)
    samples = np.asarray(image).astype(np.uint16) << 8 | np.asarray(again)
    return _with_alpha(samples, image.info.get("transparency"))


def _with_alpha(samples: Values, transparent: Any) -> Values:
    if transparent is None:
        return samples
    is_opaque = (np.atleast_3d(samples) != np.array(transparent, int)).any(2)
    return np.dstack([samples, is_opaque * np.uint16(0xFFFF)])


def _deep_grey(image: Image.Image, window: Window | None) -> Picture:
    values = np.asarray(image)
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    if image.mode == "I" and tags is None and values.min() >= 0 and values.max() <= 0xFFFF:
        values = values.astype(np.uint16)
    if tags is not None and window is None and tags.get(TiffImagePlugin.BITSPERSAMPLE) == (12,):
        window = (2048, 4096)
    picture = from_samples(_with_alpha(values, image.info.get("transparency")), window, stretch=True)
    grey = picture.image
    if tags is not None and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO:
        grey = grey.point(range(255, -1, -1))  # Pillow does this itself only up to 8 bits.
    return Picture(grey, warnings=picture.warnings)
