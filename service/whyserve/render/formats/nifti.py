"""The main map as NIfTI, on the voxel grid of its source, so that a viewer lays it over the scan."""

import gzip
import io
import math

import numpy as np

from whyserve.core.errors import BadOptionError
from whyserve.core.plan import Plan
from whyserve.core.results import NOTICE, Size, main_map, pixel_maps
from whyserve.images.geometry import on_original
from whyserve.images.readers import kind_of
from whyserve.render.formats.spec import Explained, FormatSpec, Sizes


def check(plan: Plan, original: Size) -> None:
    if not plan.pixel_work():
        raise BadOptionError("A NIfTI file holds a map, and these options give none. Ask for a method on pixels.")


def write(explained: Explained) -> bytes:
    """The map is 0 in the frames that were not explained, and wherever the model's preprocessing cut the image off."""
    import nibabel  # Here, so that a server does not wait for it to start.

    result, grid = explained.result, explained.original.locate()
    values = np.zeros(grid.shape, np.float32)
    values[grid.frame] = on_original(main_map(result).values, result.geometry)
    image = nibabel.Nifti1Image(values.T, np.eye(4) if grid.affine is None else grid.affine)
    if grid.affine is not None:  # ITK falls back on the qform where a tilted gantry has sheared the sform.
        image.set_qform(grid.affine, "scanner")
        image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("unknown" if grid.affine is None else "mm")
    image.header["descrip"] = NOTICE
    with gzip.GzipFile(fileobj=(stream := io.BytesIO()), mode="wb", compresslevel=1, mtime=0) as file:
        image.to_stream(file)
    return stream.getvalue()


def size(original: Size, result: int) -> Sizes:
    """Floats hardly compress. The zeros of a 2-D model's other frames do, and are never held."""
    voxels = math.prod(original.shape)
    return Sizes(4 * voxels + 2**24, 3 * result + 2**24 + 14 * voxels)


def is_saved(explained: Explained) -> bool:
    """A DICOM frame has its Segmentation, and a picture its overlays."""
    has_voxels = explained.original.voxels or kind_of(explained.original.file) in ("nifti", "nrrd", "metaimage")
    return bool(has_voxels and pixel_maps(explained.result))


SPEC = FormatSpec(
    "application/x-nifti",
    "map.nii.gz",
    "the main map, as gzipped NIfTI",
    write,
    check=check,
    size=size,
    is_saved=is_saved,
)
