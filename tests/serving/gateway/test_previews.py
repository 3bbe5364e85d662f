"""The real values that the viewer is sent. The second tier checks what a browser makes of them."""

import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.files import dicom, instance, series, zipped
from tests.support import encode
from tests.test_sequences import FILES, NAMES, SCANS
from whyserve.core.options import PredictOptions
from whyserve.core.settings import Settings
from whyserve.explain.planning import read_options
from whyserve.images.dicom import multipart
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.arrays import as_npy
from whyserve.serving.gateway import previews
from whyserve.serving.gateway.request import Request

PICTURES = Preprocessing.for_pictures(8, 1)


def preview(scan, steps=PICTURES, **asked):
    """The pictures as [frames][sequences], each with its values."""
    options, bundle = PredictOptions.parse(asked), SimpleNamespace(manifest=SimpleNamespace(input=steps))
    request = Request(None, scan, options, bundle, False, read_options(options, steps, Settings()))
    head, *parts = map(zlib.decompress, multipart.split(previews.draw(request, 2**32)))
    frames = [[SimpleNamespace(**each) for each in frame] for frame in json.loads(head)["frames"]]
    for picture, part in zip((each for frame in frames for each in frame), parts, strict=True):
        picture.values = np.frombuffer(part, picture.type).reshape(picture.shape)
    return frames


@given(st.sampled_from([1, 0.25, 40]), st.integers(-2000, 2000), st.integers(0, 2**32))
def test_a_frames_rescaled_values_arrive_exactly_whatever_its_window_clips(slope, intercept, seed):
    stored = np.random.default_rng(seed).integers(0, 4096, (5, 7), np.uint16)
    scan = instance(stored, RescaleSlope=slope, RescaleIntercept=intercept, WindowCenter=40, WindowWidth=80)
    ((picture,),) = preview(dicom(scan))
    np.testing.assert_array_equal(picture.values[0], stored * float(slope) + intercept)
    assert (picture.low, picture.high, picture.curve) == (0, 79, None)


def test_a_stacks_frames_share_one_scale_also_for_a_model_of_real_values():
    frames = np.arange(3 * 16, dtype=np.int16).reshape(3, 4, 4) * 100
    scan = zipped({f"{name}.dcm": dicom(each) for name, each in zip("cab", series(frames), strict=True)})
    steps = Preprocessing(steps=[{"_target_": "LoadImage"}], size=(4, 4), channels=1)
    every = [picture for (picture,) in preview(scan, steps, frame="all")]
    np.testing.assert_array_equal([each.values[0] for each in every], frames)
    assert {(each.low, each.high) for each in (*every, *preview(scan, steps, frame=1)[0])} == {(0, 4700)}


@pytest.mark.parametrize("size", [(32, 38), (11, 32, 38)])
def test_each_sequence_has_its_own_pictures(size):
    scan = zipped({f"case_{name}.nii": FILES[name] for name in NAMES[::-1]})
    frames = preview(scan, Preprocessing.for_pictures(size, 4, sequences=NAMES), frame="all")
    shown = [[each.values[0] for each in frame] for frame in frames]
    np.testing.assert_array_equal(shown, np.transpose(list(SCANS.values()), (3, 0, 2, 1)))


def test_an_arrays_channels_are_its_sequences_or_its_adjacent_slices():
    array = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
    for stacking, expected in (({"sequences": NAMES[:3]}, array), ({"neighbours": 3}, array[1:2])):
        (pictures,) = preview(as_npy(array), Preprocessing.for_pictures(8, 3, **stacking), frame="all")
        np.testing.assert_array_equal([each.values[0] for each in pictures], expected)


def test_a_large_picture_is_shrunk_and_keeps_its_values_and_proportions():
    ramp = np.tile(np.linspace(0, 60_000, 9000).astype(np.uint16), (90, 1))
    ((picture,),) = preview(encode(ramp))
    assert (picture.shape, picture.aspect) == ([1, 20, 2048], 100)
    np.testing.assert_allclose(picture.values[0, 10], np.linspace(0, 60_000, 2048), atol=30)


def test_a_long_volume_is_shrunk_to_fit_its_share_of_memory(monkeypatch):
    monkeypatch.setattr(previews, "_VOLUME_PIXELS", 6 * 10 * 10)
    scan = dicom(np.zeros((6, 40, 20), np.uint8))
    for steps in (PICTURES, Preprocessing.for_pictures((4, 8, 8), 1)):
        assert [picture.shape for (picture,) in preview(scan, steps, frame="all")] == [[1, 10, 5]] * 6
