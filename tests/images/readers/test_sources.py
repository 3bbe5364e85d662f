import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.decoding import COLOUR, GREY, decode
from tests.support import encode
from whyserve.core.errors import MalformedInputError, NotAnImageError, TooLargeError


def pixels(source):
    return np.asarray(decode(source).image)


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    path = tmp_path / "misnamed.jpg"
    path.write_bytes(encode(COLOUR))
    for source in (path, str(path), path.read_bytes(), Image.fromarray(COLOUR), COLOUR, COLOUR / 255):
        np.testing.assert_array_equal(pixels(source), COLOUR)
    np.testing.assert_array_equal(pixels(COLOUR.transpose(2, 0, 1)), COLOUR)
    np.testing.assert_array_equal(pixels(GREY[None]), GREY)


def test_16_bit_grey_is_scaled_by_its_full_range():
    np.testing.assert_array_equal(pixels(encode(GREY.astype(np.uint16) * 257)), GREY)


@pytest.mark.parametrize("array", [GREY.astype(float), GREY.astype(np.int64), np.full((9, 9), np.nan)])
def test_an_array_of_unknown_range_is_refused(array):
    with pytest.raises(MalformedInputError, match="ambiguous"):
        decode(array)


@pytest.mark.parametrize("shape", [(5,), (0, 5), (9, 9, 7), (2, 3, 9, 9)])
def test_an_array_that_is_no_image_is_refused(shape):
    with pytest.raises(MalformedInputError, match=r"\[H, W\]"):
        decode(np.zeros(shape, np.uint8))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "BMP", "WEBP"])
@pytest.mark.parametrize("kept", [20, 40, 200])
def test_a_truncated_file_is_malformed(kind, kept):
    with pytest.raises(MalformedInputError, match=f"{kind} data is truncated"):
        decode(encode(COLOUR, kind)[:kept])


@pytest.mark.parametrize("source", [b"hello", encode(GREY, "GIF"), b"%!PS-Adobe-3.0 EPSF-3.0", 7])
def test_other_formats_are_not_images(source):
    with pytest.raises(NotAnImageError):
        decode(source)


@pytest.mark.parametrize(("mode", "chunk"), [("P", b"tRNS" + bytes(300)), ("RGB", b"tEXttransparency\0yes")])
def test_transparency_that_makes_no_sense_is_malformed(mode, chunk):
    data = encode(Image.fromarray(COLOUR).convert(mode))
    at = data.index(b"IDAT") - 4
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    with pytest.raises(MalformedInputError, match="corrupt"):
        decode(data[:at] + framed + data[at:])


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(encode(GREY))
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(TooLargeError, match="50000 x 50000"):
        decode(data)
