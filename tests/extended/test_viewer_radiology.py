"""The viewer with real values, 3-D models, several sequences and a regression."""

import nibabel
import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect
from pydicom.pixels import apply_modality_lut, apply_windowing
from scipy.ndimage import center_of_mass

import whyserve
from tests.extended.browser import (
    both_ways,
    button,
    choose,
    finished,
    in_view,
    is_narrow,
    open_files,
    pixels,
    saved,
    screenshot,
    use,
    visit,
)
from tests.files import dicom, instance, zipped
from tests.measured import write
from tests.processes import WHYSERVE, Server
from tests.support import encode
from tests.test_3d_models import ct_series, import_ball_finder
from tests.test_regression import IMAGES, train_area
from tests.test_sequences import FILES, NAMES, SCANS, import_mr
from tests.volumetric import AFFINE, CENTRE, ball_finder, balls, balls_recipe, ct
from whyserve.core.verdict import number
from whyserve.images.geometry import stored_point
from whyserve.render.figures.regions import strongest_evidence
from whyserve.workflows.training.pipeline import train

SERIES = list(map(dicom, ct_series()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("radiology")
    import_ball_finder(root)
    import_mr(root / "mr")
    train_area(root)
    train(balls(80), balls_recipe(epochs=3), root / "trained", "trained")
    bone = {"channels": 1, "labels": ["none", "bone"], "window": (1000, 2000)}
    whyserve.from_torch(ball_finder(), size=(28, 64, 64), **bone, out=root / "skull")
    whyserve.from_torch(ball_finder(axes=2), size=64, **bone, out=root / "flat")
    return root


@pytest.fixture(scope="module")
def served(folder):
    with Server([*WHYSERVE, "serve", "--model", folder], folder / ".server", WHYSERVE_DEFAULT_MODEL="ball") as running:
        yield running


@pytest.fixture
def viewer(page, served):
    yield from visit(page, served.url)


def plane(viewer, number, layer=".scan"):
    return pixels(viewer, f".pane:first-child .slice:nth-child({number + 1}) {layer}")


def levels(values, low, high):
    return 255 * ((values - low) / (high - low)).clip(0, 1)


def assert_planes_meet_at(viewer, values, voxel, low, high):
    """`values` are [x, y, z] under `AFFINE`. Radiologists look at them from the feet, the front and the left."""
    x, y, z = voxel
    titles = [f"axial, frame {z + 1} of 11", f"coronal, {y + 1} of 32", f"sagittal, {x + 1} of 38"]
    expect(viewer.locator(".plane-title")).to_have_text(titles)
    for at, expected in enumerate([values[:, :, z].T, values[:, y, ::-1].T, values[x, :, ::-1].T]):
        np.testing.assert_allclose(plane(viewer, at)[..., 0], levels(expected, low, high), atol=1)


@both_ways
def test_a_3d_models_evidence_opens_at_its_peak_on_three_linked_planes(viewer, folder):
    values, result = ct(), whyserve.load(folder / "ball").explain(zipped(SERIES))
    z, y, x = stored_point(strongest_evidence(result), result.geometry)
    assert [x, y, z] == pytest.approx(CENTRE, abs=1)
    open_files(viewer, *SERIES)
    finished(viewer)
    assert_planes_meet_at(viewer, values, (x, y, z), *(span := (values.min(), values.max())))
    ball = (np.array(CENTRE) + 0.5) / values.shape
    for at, expected in enumerate([(ball[1], ball[0]), (1 - ball[2], ball[0]), (1 - ball[2], ball[1])]):
        strength = plane(viewer, at, ".overlay")[..., 3]
        assert (np.array(center_of_mass(strength > 128)) + 0.5) / strength.shape == pytest.approx(expected, abs=0.04)
    boxes = [each.bounding_box() for each in viewer.locator(".scan").all()]
    assert [each["width"] / each["height"] for each in boxes] == pytest.approx(
        [47.5 / 48, 47.5 / 33, 48 / 33], rel=0.02
    )
    expect(viewer.locator(".top-side")).to_have_text(["A", "S", "S"])
    expect(viewer.locator(".left-side")).to_have_text(["R", "R", "A"])
    in_view(viewer, ".trust", ".scan")
    screenshot(viewer, "3d")

    if is_narrow(viewer):
        viewer.locator(".depth").nth(1).press("End")
        viewer.locator(".depth").nth(2).press("Home")
    else:
        viewer.mouse.click(boxes[0]["x"] + 2, boxes[0]["y"] + boxes[0]["height"] - 2)
    viewer.locator(".stage").first.press("PageUp")
    assert_planes_meet_at(viewer, values, (0, 31, z - 1), *span)
    use(button(viewer, "Go to the map's peak"))
    assert_planes_meet_at(viewer, values, (x, y, z), *span)
    file = saved(viewer, "Main map as NIfTI")
    file.save_as(path := folder / file.suggested_filename)
    assert (path.name, nibabel.load(path).shape) == ("scan-map.nii.gz", values.shape)


def test_the_planes_are_the_same_however_the_file_orders_its_axes(viewer, tmp_path):
    image = nibabel.Nifti1Image(values := ct(), AFFINE)
    open_files(viewer, *SERIES)
    finished(viewer)
    expected = [[plane(viewer, at, layer) for layer in (".scan", ".overlay")] for at in range(3)]
    turned = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    open_files(viewer, write(np.asarray(turned.dataobj, values.dtype), turned.affine, tmp_path, "nii").read_bytes())
    finished(viewer)
    names = [each.split(",")[0] for each in viewer.locator(".plane-title").all_inner_texts()]
    for name, (scan, overlay) in zip(("axial", "coronal", "sagittal"), expected, strict=True):
        np.testing.assert_array_equal(plane(viewer, names.index(name)), scan)
        assert np.abs(plane(viewer, names.index(name), ".overlay")[..., 3] - overlay[..., 3]).mean() < 2


@both_ways
def test_a_trained_3d_model_leads_to_its_concepts_and_draws_its_latents_on_the_plane(viewer, folder):
    data = balls(2, seed=7)
    result = whyserve.load(folder / "trained").explain(scan := dicom(data.images[1, 0]))
    choose(viewer, "#model", "trained")
    open_files(viewer, scan)
    finished(viewer)
    viewer.locator(".depth").first.press("Home")
    use(viewer.locator("#concepts button").first)
    first = result.concepts.items[0]
    peak = np.unravel_index((first.values * np.sign(first.contribution)).argmax(), first.values.shape)
    assert [int(each.input_value()) for each in viewer.locator(".depth").all()] == list(peak)
    for each in viewer.locator(".slice").all():
        expect(each.locator(".tag .badge").first).to_have_text("1")
    use(viewer.locator("#latents summary"))
    use(viewer.locator("#decision .latent").first)
    in_view(viewer, "#decoded", ".scan")
    screenshot(viewer, "3d-latent")
    before = pixels(viewer, "#decoded")
    viewer.locator(".depth").first.press("Home" if peak[0] else "End")
    assert (pixels(viewer, "#decoded") != before).any()


@both_ways
def test_sequences_open_on_the_one_that_adds_most_and_can_be_switched(viewer, folder):
    result = whyserve.load(folder / "mr").explain(FILES)
    voxel = stored_point(strongest_evidence(result), result.geometry)[::-1]
    choose(viewer, "#model", "mr")
    files = [{"name": f"case_{name}.nii", "mimeType": "", "buffer": FILES[name]} for name in NAMES[::-1]]
    viewer.locator("#file").set_input_files(files)
    finished(viewer)
    flair = f"flair +{result.sequences.contributions['flair']:.2f}"
    expect(viewer.locator('#sequences [aria-pressed="true"]')).to_have_text(flair)
    assert_planes_meet_at(viewer, SCANS["flair"], voxel, -200, 299)
    screenshot(viewer, "sequences")
    choose(viewer, "#preset", "Lung")
    use(button(viewer, "t2"))
    assert_planes_meet_at(viewer, SCANS["t2"], voxel, -200, 299)
    use(button(viewer, "flair"))
    assert_planes_meet_at(viewer, SCANS["flair"], voxel, -1350, 149)
    viewer.locator("#file").set_input_files(files[1:])
    expect(viewer.locator("#error-text")).to_contain_text("Missing: flair")
    screenshot(viewer, "error-sequence")


@both_ways
def test_a_regression_shows_its_value_and_interval_and_a_curve_along_a_volume(viewer, folder):
    model = whyserve.load(folder / "area")
    prediction = model.predict(IMAGES[0]).prediction
    value, (low, high) = number(prediction.values["area"]), map(number, prediction.intervals["area"])
    open_files(viewer, encode(IMAGES[0]))  # The default model takes volumes.
    expect(viewer.locator("#error-text")).to_contain_text("The model takes a volume")
    expect(viewer.locator("#suggestions button")).to_have_text(["Ask area"])
    screenshot(viewer, "error-unsuitable")
    use(button(viewer, "Ask area"))
    finished(viewer)
    expect(viewer.locator("#label")).to_have_text(f"area {value} ({low} to {high})")
    expect(viewer.locator(".chance")).to_have_text(f"area{value}90% interval: {low} to {high}")
    expect(viewer.locator("#reasons-title")).to_have_text("What raises area?")
    total = float(viewer.locator("#concepts .total .figure").inner_text())
    assert total == pytest.approx(prediction.values["area"], abs=0.02)
    in_view(viewer, "#label", ".trust", ".scan")
    screenshot(viewer, "regression")
    open_files(viewer, dicom(IMAGES[:5]))
    finished(viewer)
    areas = [each.values["area"] for each in model.predict(dicom(IMAGES[:5])).frames]
    heights = [float(each.split(",")[1]) for each in viewer.locator("#curve polyline").get_attribute("points").split()]
    assert np.corrcoef(areas, heights)[0, 1] == pytest.approx(-1)


@both_ways
def test_a_ct_series_is_windowed_in_hounsfield_units_as_pydicom_does_it(viewer, public_data):
    paths = sorted((public_data / "dicom_volumes/ct_head").iterdir())
    choose(viewer, "#model", "flat")
    viewer.locator("#folder").set_input_files(paths[0].parent)
    finished(viewer)
    viewer.locator("#position").press("Home")
    for _ in range(14):
        viewer.locator(".stage").first.press("PageDown")
    dataset = sorted(map(pydicom.dcmread, paths), key=lambda each: each.ImagePositionPatient[2])[14]
    units = apply_modality_lut(dataset.pixel_array, dataset)
    is_padding = dataset.pixel_array == dataset.PixelPaddingValue

    def assert_window(level, width):
        dataset.WindowCenter, dataset.WindowWidth = level, width
        black, white = apply_windowing(np.array([-1e6, 1e6]), dataset)
        expected = levels(apply_windowing(units, dataset), black, white)
        np.testing.assert_allclose(pixels(viewer, ".scan")[..., 0], expected * ~is_padding, atol=1)
        assert [viewer.locator(name).input_value() for name in ("#level", "#width")] == [str(level), str(width)]

    assert_window(1000, 2000)  # The model's own has clipped all soft tissue away.
    choose(viewer, "#preset", "Brain")
    assert_window(40, 80)
    viewer.evaluate("scrollTo(0, 0)")
    screenshot(viewer, "ct-brain")
    viewer.locator("#level").fill("-600")
    viewer.locator("#width").fill("1500")
    viewer.locator("#width").press("Enter")
    assert_window(-600, 1500)
    use(button(viewer, "Reset view"))
    assert_window(1000, 2000)
    assert saved(viewer, "JSON").suggested_filename.startswith("ct_head-frame-")
    choose(viewer, "#model", "skull")
    expect(viewer.locator(".plane-title")).to_have_count(3)
    finished(viewer)
    choose(viewer, "#preset", "Bone")
    viewer.evaluate("scrollTo(0, 0)")
    screenshot(viewer, "ct-3d")


def test_a_file_opens_as_it_asks_to_be_shown_and_only_measured_values_get_ct_presets(viewer, folder):
    choose(viewer, "#model", "area")
    ramp = np.tile(np.arange(0, 4096, 64, dtype=np.uint16), (32, 1))
    window = {"WindowCenter": 2000, "WindowWidth": 1200, "VOILUTFunction": "SIGMOID", "PixelSpacing": [3, 1]}
    open_files(viewer, dicom(instance(ramp, "MONOCHROME1", **window)))
    finished(viewer)
    expected = 255 - 255 / (1 + np.exp(-4 * (ramp - 2000.0) / 1200))
    np.testing.assert_allclose(pixels(viewer, ".scan")[..., 0], expected, atol=1.5)
    box = viewer.locator(".scan").first.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(64 / 96, rel=0.01)
    colours = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    open_files(viewer, encode(colours))
    finished(viewer)
    np.testing.assert_array_equal(pixels(viewer, ".scan")[..., :3], colours)
    expect(viewer.locator("#ct-presets")).to_have_attribute("disabled", "")
