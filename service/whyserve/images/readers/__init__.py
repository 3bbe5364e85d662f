"""One reader for each format. The format is told from a file's first bytes, never from its name."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

import PIL.Image
from numpy import ndarray

from whyserve.core.errors import MalformedInputError, NotAnImageError, UnfitOptionError
from whyserve.images.readers.base import Reader, ReadOptions

FORMATS = "DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG, TIFF, BMP, WebP or NumPy"

# How each module's files start. DICOM is first, because its preamble may hold a TIFF header. With no preamble,
# it starts with an element of group 2 or 8: its tag, then a VR or a short length.
_SIGNATURES = {
    "dicom": rb".{128}DICM|DICM\x02\0|[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "raster": rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|BM.{13}\0\0\0|RIFF....WEBP",
    "nifti": rb".{344}n\+1\0|.{4}n\+2\0",
    "nrrd": rb"NRRD000\d",
    "metaimage": rb"(\w+ *=[^\n]{0,999}\n){0,8}(ObjectType|NDims) *=",
    "arrays": rb"\x93NUMPY",
}
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}


def kind_of(data: bytes) -> str | None:
    """The name of the module that reads it."""
    if data.startswith(b"\x1f\x8b") and data[128:132] != b"DICM":
        from whyserve.images.readers.nifti import head_of

        return "nifti" if _PATTERNS["nifti"].match(head_of(data)) else None
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.match(data)), None)


def open_file(source: Any, options: ReadOptions) -> Reader:
    """A file's bytes, a Pillow image or an array."""
    if isinstance(source, bytes) and not source:
        raise MalformedInputError(f"The image is empty. Send the bytes of a {FORMATS} file.")
    if not isinstance(source, bytes | ndarray | PIL.Image.Image):
        raise NotAnImageError(f"Pass a path, bytes, a PIL image, an array or a tensor, not {type(source).__name__}.")
    kind = kind_of(source) if isinstance(source, bytes) else "arrays" if isinstance(source, ndarray) else "raster"
    if kind is None:
        raise NotAnImageError(f"The data is not a {FORMATS} image. Send the bytes of such a file.")
    if options.prepared_range and kind != "arrays":
        raise UnfitOptionError("Bad option 'preprocess': none takes the model's input as an array, or as a .npy file.")
    return import_module(f"{__name__}.{kind}").READER(source, options)


def is_zip(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"PK\x05\x06")) and data[128:132] != b"DICM"


def is_series(source: object) -> bool:
    return is_zip(source) if isinstance(source, bytes) else isinstance(source, Path | list | tuple | dict)
