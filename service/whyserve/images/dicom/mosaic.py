"""Siemens mosaics, which store a volume's slices as the tiles of one frame."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from whyserve.core.errors import NotAnImageError
from whyserve.core.types import Floats, Values
from whyserve.images.dicom import attributes
from whyserve.images.dicom.parsing import frame_count
from whyserve.images.geometry import LPS_TO_RAS, scaling


class Mosaic(NamedTuple):
    slices: int
    across: int  # tiles in a row, and in a column
    height: int  # of a tile
    width: int
    normal: Floats | None  # the direction in which the slices advance, if the header gives it

    def tile(self, frame: Values, number: int) -> Values:
        top, left = self.height * (number // self.across), self.width * (number % self.across)
        return frame[top : top + self.height, left : left + self.width]

    def affine(self, dataset: Dataset, number: int) -> Floats | None:
        """The header's position is that of the whole frame's corner, if it shared its centre with the first slice."""
        if (whole := attributes.affine(dataset, 0)) is None:
            return None
        is_reversed = self.normal is not None and (LPS_TO_RAS[:3, :3] @ self.normal) @ whole[:3, 2] < 0
        offsets = [
            (dataset.Columns - self.width) / 2,
            (dataset.Rows - self.height) / 2,
            -number if is_reversed else number,
        ]
        return np.matmul(whole, scaling([1, 1, 1], offsets))


def is_mosaic(dataset: Dataset) -> bool:
    return "MOSAIC" in attributes.image_type(dataset)


def mosaic_of(dataset: Dataset) -> Mosaic | None:
    if not is_mosaic(dataset):
        return None
    from nibabel.nicom import csareader

    slices, normal = 0, None
    with suppress(Exception):  # Anonymisers remove or damage either of the two private headers.
        csa = csareader.get_csa_header(dataset)
        slices, normal = csareader.get_n_mosaic(csa) or 0, csareader.get_slice_normal(csa)
    with suppress(Exception):
        value = dataset.get_private_item(0x0019, 0x0A, "SIEMENS MR HEADER").value
        slices = int.from_bytes(value, "little") if isinstance(value, bytes) else int(value)
    across = math.isqrt(max(0, slices - 1)) + 1
    if slices < 1 or dataset.Rows % across or dataset.Columns % across:
        raise NotAnImageError(
            "This DICOM image is a Siemens mosaic, and the private element that counts its slices is missing or wrong. "
            "Send it with its private elements, or convert it to NIfTI."
        )
    return Mosaic(slices, across, dataset.Rows // across, dataset.Columns // across, normal)


def image_count(dataset: Dataset) -> int:
    """The number of a file's frames, or of a mosaic's slices."""
    return mosaic.slices if (mosaic := mosaic_of(dataset)) else frame_count(dataset)
