"""Crops, and the way from a cropped input back to the original."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from torch import nn

import whyserve
from tests.decoding import levels_of
from tests.support import AS_IT_IS, encode
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.pictures import Crop

SIDES, FRACTIONS = st.integers(12, 200), st.floats(0.3, 1)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


@given(SIDES, SIDES, FRACTIONS, st.sampled_from(["bilinear", "bicubic", "lanczos"]))
def test_a_crop_is_a_resize_of_the_short_side_and_then_the_central_square(width, height, fraction, resize):
    image, short = Image.fromarray(64 + noise(height, width) // 2), int(24 / fraction + 1e-9)
    size = (short, int(short * height / width)) if width <= height else (int(short * width / height), short)
    left, top = (round((side - 24) / 2) for side in size)
    expected = image.resize(size, Image.Resampling[resize.upper()]).crop((left, top, left + 24, top + 24))
    levels = levels_of(image, Preprocessing.for_pictures(24, channels=1, resize=resize, crop=Crop(fraction=fraction)))
    np.testing.assert_allclose(levels[0].astype(int), np.asarray(expected), atol=1)


@pytest.fixture(scope="module")
def brightness():
    layer = nn.Linear(32 * 32, 2)
    layer.weight.data = torch.tensor([[1.0], [-1.0]]).expand(2, 32 * 32).clone()
    return whyserve.from_torch(
        nn.Sequential(nn.Flatten(), layer), size=32, channels=1, labels=["a", "b"], crop=0.8, **AS_IT_IS
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_geometry_and_the_overlay_put_a_map_on_the_pixels_that_caused_it(brightness, orientation, tmp_path):
    image, exif = np.zeros((200, 320), np.uint8), Image.Exif()
    image[50:65, 190:205] = 255
    image[150:, :20] = 200  # outside the crop
    exif[ExifTags.Base.Orientation] = orientation
    options = {"methods": "occlusion", "occlusion_window": 1, "occlusion_baseline": 0, "fusion": "none"}
    result = brightness.explain(encode(image, exif=exif), include="none", **options)
    values = result.attributions[0].values
    y, x = (np.indices(values.shape) * values).sum((1, 2)) / values.sum()
    np.testing.assert_allclose(np.array(result.geometry.model_to_original) @ [x, y, 1], [197, 57], atol=0.5)
    result.save(tmp_path)
    drawn = np.asarray(Image.open(tmp_path / "overlays/image_to_prediction-occlusion.png")).astype(int)
    red = drawn[..., 0] - drawn[..., 2]
    np.testing.assert_allclose(np.argwhere(red > red.max() / 2).mean(0), [57, 197], atol=1.5)
    assert drawn[170, 10].tolist() == [pytest.approx(90, abs=2)] * 3


def test_an_input_that_is_sent_back_is_not_cropped_again(brightness):
    first = brightness.predict(noise(70, 90), include="input")
    again = brightness.predict(first.input, include="input", preprocess="none")
    np.testing.assert_array_equal(again.input, first.input)
    assert again.prediction == first.prediction
