import numpy as np
import pydicom
import pytest
from PIL import ExifTags, Image

from tests.support import encode, spotted
from whyserve.render.figures.captions import headline
from whyserve.render.figures.outlines import COLOURS, outlined

ALONE = {"methods": "none", "fusion": "none", "include": "none"}
SCANS = spotted(24, seed=1)


def drawn(image, number=0):
    """The left, top, right and bottom of one outline's colour."""
    rows, columns = np.nonzero((np.asarray(image.convert("RGB")) == COLOURS[number]).all(2))
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


@pytest.mark.parametrize("sign", [1, -1])
def test_an_outline_follows_its_map_onto_the_part_of_the_scan_that_the_model_saw(sign):
    values = np.zeros((20, 20))
    values[5:10, 10:18] = sign
    whole, cropped = (
        outlined(Image.new("L", (400, 200)), [values], crop, False) for crop in (None, [0.25, 0, 0.75, 1])
    )
    assert drawn(whole) == pytest.approx([200, 50, 360, 100], abs=3)
    assert drawn(cropped) == pytest.approx([200, 50, 280, 100], abs=2)


@pytest.mark.parametrize("orientation", [1, 6])
def test_every_figure_outlines_the_lesion_on_the_scans_own_pixels(spots, tmp_path, orientation):
    scan, mask = (Image.fromarray(each).resize((720, 528)) for each in (SCANS.images[2, 0], SCANS.masks[2]))
    exif, turn = Image.Exif(), (lambda image: image.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else image)
    exif[ExifTags.Base.Orientation] = orientation
    result = spots.explain(encode(turn(scan), exif=exif), concepts=1, **ALONE)
    result.warnings = []  # Resizing has made the scan unfamiliar, and an unreliable answer gives no reason.
    result.save(tmp_path / "all")
    result.save(tmp_path / "capture.dcm")
    capture = pydicom.dcmread(tmp_path / "capture.dcm")
    on_scan = capture.pixel_array[:528]
    for image, truth in (
        (Image.open(tmp_path / "all/overlays/concepts.png"), turn(mask)),
        (Image.fromarray(on_scan), mask),
    ):
        left, top, right, bottom = drawn(image)
        assert image.size == truth.size
        assert truth.getpixel(((left + right) // 2, (top + bottom) // 2))
    is_grey = np.ptp(on_scan, axis=2) == 0
    assert np.mean(on_scan[..., 0][is_grey] == np.asarray(scan)[is_grey]) > 0.999
    report = np.asarray(Image.open(tmp_path / "all/report.png"))[:, 24 : 24 + 720]
    assert any(np.array_equal(report[top : top + 528], on_scan) for top in range(200))
    assert "because of unnamed concept" in capture.DerivationDescription


@pytest.mark.parametrize(
    ("parts", "target", "ending"),
    [
        ([6, 1, -2], "bright", ", mostly because of a"),
        ([-7, 3, 2.5], "bright", ", partly because of b"),
        ([-7, -3, 0.01], "bright", "%)"),
        ([6, 1, -2], "dark", "Explained: dark, against which c speaks most"),
    ],
)
def test_the_headline_claims_no_more_than_the_parts_show(spots, parts, target, ending):
    result = spots.explain(SCANS.images[2], target=target, **ALONE)
    result.concepts.others, result.concepts.remainder = 1, 0
    for item, name, part in zip(result.concepts.items, "abc", parts, strict=True):
        item.name, item.contribution = name, part
    assert headline(result).endswith(ending)
