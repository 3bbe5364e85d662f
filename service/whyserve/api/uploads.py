"""Whatever a model takes, as the body of a request from which a server reads the same image."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.ExifTags
import PIL.Image

from whyserve.images.display import as_pillow, to_levels
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers import is_series, open_file
from whyserve.images.readers.arrays import as_npy
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.members import members, zipped

_PIECE = 2**18


@dataclass(frozen=True)
class _Pieces:
    """A body that can be sent again. Given whole, httpx would copy what is left of it after every write."""

    data: bytes

    def __iter__(self) -> Iterator[bytes]:
        return (self.data[at : at + _PIECE] for at in range(0, len(self.data), _PIECE))


def request_of(source: Any, given: dict[str, str], steps: Preprocessing, options: ReadOptions) -> dict[str, Any]:
    """httpx's arguments for a POST of the image with these options."""
    if isinstance(source, PIL.Image.Image):  # Its frame and its window are applied here.
        given = {name: value for name, value in given.items() if name not in ("frame", "window")}
    if isinstance(source, dict):
        files = {name: (name, io.BytesIO(_file_of(each, steps, options))) for name, each in source.items()}
        return {"params": given, "files": files, "headers": {}}
    data = _file_of(source, steps, options)
    headers = {"Content-Type": "application/octet-stream", "Content-Length": str(len(data))}
    return {"params": given, "content": _Pieces(data), "headers": headers}


def _file_of(source: Any, steps: Preprocessing, options: ReadOptions) -> bytes:
    if isinstance(source, bytes):
        return source
    if is_series(source):
        return zipped(members(source, options))
    if isinstance(source, np.ndarray) and not source.dtype.hasobject:
        return as_npy(source)
    (image,) = open_file(source, options).images([0])  # a Pillow image, or else an error
    if not steps.is_displayed and image.values.dtype != np.uint8:
        return as_npy(image.values)
    levels = to_levels(image, options.window, steps.background) if steps.is_displayed else image.values
    (exif := PIL.Image.Exif())[PIL.ExifTags.Base.Orientation] = image.display.orientation
    as_pillow(levels).save(stream := io.BytesIO(), "PNG", compress_level=1, exif=exif)
    return stream.getvalue()
