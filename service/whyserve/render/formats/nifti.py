"""The main map as NIfTI, on the voxel grid of its source, so that a viewer lays it over the scan."""

import gzip
import io

import numpy as np

from whyserve.core.errors import BadOptionError
from whyserve.core.plan import Plan
from whyserve.core.results import NOTICE, Size, pixel_maps
from whyserve.images.geometry import on_original
from whyserve.images.readers import kind_of
from whyserve.render.figures.annotated import main_map
from whyserve.render.formats.spec import Explained, FormatSpec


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
    image.header.set_xyzt_units("unknown" if grid.affine is None else "mm")
    image.header["descrip"] = NOTICE
    with gzip.GzipFile(fileobj=(stream := io.BytesIO()), mode="wb", compresslevel=1, mtime=0) as file:
        image.to_stream(file)
    return stream.getvalue()


def is_saved(explained: Explained) -> bool:
    """DICOM has its Segmentation, and a picture its overlays."""
    return kind_of(explained.original.file) in ("nifti", "nrrd", "metaimage") and bool(pixel_maps(explained.result))


SPEC = FormatSpec(None, "map.nii.gz", "the main map", write, check=check, is_saved=is_saved)
