import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scipy.ndimage import center_of_mass

from tests.decoding import sample_of
from tests.support import encode
from whyserve.explain.superpixels import superpixels
from whyserve.images.display import eight_bit
from whyserve.images.preprocessing import Preprocessing


def scan(source, channels=1, **options):
    return sample_of(source, Preprocessing.for_pictures(32, channels, **options))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright_and_the_geometry_leads_back(orientation):
    stored = np.zeros((96, 160), np.uint8)
    stored[20:35, 100:125] = 200
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode(stored, exif=exif)
    result = scan(data)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(eight_bit(result.values[0]), upright.resize((32, 32), Image.Resampling.LANCZOS))
    y, x = center_of_mass(result.values[0])
    np.testing.assert_allclose(np.array(result.geometry.model_to_original) @ [x, y, 1], [112, 27], atol=0.3)
    assert (result.geometry.original.width, result.geometry.original.height) == (160, 96)


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_and_rgb_twins_give_the_same_input(channels):
    grey = np.random.default_rng(0).integers(0, 256, (50, 40), dtype=np.uint8)
    np.testing.assert_array_equal(scan(grey, channels).values, scan(np.dstack([grey] * 3), channels).values)
    assert scan(grey, channels).values.shape == (channels, 32, 32)


def test_transparent_pixels_show_the_background_whatever_they_hide():
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 4), dtype=np.uint8)
    image[:16, :, 3], image[16:, :, 3] = 0, 255
    pixels = eight_bit(scan(encode(image), 3, background=0.2).values)
    assert (pixels[:, :16] == 51).all()
    np.testing.assert_array_equal(pixels[:, 16:], image[16:, :, :3].transpose(2, 0, 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_superpixels_count_from_zero_without_gaps(channels):
    ramp = np.linspace(0, 1, 64) * np.ones((channels, 64, 1))
    labels = superpixels(ramp + np.random.default_rng(0).normal(0, 0.02, ramp.shape), 60)
    assert np.unique(labels).tolist() == list(range(labels.max() + 1))
    assert 40 <= labels.max() <= 80
