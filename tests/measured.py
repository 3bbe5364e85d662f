"""Measured images with a place in the patient, written by pydicom, nibabel and SimpleITK."""

import nibabel
import numpy as np
import SimpleITK
from hypothesis import strategies as st
from pydicom import uid
from scipy.spatial.transform import Rotation

from tests.files import dicom, instance

FORMATS = ("dicom", "nii.gz", "nrrd")
LPS = np.diag([-1.0, -1, 1, 1])  # to RAS, and back


@st.composite
def scans(draw, axes):
    """Values [x, y, z] and their affine to RAS. With two axes, it is one slice that lies about axially."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = [*rng.integers(7, 20, axes), 1][:3]
    low, high, dtype = draw(st.sampled_from([(0, 255, "u1"), (-1000, 2000, "i2"), (0, 4000, "u2"), (-3, 5, "f4")]))
    values = rng.uniform(low, high, shape).astype(dtype)
    values[0], values[:, -2:] = 0, 0  # for CropForeground
    order = [*rng.permutation(axes), 2][:3]
    turn = Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3) * [axes == 3, axes == 3, 1] * rng.integers(2))
    affine = np.eye(4)
    affine[:3, :3] = turn.as_matrix()[:, order] * rng.choice([-1, 1], 3) * rng.uniform(0.6, 2.4, 3).round(3)
    affine[:3, 3] = rng.uniform(-90, 90, 3).round(1)
    return values, affine


def slices(values, affine, **attributes):
    """A CT data set for each z. DICOM holds no floats, so those get a slope.

    They are numbered along their normal, so that MONAI's two DICOM readers would agree on their order.
    """
    slope, intercept = (2**-9, -8) if values.dtype.kind == "f" else (1, 0)
    stored = np.rint((values - intercept) / slope).astype("u2") if values.dtype.kind == "f" else values
    lps, spacing = LPS @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    return [
        instance(
            np.ascontiguousarray(stored[:, :, z].T),
            SOPClassUID=uid.CTImageStorage,
            SOPInstanceUID=f"1.2.3.4.{z + 1}",
            Modality="CT",
            InstanceNumber=z + 1 if np.linalg.det(affine) > 0 else values.shape[2] - z,
            RescaleSlope=slope,
            RescaleIntercept=intercept,
            PixelSpacing=spacing[1::-1].round(9).tolist(),
            SliceThickness=round(spacing[2], 9),
            ImageOrientationPatient=(lps[:3, :2] / spacing[:2]).T.ravel().round(12).tolist(),
            ImagePositionPatient=(lps @ [0, 0, z, 1])[:3].round(9).tolist(),
            **attributes,
        )
        for z in range(values.shape[2])
    ]


def write(values, affine, folder, kind):
    """The path of a file, or of a DICOM series' folder."""
    if kind == "dicom":
        (path := folder / "series").mkdir()
        for z, each in enumerate(slices(values, affine)):
            (path / f"{z}.dcm").write_bytes(dicom(each))
        return path if values.shape[2] > 1 else path / "0.dcm"
    path = folder / f"scan.{kind}"
    if kind.startswith("nii"):
        nibabel.Nifti1Image(values, affine).to_filename(path)
        return path
    image, lps, spacing = SimpleITK.GetImageFromArray(values.T), LPS @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    SimpleITK.WriteImage(image, path, useCompression=bool(values.shape[0] % 2))
    return path
