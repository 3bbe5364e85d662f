"""PNG, JPEG, BMP and WebP files, and any image that Pillow has opened."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image
from PIL import (
    BmpImagePlugin,
    ExifTags,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from whyserve.core.errors import NotAnImageError, TooLargeError, UnfitOptionError, WhyserveError
from whyserve.core.types import Values
from whyserve.images.display import channels_first
from whyserve.images.geometry import as_stored
from whyserve.images.image import Image
from whyserve.images.readers.base import Images, Reader, ReadOptions, corrupt, image_of

# The plugins are named, not found by Image.open, so that a caller's bytes reach no other.
_PLUGINS: dict[bytes, type[ImageFile.ImageFile]] = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
_TIFF_WHITE_IS_ZERO = 0


class RasterReader(Reader):
    """A Pillow image is read at its current frame."""

    def __init__(self, source: bytes | PIL.Image.Image, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._unread: ImageFile.ImageFile | None = None  # opened to count its frames, and still at the first
        if isinstance(source, bytes):
            with explained(_PLUGINS[source[:2]].format):
                self._count = getattr(file := self._open(source), "n_frames", 1)
            self._unread = file if self._count == 1 else None
            return
        self._count = 1
        if options.frame not in (None, source.tell()):
            raise UnfitOptionError(
                "Bad option 'frame': a PIL image is read at its current frame. Seek it, or pass its file."
            )
        # A phone's JPEG, which Pillow calls MPO, has previews as its further frames.
        has_several = getattr(source, "is_animated", False) and source.format != "MPO"
        if options.frame is None and has_several and not source.tell():
            raise UnfitOptionError(
                "This PIL image has several frames. Pass its file to assess them all, or frame=0 for the first alone."
            )

    @property
    def count(self) -> int:
        return self._count

    def images(self, numbers: Sequence[int]) -> Images:
        source, options = self._source, self._options
        if not isinstance(source, bytes):
            with explained(source.format):
                yield from_pillow(source, options)
            return
        file, self._unread = self._unread or self._open(source), None
        with explained(file.format):
            for number in numbers:
                # Each frame of an animation is painted on the ones before it.
                options.check_size(*file.size, max(1, number + 1 - file.tell() - (number != numbers[0])))
                options.check_memory(file.width * file.height, _peak_bytes(file, options))
                file.seek(number)
                yield from_pillow(file, options, source)

    @staticmethod
    def _open(data: bytes) -> ImageFile.ImageFile:
        return _PLUGINS[data[:2]](io.BytesIO(data))


@contextmanager
def explained(kind: str | None) -> Iterator[None]:
    """Pillow and tifffile signal bad data with many unrelated types."""
    try:
        yield
    except WhyserveError:
        raise
    except PIL.Image.DecompressionBombError:
        raise TooLargeError("The image has more pixels than its decoder allows. Scale it down first.") from None
    except Exception as error:
        if isinstance(error, SyntaxError) and re.search(r"unknown pixel mode|cannot handle \d+-bit", str(error)):
            raise NotAnImageError(
                f"This {kind} file's kind of samples cannot be read. Save it as 8-bit or 16-bit PNG, or as DICOM."
            ) from None
        raise corrupt(kind) from None


def from_pillow(file: PIL.Image.Image, options: ReadOptions, data: bytes | None = None) -> Image:
    """The current frame. `data` is the file's bytes, where they are at hand."""
    options.check_size(*file.size)
    options.check_memory(file.width * file.height, _peak_bytes(file, options))
    layout = file.tile[0].args if isinstance(file, PngImagePlugin.PngImageFile) and file.tile else None
    turned = _orientation(file) if file.format == "TIFF" else 1  # Pillow turns a TIFF as it loads, and drops the tag.
    file.load()
    hints: dict[str, Any] = {"orientation": turned if file.format == "TIFF" else _orientation(file)}
    if data is not None and layout in ("RGB;16B", "RGBA;16B", "LA;16B"):
        samples = _deep_png(file, data, str(layout))
    elif file.mode in ("I", "F") or file.mode.startswith("I;16"):  # Pillow's conversion would clip these to white.
        samples, hints = _deep_grey(file, hints)
    else:
        samples = _shallow(file, layout)
    image = image_of(as_stored(channels_first(samples), turned))
    return replace(image, display=replace(image.display, **hints))


def _peak_bytes(image: PIL.Image.Image, options: ReadOptions) -> int:
    """The most memory that decoding takes, for each pixel. Pillow keeps any colour pixel in four bytes."""
    if isinstance(image, PngImagePlugin.PngImageFile) and image.tile and "16" in str(image.tile[0].args):
        return 24 if image.mode == "I;16" else 52
    is_plain = image.format in ("PNG", "JPEG", "BMP") and not (image.has_transparency_data or options.window)
    return {"L": 5, "RGB": 14}.get(image.mode, 30) if is_plain and not getattr(image, "is_animated", False) else 30


def _orientation(image: PIL.Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Viewers show an image whose EXIF block is corrupt as it is stored.
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _shallow(image: PIL.Image.Image, layout: object) -> Values:
    if layout in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow stretches the levels to 8 bits, but not the one that is named transparent.
        top = 3 if layout == "L;2" else 15
        image = image.copy()
        image.info["transparency"] = (image.info["transparency"] & top) * 255 // top
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _deep_png(image: PIL.Image.Image, data: bytes, layout: str) -> Values:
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


def _deep_grey(image: PIL.Image.Image, hints: dict[str, Any]) -> tuple[Values, dict[str, Any]]:
    """The samples, and the display hints with what a TIFF's tags add to them."""
    values = np.asarray(image)
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # Pillow itself inverts only up to 8 bits.
        hints["is_inverted"] = image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO
        hints["value_range"] = (0, 4095) if image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE) == (12,) else None
    elif image.mode == "I" and values.min() >= 0 and values.max() <= 0xFFFF:
        values = values.astype(np.uint16)
    return _with_alpha(values, image.info.get("transparency")), hints


READER = RasterReader
