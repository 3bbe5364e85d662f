"""Series whose slices are not evenly spaced, from the model's input to the Segmentation."""

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest

import whyserve
from tests.files import dicom, zipped
from tests.measured import slices
from tests.volumetric import ball_finder, balls_recipe
from whyserve.core.errors import DataError, UnsuitableImageError
from whyserve.datasets.reading import DatasetLocation, read_dataset

HEIGHTS = np.array([0, 2, 4, 6, 8, 10, 12, 17, 22, 27, 32, 37, 42, 48])  # millimetres: thin slices, then thick ones
EVEN = np.linspace(0, 48, len(HEIGHTS))
SHAPE = (len(HEIGHTS), 16, 16)
ARGUMENTS = {"labels": ["none", "ball"], "window": (50, 500)}


def files(values, heights, number=1):
    datasets = slices(values.T.round().astype(np.int16), np.diag([-1, -1, 1, 1]), SeriesInstanceUID=f"1.2.{number}")
    for each, height in zip(datasets, heights, strict=True):
        each.ImagePositionPatient = [0, 0, round(float(height), 4)]
    return list(map(dicom, datasets))


def ramp(heights, slope=10):
    return zipped(files(slope * heights[:, None, None] - 200 + np.indices(SHAPE)[2], heights, slope))


@pytest.fixture(scope="module")
def model():
    return whyserve.from_torch(ball_finder(), size=SHAPE, channels=1, **ARGUMENTS)


def test_the_model_gets_what_an_even_scan_of_the_same_body_gives(model):
    uneven, even = (model.predict(ramp(each), include="input") for each in (HEIGHTS, EVEN))
    np.testing.assert_allclose(uneven.input, even.input, atol=1.01 / 500)
    assert ([each.code for each in uneven.warnings], even.warnings) == (["uneven_spacing"], [])
    assert model.predict(ramp((0.625 * np.arange(len(HEIGHTS))).round(1))).warnings == []


def test_the_segmentation_and_the_capture_are_on_the_slice_that_shows_the_lesion(model, tmp_path):
    values = np.full(SHAPE, -120.0)
    values[8, 5:11, 5:11] = 300
    model.explain(zipped(files(values, HEIGHTS)), preset="quick", target="ball").save(tmp_path)
    uids = [f"1.2.3.4.{at + 1}" for at in range(len(HEIGHTS))]
    masks = highdicom.seg.segread(tmp_path / "segmentation.dcm").get_pixels_by_source_instance(uids)
    assert np.argwhere(masks)[:, 0].mean() == pytest.approx(8, abs=0.5)
    assert pydicom.dcmread(tmp_path / "capture.dcm").SourceImageSequence[0].ReferencedSOPInstanceUID == uids[8]


def test_a_later_sequence_is_resampled_for_a_3d_model_and_must_coincide_for_a_2d_one():
    whole = whyserve.from_torch(ball_finder([1, 1]), size=SHAPE, channels=["t1", "t2"], **ARGUMENTS)
    mixed = {"t1": ramp(EVEN, 5), "t2": ramp(HEIGHTS)}
    found, expected = (whole.predict(each, include="input") for each in (mixed, {**mixed, "t2": ramp(EVEN)}))
    np.testing.assert_allclose(found.input, expected.input, atol=1.01 / 500)
    assert [each.code for each in found.warnings] == ["uneven_spacing"]
    flat = whyserve.from_torch(ball_finder([1, 1], 2), size=16, channels=["t1", "t2"], **ARGUMENTS)
    with pytest.raises(UnsuitableImageError, match="not evenly spaced"):
        flat.predict(mixed)
    found = flat.predict({**mixed, "t1": ramp(HEIGHTS, 5)}, frame=8, include="input")
    assert found.input[:, 0, 0] == pytest.approx([5 * 22 / 500, 10 * 22 / 500], abs=1e-4)


def test_a_data_set_refuses_an_uneven_series_with_a_mask(tmp_path):
    for label in "ab":
        (folder := tmp_path / label / "case").mkdir(parents=True)
        for at, data in enumerate(files(np.indices(SHAPE).sum(0) * ord(label), HEIGHTS)):
            (folder / f"{at}.dcm").write_bytes(data)
    nibabel.Nifti1Image(np.ones(SHAPE[::-1], np.uint8), np.eye(4)).to_filename(tmp_path / "b/case_mask.nii")
    with pytest.raises(DataError, match="b/case: Its slices are unevenly spaced"):
        read_dataset(DatasetLocation(tmp_path), balls_recipe().stack())
