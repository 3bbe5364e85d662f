import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.decoding import COLOUR, GREY, decode
from tests.files import png
from tests.images.readers.test_sources import pixels
from tests.support import encode
from whyserve.core.errors import BadOptionError, TooLargeError

SMOOTH = np.asarray(Image.fromarray(COLOUR[:2, :3]).resize((30, 20), Image.Resampling.BILINEAR))
CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by PNG colour type


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("kind", "depth"), [(0, 1), (0, 2), (0, 4), *((kind, depth) for kind in CHANNELS for depth in (8, 16))]
)
def test_png_samples_are_scaled_by_their_full_range(kind, depth, interlaced):
    samples = np.random.default_rng(0).integers(2**depth, size=(11, 13, CHANNELS[kind]))
    expected = np.rint(samples * 255 / (2**depth - 1)).squeeze()
    np.testing.assert_array_equal(pixels(png(samples, depth, kind, interlaced)), expected)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_a_png_palette_is_expanded_with_its_alpha(depth):
    rng = np.random.default_rng(0)
    palette, indices = rng.integers(256, size=(2**depth, 4), dtype=np.uint8), rng.integers(2**depth, size=(9, 9, 1))
    data = png(indices, depth, 3, PLTE=palette[:, :3].tobytes(), tRNS=palette[:, 3].tobytes())
    np.testing.assert_array_equal(pixels(data), palette[indices[..., 0]])


@pytest.mark.parametrize(("kind", "depth"), [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16)])
def test_only_the_colour_that_a_png_names_is_transparent(kind, depth):
    top = 2**depth - 1
    samples = np.random.default_rng(0).integers(top - 1, top + 1, size=(9, 9, CHANNELS[kind]))
    data = png(samples, depth, kind, tRNS=struct.pack(">H", top) * CHANNELS[kind])
    np.testing.assert_array_equal(pixels(data)[..., -1] == 0, (samples == top).all(2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("BMP", {}), ("WEBP", {"lossless": True}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw", "big_tiff": True})],
)
def test_lossless_formats_give_their_pixels(kind, options):
    np.testing.assert_array_equal(pixels(encode(COLOUR, kind, **options)), COLOUR)


@pytest.mark.parametrize(("mode", "options"), [("CMYK", {}), ("RGB", {"progressive": True})])
def test_cmyk_and_progressive_jpegs_give_the_colours_that_went_in(mode, options):
    data = encode(Image.fromarray(SMOOTH).convert(mode), "JPEG", quality=100, subsampling=0, **options)
    np.testing.assert_allclose(pixels(data), SMOOTH.astype(int), atol=4)


@pytest.mark.parametrize("order", "<>")
def test_16_bit_tiff_is_scaled_by_its_full_range(order):
    np.testing.assert_array_equal(pixels(encode((GREY.astype(int) * 257).astype(f"{order}u2"), "TIFF")), GREY)


def test_a_deep_tiff_whose_zero_is_white_is_inverted():
    data = encode(GREY.astype(np.uint16) * 257, "TIFF")
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    np.testing.assert_array_equal(pixels(data.replace(black_is_zero, black_is_zero[:-2] + bytes(2))), 255 - GREY)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_tiff_with_no_fixed_range_goes_from_min_to_max(dtype):
    data = encode(np.array([[-1000, -600, 1000]], dtype), "TIFF")
    assert pixels(data).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_stays_on_its_stored_grid(orientation, compression):
    picture = decode(encode(GREY, "TIFF", compression=compression, tiffinfo={ExifTags.Base.Orientation: orientation}))
    np.testing.assert_array_equal(picture.image, GREY)
    assert picture.orientation == orientation


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP"])
def test_a_frame_is_chosen_and_the_others_are_counted(kind):
    frames = [COLOUR, COLOUR[::-1], COLOUR[:, ::-1]]
    data = encode(COLOUR, kind, save_all=True, append_images=[*map(Image.fromarray, frames[1:])], lossless=True)
    for number, frame in enumerate(frames):
        np.testing.assert_array_equal(decode(data, frame=number).image, frame)
    assert decode(data).frames == 3
    with pytest.raises(BadOptionError, match="frames 0 to 2"):
        decode(data, frame=3)


def test_a_later_page_is_held_to_the_pixel_limit_too():
    data = encode(GREY[:2], "TIFF", save_all=True, append_images=[Image.fromarray(GREY)])
    assert decode(data, 100).image.size == (30, 2)
    with pytest.raises(TooLargeError, match="30 x 20"):
        decode(data, 100, frame=1)


@pytest.mark.parametrize("source", [GREY, encode(GREY), Image.open(io.BytesIO(encode(GREY)))], ids=type)
def test_a_single_image_has_only_frame_0(source):
    with pytest.raises(BadOptionError, match="'frame'"):
        decode(source, frame=1)


@pytest.mark.parametrize("channels", [1, 3])
def test_12_bits_in_a_16_bit_file_are_stretched(channels):
    twelve = np.rint(GREY * (4095 / 255))[..., None].repeat(channels, 2)
    data = png(twelve, 16, channels - 1)
    for window in (None, "auto", (2048, 4096)):
        np.testing.assert_array_equal(decode(data, window=window).image.convert("L"), GREY)


def test_a_window_on_colour_is_refused():
    with pytest.raises(BadOptionError, match="grey images"):
        decode(encode(COLOUR), window="auto")
