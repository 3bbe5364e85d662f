"""MetaImage (.mha), the volume file of ITK."""

import re

import numpy as np

from whyserve.core.errors import NotAnImageError
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.readers.voxels import Header, VoxelReader, detached, usable

_LARGEST_HEADER = 2**20
_TYPES = {"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8", "FLOAT": "f4", "DOUBLE": "f8"}


class MetaImageReader(VoxelReader):
    FORMAT = "MetaImage"

    def read_header(self, data: bytes) -> Header:
        """The header is lines of `Key = Value`, of which ElementDataFile is the last."""
        (end,) = re.findall(rb"(?s)\A.*?ElementDataFile *=[^\n]*\n?", data[:_LARGEST_HEADER])
        fields = dict(re.findall(r"(?m)^\s*(\w+) *= *(.*?)\s*$", end.decode("latin-1")))

        def numbers(*keys: str) -> list[float]:
            return next(([float(each) for each in fields[key].split()] for key in keys if key in fields), [])

        def is_set(*keys: str) -> bool:
            return any(fields.get(key, "").lower() == "true" for key in keys)

        if fields["ElementDataFile"].upper() != "LOCAL":
            raise detached("MetaImage", ".mha")
        sizes, channels = [int(each) for each in numbers("DimSize")], int(fields.get("ElementNumberOfChannels", 1))
        if fields.get("BinaryData", "").lower() == "false" or not 2 <= len(sizes) <= (4 if channels == 1 else 3):
            raise NotAnImageError("This MetaImage file is text, or has too many axes. Save one volume as binary data.")
        name = fields["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")
        code = _TYPES[name.removeprefix("U")].replace("i", "u" if name.startswith("U") else "i")
        dtype = np.dtype((">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<") + code)
        axes = dict(zip("xyzt", [*sizes, 1][: max(3, len(sizes))], strict=False))
        if channels > 1:
            axes = {"c" if channels in (3, 4) and dtype == np.uint8 else "t": channels, **axes}
        affine, rank, space = None, len(sizes), min(3, len(sizes))
        if spacing := numbers("ElementSpacing", "ElementSize"):
            directions = np.reshape(numbers("TransformMatrix", "Rotation", "Orientation") or np.eye(rank), (rank, rank))
            matrix = np.eye(4)
            matrix[:space, :space] = (directions.T * spacing)[:space, :space]
            matrix[:space, 3] = (numbers("Offset", "Position", "Origin") or [0] * rank)[:space]
            affine = usable(LPS_TO_RAS @ matrix)
        return Header(axes, dtype, affine, memoryview(data)[len(end) :], is_set("CompressedData"))


READER = MetaImageReader
