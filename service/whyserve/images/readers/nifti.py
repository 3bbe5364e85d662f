"""NIfTI files, as the slices that a DICOM viewer would show."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from whyserve.core.errors import NotAnImageError, WhyserveError
from whyserve.images.levels import Values
from whyserve.images.picture import Pictures, Reading, corrupt
from whyserve.images.readers.arrays import from_samples

_GZIP = b"\x1f\x8b"
_HEADER_BYTES = 540
# Per axis across the slices, in the patient's right, anterior and superior: the axes and directions in which an
# image's rows, its columns and the slices advance. These are DICOM's sagittal, coronal and axial images.
_VIEWS = {0: ((2, -1), (1, -1), (0, 1)), 1: ((2, -1), (0, -1), (1, -1)), 2: ((1, -1), (0, -1), (2, 1))}


def is_nifti(data: bytes) -> bool:
    return _version(data) is not None


def stacks(data: bytes, reading: Reading) -> list[list[int]]:
    """The frames' numbers, with a run for each volume of a time series."""
    with _explained():
        file = _File(data, reading)
    return np.arange(file.count).reshape(-1, file.depth).tolist()


def reading_order(data: bytes, numbers: Sequence[int], reading: Reading) -> list[int]:
    """A gzip stream that goes back starts again from its first byte."""
    with _explained():
        return sorted(numbers, key=_File(data, reading).stored_place)


def pictures(data: bytes, numbers: Sequence[int], reading: Reading) -> Pictures:
    with _explained():
        file = _File(data, reading)
        reading.check_frame(file.count)
        for number in numbers:
            picture = from_samples(file.slice(number), reading.window or file.window, stretch=True)
            yield replace(picture, frames=file.count, pixel_aspect=file.pixel_aspect)


def _version(data: bytes) -> int | None:
    head = data[:_HEADER_BYTES]
    if data.startswith(_GZIP):
        with suppress(zlib.error):
            head = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[: 2**16], _HEADER_BYTES)
    return 1 if head[344:348] == b"n+1\0" else 2 if head[4:8] == b"n+2\0" else None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # nibabel and gzip signal bad data with many unrelated types.
        raise (error if isinstance(error, WhyserveError) else corrupt("NIfTI")) from None


class _File:
    """Slices lie across the third stored axis, which is the plane that they were acquired in."""

    def __init__(self, data: bytes, reading: Reading) -> None:
        import nibabel

        self._stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(_GZIP) else io.BytesIO(data)
        kind: Any = nibabel.Nifti1Header if _version(data) == 1 else nibabel.Nifti2Header
        self._header = header = kind(self._stream.read(kind.sizeof_hdr), check=False)
        self._shape, self._type = (*header.get_data_shape(), 1, 1), header.get_data_dtype()
        if self._type.kind not in "uif" and self._type.names is None:
            raise NotAnImageError("This NIfTI file's samples are neither real numbers nor colours. Send the magnitude.")
        self.depth, self.count = self._shape[2], math.prod(self._shape[2:])
        self._slice_bytes = math.prod(self._shape[:2]) * self._type.itemsize
        reading.check_size(*self._shape[:2])
        reading.check_size(self.count, 1)
        reading.check_memory(math.prod(self._shape[:2]), 28 + 2 * self._type.itemsize)
        reading.check_volume(self.count, header.get_data_offset() + self.count * self._slice_bytes)
        axes, signs = nibabel.io_orientation(header.get_best_affine()).astype(int).T.tolist()
        (down, down_sign), (across, across_sign), (_, onward) = _VIEWS[axes[2]]
        self._turn = rows, columns = axes.index(down), axes.index(across)
        self._steps = signs[rows] * down_sign, signs[columns] * across_sign
        self._is_reversed = signs[2] != onward
        sides = np.abs(header["pixdim"][1:3])
        self.pixel_aspect = float(sides[rows] / sides[columns]) if np.isfinite(sides).all() and sides.all() else 1.0
        low, high = float(header["cal_min"]), float(header["cal_max"])
        self.window = ((low + high) / 2, high - low) if 0 < high - low < math.inf and not self._type.names else None

    def stored_place(self, number: int) -> int:
        volume, place = divmod(number, self.depth)
        return volume * self.depth + (self.depth - 1 - place if self._is_reversed else place)

    def slice(self, number: int) -> Values:
        """[H, W], or [H, W, 3 or 4], in the file's own units."""
        start = max(self._header.get_data_offset(), self._header.single_vox_offset)
        self._stream.seek(start + self.stored_place(number) * self._slice_bytes)
        stored = np.frombuffer(self._stream.read(self._slice_bytes), self._type).reshape(self._shape[:2], order="F")
        values = stored.transpose(self._turn)[:: self._steps[0], :: self._steps[1]]
        if self._type.names:
            return np.dstack([values[name] for name in self._type.names])
        slope, intercept = self._header.get_slope_inter()
        if slope is None or (slope, intercept) == (1, 0):
            return values.astype(self._type.newbyteorder("="))
        return values * np.float64(slope) + intercept
