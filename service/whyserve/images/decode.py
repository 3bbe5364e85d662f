"""Files, Pillow images and arrays to 8-bit pictures."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from whyserve.core.errors import MalformedInputError, NotAnImageError
from whyserve.core.options import Window
from whyserve.images.dicom import calls as dicom
from whyserve.images.picture import MAX_PIXELS, Picture, Pictures, Reading
from whyserve.images.readers import nifti, raster, tiff
from whyserve.images.readers.arrays import from_array

ImageSource = str | os.PathLike[str] | bytes | bytearray | Image.Image | NDArray[Any]
Kind = Literal["DICOM", "TIFF", "NIfTI", "raster"]

FORMATS = "DICOM, NIfTI, PNG, JPEG, TIFF, BMP or WebP"

_READERS = {"DICOM": dicom.pictures, "TIFF": tiff.pictures, "NIfTI": nifti.pictures, "raster": raster.pictures}


def decode(
    source: ImageSource, max_pixels: int = MAX_PIXELS, frame: int | None = None, window: Window | None = None
) -> Picture:
    """Read an image from a path, a file's bytes, a Pillow image or an array."""
    return read(source, Reading(frame, window, max_pixels))


def read(source: ImageSource, reading: Reading) -> Picture:
    if isinstance(source, np.ndarray):
        return from_array(source, reading)
    if isinstance(source, Image.Image):
        return raster.from_pillow(source, reading)
    if not isinstance(source, bytes | bytearray | str | os.PathLike):
        raise NotAnImageError(f"Pass a path, bytes, a PIL image, an array or a tensor, not {type(source).__name__}.")
    data = bytes(source) if isinstance(source, bytes | bytearray) else Path(source).read_bytes()
    (picture,) = pictures(data, [reading.frame or 0], reading)
    return picture


def pictures(data: bytes, numbers: Sequence[int], reading: Reading) -> Pictures:
    """These frames of a file, each decoded when it is asked for."""
    return _READERS[required_kind(data)](data, numbers, reading)


def kind_of(data: bytes) -> Kind | None:
    if dicom.is_dicom(data):  # First, because a DICOM preamble may hold a TIFF header.
        return "DICOM"
    if tiff.is_tiff(data):
        return "TIFF"
    return "raster" if raster.reader_for(data) else "NIfTI" if nifti.is_nifti(data) else None


def required_kind(data: bytes) -> Kind:
    if not data:
        raise MalformedInputError(f"The image is empty. Send the bytes of a {FORMATS} file.")
    if (kind := kind_of(data)) is None:
        raise NotAnImageError(f"The data is not a {FORMATS} image. Send the bytes of such a file.")
    return kind
