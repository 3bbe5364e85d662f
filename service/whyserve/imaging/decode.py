"""Files, Pillow images and arrays to 8-bit pictures."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whyserve.errors import MalformedInputError, NotAnImageError
from whyserve.imaging import raster
from whyserve.imaging.arrays import from_array
from whyserve.imaging.dicom import calls as dicom
from whyserve.imaging.picture import MAX_PIXELS, Picture, Reading
from whyserve.schema.options import Window

ImageSource = str | os.PathLike[str] | bytes | bytearray | Image.Image | NDArray[Any]

FORMATS = "DICOM, PNG, JPEG, TIFF, BMP or WebP"


def decode(
    source: ImageSource, max_pixels: int = MAX_PIXELS, frame: int | None = None, window: Window | None = None
) -> Picture:
    """Read an image from a path, a file's bytes, a Pillow image or an array."""
    reading = Reading(frame, window, max_pixels)
    if isinstance(source, np.ndarray):
        return from_array(source, reading)
    if isinstance(source, Image.Image):
        return raster.from_pillow(source, reading)
    if isinstance(source, bytes | bytearray):
        return _from_bytes(bytes(source), reading)
    if isinstance(source, str | os.PathLike):
        return _from_bytes(Path(source).read_bytes(), reading)
    raise NotAnImageError(f"Pass a path, bytes, a PIL image, an array or a tensor, not {type(source).__name__}.")


def looks_like_image(data: bytes) -> bool:
    return dicom.is_dicom(data) or raster.reader_for(data) is not None


def _from_bytes(data: bytes, reading: Reading) -> Picture:
    if not data:
        raise MalformedInputError(f"The image is empty. Send the bytes of a {FORMATS} file.")
    if dicom.is_dicom(data):  # First, because a DICOM preamble may hold a TIFF header.
        return dicom.render(data, reading)
    if reader := raster.reader_for(data):
        return raster.from_file(data, reader, reading)
    raise NotAnImageError(f"The data is not a {FORMATS} image. Send the bytes of such a file.")
