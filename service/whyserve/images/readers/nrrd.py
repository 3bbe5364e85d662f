"""NRRD, the volume file of 3D Slicer."""

import io
import math

import numpy as np

from whyserve.core.errors import NotAnImageError
from whyserve.images.geometry import LPS_TO_RAS
from whyserve.images.readers.voxels import Header, VoxelReader, detached, usable

_LARGEST_HEADER = 2**20
_SPATIAL = {"domain", "space"}
_COLOURS = {"rgb-color": 3, "3-color": 3, "rgba-color": 4, "4-color": 4}


class NrrdReader(VoxelReader):
    """pynrrd parses the header. Its own reading of voxels has no limit, and would open a file that the header names."""

    FORMAT = "NRRD"

    def read_header(self, data: bytes) -> Header:
        from nrrd.reader import _determine_datatype, read_header

        fields = read_header(stream := io.BytesIO(data[:_LARGEST_HEADER]))
        if {"data file", "datafile"} & fields.keys():
            raise detached("NRRD", ".nrrd")
        is_skipped = any(fields.get(key) for key in ("line skip", "lineskip", "byte skip", "byteskip"))
        if fields["encoding"] not in ("raw", "gzip", "gz") or is_skipped:
            raise NotAnImageError("This NRRD file's encoding is not read. Save it as raw or gzip data.")
        sizes, dtype = fields["sizes"].tolist(), _determine_datatype(fields)
        directions = fields.get("space directions")
        kinds = [kind.lower() for kind in fields.get("kinds", ["domain"] * min(3, len(sizes)) + ["list"])]
        is_spatial = [kind in _SPATIAL for kind in kinds] if directions is None else np.isfinite(directions).all(1)
        spatial = [axis for axis in range(len(sizes)) if is_spatial[axis]][:3]
        if len(spatial) < 2 or len(sizes) > len(spatial) + 1:
            raise NotAnImageError("This NRRD file is not an image, a volume or a list of them. Send one of those.")
        axes = {}
        for axis, side in enumerate(sizes):
            kind = kinds[axis] if axis < len(kinds) else "list"
            is_colour = _COLOURS.get(kind) == side or (kind == "vector" and side == 3 and dtype == np.uint8)
            axes["xyz"[spatial.index(axis)] if axis in spatial else "c" if is_colour else "t"] = side
            if len(spatial) == 2 and axis == spatial[-1]:
                axes["z"] = 1
        if directions is None and "spacings" in fields:
            directions = np.zeros((len(sizes), len(spatial)))
            directions[spatial, range(len(spatial))] = fields["spacings"][spatial]
        affine = None
        if directions is not None:
            matrix, space = np.eye(4), min(3, directions.shape[1])
            matrix[:space, : len(spatial)] = directions[spatial, :space].T
            matrix[:space, 3] = fields.get("space origin", np.zeros(space))[:space]
            if len(spatial) == 2:
                matrix[:3, 2] = np.cross(matrix[:3, 0], matrix[:3, 1]) / math.hypot(*np.cross(*matrix[:3, :2].T))
            affine = usable(_to_ras(fields.get("space", "")) @ matrix)
        return Header(axes, dtype, affine, memoryview(data)[stream.tell() :], fields["encoding"] != "raw")


def _to_ras(space: str) -> np.ndarray:
    """A file that names no anatomical space is taken to be in ITK's, as 3D Slicer takes it."""
    letters = "".join(word[0] for word in space.upper().split("-")) if "-" in space else space.upper()
    return {"RAS": np.eye(4), "LAS": np.diag([-1.0, 1, 1, 1])}.get(letters[:3], LPS_TO_RAS)


READER = NrrdReader
