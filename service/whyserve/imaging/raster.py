"""PNG, JPEG, TIFF, BMP and WebP, through Pillow."""

import io
import re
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

from whyserve.errors import NotAnImageError, TooLargeError, UnfitOptionError, WhyserveError
from whyserve.imaging.arrays import from_samples, has_known_range
from whyserve.imaging.levels import Values
from whyserve.imaging.picture import Picture, Reading, corrupt, to_stored
from whyserve.schema.options import Window
from whyserve.schema.results import ResultWarning

# The readers are named, not found by Image.open, so that a caller's bytes reach no other Pillow plugin.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG\r\n\x1a\n": PngImagePlugin.PngImageFile,
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImagePlugin.TiffImageFile,
    rb"BM.{13}\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
}
# Pillow's walk through a file's pages takes time that grows with the square of their number.
_LAST_FRAME = 4999
_TIFF_WHITE_IS_ZERO = 0

_UNKNOWN_RANGE = ResultWarning(
    code="unknown_range",
    message="This image's values have no fixed range, so it was scaled from min to max. Set the option 'window'.",
)


def reader_for(data: bytes) -> type[ImageFile.ImageFile] | None:
    return next((reader for magic, reader in _READERS.items() if re.match(magic, data, re.DOTALL)), None)


def from_file(data: bytes, reader: type[ImageFile.ImageFile], reading: Reading) -> Picture:
    try:
        image = reader(io.BytesIO(data))
        _seek(image, reading)
        picture = _picture(image, reading, data)
        return replace(picture, warnings=(*reading.frame_warnings(_has_frames(image)), *picture.warnings))
    except Exception as error:
        raise _explained(error, reader.format) from None


def from_pillow(image: Image.Image, reading: Reading) -> Picture:
    """The image's current frame."""
    if reading.frame not in (None, image.tell()):
        raise UnfitOptionError(
            "Bad option 'frame': a PIL image is read at its current frame. Seek it, or pass its file."
        )
    try:
        return _picture(image, reading, None)
    except Exception as error:
        raise _explained(error, image.format) from None


def _explained(error: Exception, kind: str | None) -> WhyserveError:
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


def _has_frames(image: Image.Image) -> bool:
    return bool(getattr(image, "is_animated", False))


def _seek(image: ImageFile.ImageFile, reading: Reading) -> None:
    if not _has_frames(image):
        reading.check_frame(1)
    elif frame := reading.frame:
        if frame > _LAST_FRAME:
            raise UnfitOptionError(f"Bad option 'frame': outside DICOM, it goes up to {_LAST_FRAME}.")
        if image.format != "TIFF":  # Each frame of an animation is painted on the ones before it.
            reading.check_frame(getattr(image, "n_frames", 1))
            reading.check_size(*image.size, frame + 1)
        for number in range(1, frame + 1):
            try:
                image.seek(number)
            except EOFError:
                reading.check_frame(number)


def _picture(image: Image.Image, reading: Reading, data: bytes | None) -> Picture:
    reading.check_size(*image.size)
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
    is_unknown = window is None and not has_known_range(values)
    picture = from_samples(_with_alpha(values, image.info.get("transparency")), "auto" if is_unknown else window)
    grey = picture.image
    if tags is not None and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO:
        grey = grey.point(range(255, -1, -1))  # Pillow does this itself only up to 8 bits.
    return Picture(grey, warnings=(*picture.warnings, *(_UNKNOWN_RANGE,) * is_unknown))
