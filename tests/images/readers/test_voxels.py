"""NIfTI, NRRD, MetaImage and DICOM series, against SimpleITK and nibabel."""

import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings

from tests.decoding import decode
from tests.measured import FORMATS, scans, write
from whyserve.core.errors import MalformedInputError, NotAnImageError
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.reading import files_at
from whyserve.images.volumes.volume import Volume

VALUES = np.arange(6 * 5 * 4, dtype="i2").reshape(6, 5, 4)


@pytest.mark.parametrize("kind", [*FORMATS, "nii", "mha"])
@given(scans(3))
@settings(max_examples=8)
def test_every_voxel_has_its_value_and_its_place_in_the_patient(kind, scan):
    values, affine = scan
    with tempfile.TemporaryDirectory() as folder:
        image = Volume(files_at(write(values, affine, Path(folder), kind)), ReadOptions()).whole()
    found, expected = (
        nibabel.as_closest_canonical(nibabel.Nifti1Image(*each)) for each in ((image.values[0].T, image.affine), scan)
    )
    np.testing.assert_allclose(found.get_fdata(), expected.get_fdata(), atol=2e-3)
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-3)


@pytest.mark.parametrize("pixdim", [[0, 1, 1, 2], [1, -1, 1, 2], [1, 0, 0, 0]])
def test_a_header_that_nibabel_repairs_is_read_as_nibabel_reads_it(pixdim):
    image = nibabel.Nifti1Image(VALUES, None)
    image.header.set_qform(np.diag([1, 1, 2, 1]), 1)
    data = bytearray(image.to_bytes())
    data[76:92] = np.float32(pixdim).tobytes()
    found = Volume(bytes(data), ReadOptions()).whole()
    np.testing.assert_array_equal(found.values[0].T, VALUES)
    np.testing.assert_allclose(found.affine, nibabel.Nifti1Image.from_bytes(bytes(data)).affine)


@pytest.mark.parametrize("kind", ["nhdr", "mhd"])
def test_a_header_never_leads_to_another_file(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NotAnImageError, match="another file"):
        decode(write(VALUES, np.eye(4), tmp_path, kind))


@pytest.mark.parametrize("kind", ["nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("width", [5, 6], ids=["compressed", "raw"])
def test_a_file_that_breaks_off_is_refused(kind, width, tmp_path):
    data = write(VALUES[:width], np.eye(4), tmp_path, kind).read_bytes()
    with pytest.raises(MalformedInputError, match="truncated"):
        Volume(data[:-40], ReadOptions()).whole()
