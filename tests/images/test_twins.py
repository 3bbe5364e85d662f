"""One scan, saved in many ways, is one input."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.files import dicom, instance, png
from tests.support import EXAMPLES, encode

SCAN = np.asarray(Image.open(EXAMPLES[1]).convert("L").resize((40, 56), Image.Resampling.NEAREST))
DEEP = SCAN.astype(np.uint16) * 257
# What a camera stores, per EXIF orientation, for a viewer to show the scan.
STORED = [SCAN, SCAN[:, ::-1], SCAN[::-1, ::-1], SCAN[::-1], SCAN.T, SCAN.T[::-1], SCAN.T[::-1, ::-1], SCAN.T[:, ::-1]]


def oriented(pixels, orientation, kind="PNG", **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode(np.ascontiguousarray(pixels), kind, exif=exif, **options)


def hiding(colour):
    return encode(np.where(SCAN[..., None] > 0, np.dstack([SCAN] * 3 + [SCAN | 255]), [*colour, 0]).astype(np.uint8))


FULL_WINDOW = {"WindowCenter": 32768, "WindowWidth": 65536}
TWINS = {
    "16-bit PNG": encode(DEEP),
    "16-bit RGB PNG": png(np.dstack([DEEP] * 3), 16, 2),
    "16-bit TIFF": encode(DEEP, "TIFF"),
    "RGB": encode(np.dstack([SCAN] * 3), "BMP"),
    "red under alpha": hiding((255, 0, 0)),
    "white under alpha": hiding((255, 255, 255)),
    "8-bit DICOM": dicom(SCAN),
    "16-bit DICOM": dicom(instance(DEEP, **FULL_WINDOW)),
    "8-bit MONOCHROME1": dicom(instance(255 - SCAN, "MONOCHROME1")),
    "16-bit MONOCHROME1": dicom(instance(65535 - DEEP, "MONOCHROME1", **FULL_WINDOW)),
    "RGB DICOM": dicom(instance(np.dstack([SCAN] * 3), "RGB")),
    **{
        f"{kind} turned {number}": oriented(stored, number, kind, lossless=True)
        for kind in ("PNG", "TIFF", "WEBP")
        for number, stored in enumerate(STORED, 1)
    },
}


@pytest.mark.parametrize("twin", TWINS)
def test_twins_predict_alike(digits, twin):
    expected, result = digits.predict(SCAN), digits.predict(TWINS[twin])
    assert expected.prediction.label == "3"
    assert (result.prediction, result.warnings) == (expected.prediction, expected.warnings)


@pytest.mark.parametrize("number", range(1, 9))
def test_jpeg_twins_differ_by_their_compression_alone(digits, number):
    twin = oriented(STORED[number - 1], number, "JPEG", quality=100)
    inputs = [digits.predict(image, include="input").input for image in (twin, SCAN)]
    np.testing.assert_allclose(*inputs, atol=2.5 / 255)


def test_colour_for_a_grey_model_and_a_blank_image_are_warned_of(digits, tiny):
    def codes(model, image):
        return {warning.code for warning in model.predict(image).warnings} - {"out_of_distribution", "uncertain"}

    red = np.dstack([SCAN, SCAN * 0, SCAN * 0])
    assert (codes(digits, red), codes(tiny, red)) == ({"colour_discarded"}, set())
    assert codes(digits, SCAN * 0 + 9) == codes(tiny, red * 0 + np.uint8([9, 90, 0])) == {"blank_image"}
