"""Stored values, however a device lays them out."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from tests.decoding import GREY, decode
from tests.files import dicom, encapsulated, instance
from tests.images.dicom.test_display import LOSSLESS
from tests.images.readers.test_raster import SMOOTH
from tests.support import encode

LEVELS = np.tile(GREY, (2, 2))


def stored(bits, signed):
    """Values that span these bits, and are LEVELS from min to max."""
    return (np.rint(LEVELS * ((2**bits - 1) / 255)) - signed * 2 ** (bits - 1)).astype("i2" if signed else "u2")


@given(st.integers(9, 16), st.booleans(), st.sampled_from([*LOSSLESS, uid.ExplicitVRBigEndian, uid.HTJ2KLossless]))
@settings(max_examples=80)
def test_every_depth_sign_byte_order_and_compression_gives_the_same_picture(bits, signed, syntax):
    dataset = instance(values := stored(bits, signed), bits=bits)
    if syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = values.byteswap().tobytes()
    if syntax == uid.HTJ2KLossless:
        data = encapsulated(dataset, syntax, [imagecodecs.htj2k_encode(values, reversible=True)])
    else:
        data = dicom(dataset, syntax)
    np.testing.assert_array_equal(decode(data).image, LEVELS)


@given(
    st.integers(9, 15), st.integers(1, 7), st.booleans(), st.booleans(), st.sampled_from(["native", "RLE", "JPEG-LS"])
)
def test_the_stored_bits_end_at_high_bit(bits, shift, signed, littered, coding):
    shift = min(shift, 16 - bits)
    words = stored(bits, signed) << shift | littered
    dataset = instance(words, WindowCenter=(not signed) * 2 ** (bits - 1), WindowWidth=2**bits)
    syntax = {"RLE": uid.RLELossless, "JPEG-LS": uid.JPEGLSLossless}.get(coding)
    if syntax:
        dataset.compress(syntax)
    dataset.BitsStored, dataset.HighBit = bits, bits + shift - 1
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    np.testing.assert_allclose(decode(stream.getvalue()).image, LEVELS.astype(int), atol=1)


def test_a_misstated_high_bit_does_not_darken_the_image():
    dataset = instance(stored(12, False), bits=12, HighBit=15, WindowCenter=2048, WindowWidth=4096)
    np.testing.assert_array_equal(decode(dicom(dataset)).image, LEVELS)


def without(segment, jpeg):
    at = jpeg.index(segment)
    return jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]


def adobe(jpeg, transform):
    return jpeg[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + bytes([transform]) + jpeg[2:]


FULL, HALVED = (encode(SMOOTH, "JPEG", quality=100, subsampling=each) for each in (0, 1))
TRUE_RGB = encode(SMOOTH, "JPEG", quality=100, keep_rgb=True)
BARE_RGB = without(b"\xff\xee", TRUE_RGB)
NUMBERED_RGB = BARE_RGB.replace(b"R\x11\0G\x11\0B\x11", b"\1\x11\0\2\x11\0\3\x11").replace(
    b"\3R\0G\0B\0", b"\3\1\0\2\0\3\0"
)
JPEGS = {
    "JFIF": (FULL, "RGB YBR_FULL"),
    "Adobe YCbCr": (adobe(without(b"\xff\xe0", FULL), 1), "RGB YBR_FULL"),
    "JFIF and Adobe": (adobe(HALVED, 1), "RGB YBR_FULL_422"),
    "bare, subsampled": (without(b"\xff\xe0", HALVED), "RGB YBR_FULL_422"),
    "bare YCbCr": (without(b"\xff\xe0", FULL), "YBR_FULL"),
    "Adobe RGB": (TRUE_RGB, "RGB YBR_FULL"),
    "named RGB": (BARE_RGB, "RGB YBR_FULL"),
    "bare RGB": (NUMBERED_RGB, "RGB"),
}


@pytest.mark.parametrize(("kind", "label"), [(kind, label) for kind in JPEGS for label in JPEGS[kind][1].split()])
def test_jpeg_colour_is_converted_once(kind, label):
    assert b"R\x11" not in NUMBERED_RGB[:200]
    data = encapsulated(
        instance(SMOOTH, "RGB", PhotometricInterpretation=label), uid.JPEGBaseline8Bit, [JPEGS[kind][0]]
    )
    assert np.abs(decode(data).image - SMOOTH.astype(int)).mean() < 2
