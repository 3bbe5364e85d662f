import io
import json
import re
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import center_of_mass

from tests import decoding
from tests.files import PATIENT, dicom, instance, item
from tests.images.test_twins import oriented
from tests.support import ROOT, find
from whyserve.core.results import ModelId
from whyserve.render.formats import npz, report, secondary_capture, traversals
from whyserve.render.formats.saving import overlays
from whyserve.render.formats.spec import Explained

QUICK = {"methods": "occlusion", "fusion": "none", "paths": "image_to_prediction", "include": "none", "concepts": 0}


def opened(data):
    return Image.open(io.BytesIO(data))


def redness(image):
    pixels = np.asarray(image.convert("RGB"), float)
    return (pixels[..., 0] - pixels[..., 1]).clip(0)


def pointing_at_the_bright_pixels(model, data, **options):
    """An explanation whose one map is the model's own input."""
    result = model.explain(data, **{**QUICK, "include": "input", **options})
    result.attributions[0].values = result.input.mean(0)
    return decoding.explained(result, data, options.get("frame"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_planted_patch_is_coloured_at_its_original_pixels(tiny, orientation):
    stored = np.zeros((96, 160), np.uint8)
    stored[20:35, 100:125] = 200
    data = oriented(stored, orientation)
    explained = pointing_at_the_bright_pixels(tiny, data)
    ((name, overlay),) = overlays(explained)
    assert (name, opened(overlay).size) == ("image_to_prediction-occlusion", (160, 96))
    np.testing.assert_allclose(center_of_mass(redness(opened(overlay))), [27, 112], atol=1)
    # A viewer turns the overlay as it turns the original. DICOM has no such tag, so a capture is upright.
    upright = np.asarray(ImageOps.exif_transpose(opened(data)))
    capture = Image.fromarray(
        pydicom.dcmread(io.BytesIO(secondary_capture.SPEC.write(explained))).pixel_array[: len(upright)]
    )
    for image in (ImageOps.exif_transpose(opened(overlay)), capture):
        np.testing.assert_allclose(center_of_mass(redness(image)), center_of_mass(upright), atol=1)


def test_the_manuals_use_of_the_geometry_finds_the_patch_too(tiny):
    stored = np.zeros((96, 160), np.uint8)
    stored[20:35, 100:125] = 200
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)
    names = {"numpy": np, "result": pointing_at_the_bright_pixels(tiny, oriented(stored, 6)).result}
    exec(example, names)
    np.testing.assert_allclose(center_of_mass(names["on_original"]), [27, 112], atol=0.5)


def test_signed_maps_are_red_and_blue_and_absolute_ones_purple(tiny, bar):
    result = tiny.explain(bar, **{**QUICK, "methods": "occlusion,saliency", "fusion": "mean", "fuse": "saliency"})
    signed = np.tile(np.linspace(-1, 1, 33), (33, 1))
    for found in result.attributions:
        found.values = signed if found.method == "occlusion" else (signed + 1) / 2
    drawn = [opened(data) for _, data in overlays(decoding.explained(result, bar * 0))]
    (blue, middle, red), *absolute = ([image.getpixel((x, 0)) for x in (0, 16, 32)] for image in drawn)
    assert (np.argmax(blue), middle, np.argmax(red)) == (2, (0, 0, 0), 0)
    for clear, _, (r, g, b) in absolute:
        assert clear == (0, 0, 0)
        assert b > r > 2 * g


def test_a_capture_joins_the_study_and_refers_to_the_frame(tiny, bar):
    attributes = {"AccessionNumber": "A7", "StudyDate": "2020.01.02", "SOPClassUID": "1.2.3.99"}
    attributes["OtherPatientIDsSequence"] = [item(PatientID="Ärzte-7")]
    data = dicom(instance(np.stack([bar * 0, bar]), "RGB", **attributes))
    explained = pointing_at_the_bright_pixels(tiny, data, frame=1)
    first, second = (pydicom.dcmread(io.BytesIO(secondary_capture.SPEC.write(explained))) for _ in range(2))
    assert (first.StudyInstanceUID, first.PatientName, first.AccessionNumber) == ("1.2.3", PATIENT, "A7")
    assert first.OtherPatientIDsSequence[0].PatientID == "Ärzte-7"
    assert len({"1.2.3.4", first.SeriesInstanceUID, second.SeriesInstanceUID}) == 3
    (source,) = first.SourceImageSequence
    assert (source.ReferencedSOPInstanceUID, source.ReferencedFrameNumber) == ("1.2.3.4.5", 2)
    assert tiny.version in first.DerivationDescription
    assert "Not for diagnostic use" in first.DerivationDescription


def test_a_capture_of_another_format_gets_fresh_identifiers_and_burned_in_notices(tiny, bar):
    data = oriented(bar, 1)
    explained = pointing_at_the_bright_pixels(tiny, data)
    first = pydicom.dcmread(io.BytesIO(secondary_capture.SPEC.write(explained)))
    explained.result.model = ModelId(name=tiny.name, version="another")
    second = pydicom.dcmread(io.BytesIO(secondary_capture.SPEC.write(replace(explained))))
    assert (first.StudyInstanceUID, first.PatientID) != (second.StudyInstanceUID, second.PatientID)
    assert "SourceImageSequence" not in first
    changed_rows = np.flatnonzero((first.pixel_array != second.pixel_array).any((1, 2)))
    assert changed_rows.min() > len(bar)


def test_the_npz_holds_all_that_the_json_does(tiny, bar):
    result = tiny.explain(bar, methods="occlusion", fusion="none", include="input,traversals")
    arrays = np.load(io.BytesIO(npz.write(Explained(result, None, 0))), allow_pickle=False)
    np.testing.assert_array_equal(
        arrays["image_to_latent/occlusion/2"], find(result, "image_to_latent", "occlusion", 2).values
    )
    np.testing.assert_array_equal(arrays["traversal_probabilities/3"], result.traversals[3].probabilities)
    assert len(arrays) == 2 + len(result.attributions) + 2 * 4 + len(result.concepts.items)
    assert json.loads(arrays["result"].item())["prediction"] == result.prediction.model_dump()


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {"include": "traversals,sources,scores", "fuse": "saliency,image", "fuse_paths": "image_to_latent"},
        {"paths": "latent_to_prediction", "methods": "occlusion"},
        {"paths": "image_to_latent", "latents": 1},
        {"methods": "none", "fusion": "none", "include": "traversals", "traversal_steps": 2},
    ],
    ids=["all", "decision", "one latent", "traversals"],
)
def test_any_result_is_drawn_at_any_shape_with_any_names(tiny, options, shape):
    image = np.random.default_rng(0).random(shape)
    result = tiny.explain(image, **{"methods": "saliency", "fusion": "mean", "fuse": "image", **options})
    result.prediction.latent_names = ["$\\frac{", "網膜\n\0", "w" * 80, None]
    explained = decoding.explained(result, image)
    width, height = opened(report.write(explained)).size
    assert 1200 < width < 2500
    assert 200 < height < 2500
    if result.traversals:
        assert opened(traversals.write(explained)).n_frames == 2 * len(result.traversals[0].values) - 2


@pytest.mark.parametrize("output", [report, traversals])
def test_a_traversal_is_drawn_where_the_model_saw_and_is_not_stretched(tiny, bar, output):
    result = tiny.explain(bar, methods="none", fusion="none", concepts=0, latents=0, include="traversals")
    result.traversals[0].images[:] = np.reshape([0, 1, 0], (3, 1, 1))

    def green_area(crop):
        (explained := decoding.explained(result, bar)).drawn.geometry.crop = crop
        return (np.asarray(opened(output.write(explained)).convert("RGB")) == (0, 255, 0)).all(2).sum()

    assert green_area([0.25, 0, 0.75, 1]) / green_area(None) == pytest.approx(0.5, abs=0.03)
