"""NIfTI 1 and 2, also gzipped."""

import logging
import math
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from whyserve.images.readers.voxels import Header, VoxelReader, usable

_GZIP = b"\x1f\x8b"
_HEADER_BYTES = 540
_COLOUR_INTENTS = {2003: 3, 2004: 4}  # RGB_VECTOR and RGBA_VECTOR, and their channels
_SILENT = logging.getLogger(__name__)  # nibabel logs each repair that it makes.
_SILENT.disabled = True


def head_of(data: bytes) -> bytes:
    """The bytes that hold the header."""
    if not data.startswith(_GZIP):
        return data[:_HEADER_BYTES]
    with suppress(zlib.error):
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[: 2**16], _HEADER_BYTES)
    return b""


class NiftiReader(VoxelReader):
    FORMAT = "NIfTI"

    def read_header(self, data: bytes) -> Header:
        import nibabel

        kind: Any = nibabel.Nifti1Header if (head := head_of(data))[344:348] == b"n+1\0" else nibabel.Nifti2Header
        header = kind(head[: kind.sizeof_hdr], check=False)
        header.check_fix(_SILENT, error_level=math.inf)  # as nibabel.load repairs a qfac of 0, or a pixdim of 0 or less
        x, y, z, t, fifth, *others = [*map(int, header.get_data_shape()), 1, 1, 1, 1]
        dtype, axes = header.get_data_dtype(), {"x": x, "y": y, "z": z, "t": t * fifth * math.prod(others)}
        if dtype.names:
            dtype, axes = np.dtype(np.uint8), {"c": len(dtype.names or ()), **axes}
        elif math.prod(others) == 1 and (
            # ITK writes colour as a plain vector of bytes.
            fifth == _COLOUR_INTENTS.get(int(header["intent_code"])) or (fifth == 3 and dtype == np.uint8)
        ):
            axes |= {"t": t, "c": fifth}
        slope, intercept = header.get_slope_inter()
        low, high = float(header["cal_min"]), float(header["cal_max"])
        affine = usable(header.get_best_affine())
        return Header(
            axes,
            dtype,
            usable(header.get_base_affine()) if affine is None else affine,
            data,
            data.startswith(_GZIP),
            offset=max(header.get_data_offset(), header.single_vox_offset),
            rescale=(1, 0) if slope is None else (slope, intercept),
            window=((low + high) / 2, high - low) if 0 < high - low < math.inf else None,
        )


READER = NiftiReader
