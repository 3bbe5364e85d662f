import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.decoding import COLOUR, GREY, decode
from tests.files import tiff
from tests.images.readers.test_raster import SMOOTH
from tests.images.readers.test_sources import pixels
from tests.support import encode
from whyserve.core.errors import MalformedInputError, NotAnImageError, TooLargeError

LAYOUTS = st.fixed_dictionaries(
    {
        "byteorder": st.sampled_from("<>"),
        "bigtiff": st.booleans(),
        "compression": st.sampled_from([None, "lzw", "zlib", "packbits", "zstd", "lzma"]),
        "tile": st.sampled_from([None, (16, 16)]),
    }
)
STACK = np.stack([GREY, GREY[::-1], 255 - GREY])


@given(
    st.sampled_from(["u1", "u2", "u4", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]),
    st.sampled_from([None, "contig", "separate"]),
    LAYOUTS,
)
def test_every_depth_sign_byte_order_and_compression_gives_the_same_picture(dtype, planes, layout):
    expected = GREY if planes is None else COLOUR
    assert np.ptp(expected) == 255
    low, high = (-700.0, 900.0) if dtype[0] == "f" else (0.99 * np.iinfo(dtype).min, 0.99 * np.iinfo(dtype).max)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in ("u1", "u2", "i1") else (low, high)
    samples = (low + expected.astype(float) * ((high - low) / 255)).astype(dtype)
    samples = samples.transpose(2, 0, 1) if planes == "separate" else samples
    data = tiff(samples, photometric="rgb" if planes else "minisblack", planarconfig=planes, **layout)
    np.testing.assert_array_equal(pixels(data), expected)


@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
def test_packed_samples_are_scaled_by_their_own_range(bits):
    samples = np.random.default_rng(0).integers(2**bits, size=(8, 16)).astype("u1" if bits < 8 else "u2")
    data = tiff(samples, bitspersample=bits)
    assert len(data) < 300 + samples.size * bits / 8
    np.testing.assert_array_equal(pixels(data), np.rint(samples * (255 / (2**bits - 1))))


@pytest.mark.parametrize("mode", ["1", "P", "LA", "RGBA", "CMYK", "YCbCr"])
def test_other_colour_models_give_what_pillow_wrote(mode):
    image = Image.fromarray(np.dstack([SMOOTH, GREY]) if "A" in mode else SMOOTH).convert(mode)
    found = decode(encode(image, "TIFF", compression="tiff_lzw")).image
    np.testing.assert_allclose(found, np.asarray(image.convert(found.mode)).astype(int), atol=3 * (mode == "YCbCr"))


def test_multiplied_alpha_is_undone_and_an_unnamed_sample_is_not_alpha():
    half = np.dstack([COLOUR // 2, GREY * 0 + 128])
    found = pixels(tiff(half, photometric="rgb", extrasamples=["assocalpha"]))
    np.testing.assert_allclose(found[..., :3], COLOUR.astype(int), atol=3)
    np.testing.assert_array_equal(pixels(tiff(half, photometric="rgb", extrasamples=["unspecified"])), COLOUR // 2)


def test_nan_is_black_and_changes_no_other_pixel():
    for scale in (1 / 255, 7.0):
        whole = (GREY * scale).astype("f4")
        holed = np.where((GREY > 99) & (GREY < 150), np.nan, whole)
        np.testing.assert_array_equal(pixels(tiff(holed)), np.where(np.isnan(holed), 0, GREY))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "options", [{"imagej": True, "truncate": True}, {"truncate": True}, {"volumetric": True, "tile": (16, 16)}]
)
def test_a_stack_with_one_directory_has_all_its_frames(options, order):
    data = tiff(STACK.astype("u2") * 257, photometric="minisblack", byteorder=order, **options)
    np.testing.assert_array_equal([decode(data, frame=at).image for at in range(3)], STACK)
    assert decode(data).frames == 3


def test_what_cannot_be_read_safely_is_refused_by_name():
    with pytest.raises(NotAnImageError, match="JPEG2000"):
        decode(tiff(GREY, compression="jpeg2000"))
    with pytest.raises(NotAnImageError, match="kind of samples"):
        decode(tiff(GREY.astype("c8")))
    with pytest.raises(TooLargeError, match="256 x 256"):
        decode(tiff(GREY, tile=(256, 256)), max_pixels=1000)
    with pytest.raises(MalformedInputError, match="truncated"):
        decode(tiff(STACK, photometric="minisblack", imagej=True, truncate=True)[:-9], frame=2)
