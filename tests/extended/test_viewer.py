"""Reading a scan in the viewer, in headless Chromium."""

import base64
import io
import json
import re
import zipfile
from itertools import combinations

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from scipy.ndimage import center_of_mass

import whyserve
from tests.backbones import backbone_recipe, saved_backbone
from tests.decoding import sample_of
from tests.extended.browser import (
    NARROW,
    both_ways,
    button,
    choose,
    finished,
    in_view,
    open_files,
    pixels,
    saved,
    screenshot,
    use,
    visit,
)
from tests.files import dicom, series
from tests.measured import write
from tests.processes import WHYSERVE, Server, invoke, wait_until
from tests.support import AS_IT_IS_FLAGS, CASES, EXAMPLES, ROOT, encode, find, spotted, spotted_volume, write_npz
from tests.workflows.importing.networks import export
from whyserve.core.results import Scores
from whyserve.explain.methods import METHODS
from whyserve.images.geometry import on_seen_box
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.monai import read_steps
from whyserve.images.preprocessing.spatial import LoadImage
from whyserve.render.figures.captions import trust
from whyserve.render.figures.outlines import drawn_concepts
from whyserve.render.figures.overlays import scale_of
from whyserve.render.figures.patches import OUTLINE_LEVEL, strength
from whyserve.workflows.training.pipeline import train

HOSTILE = '"><h1 id="injected">'
FRAMES = spotted_volume([0, 0, 0, 1, 1, 1, 0, 0])
PHANTOM = ROOT / "examples/oct-phantom.jpg"
SPOT = encode(FRAMES[4])
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def folder(spots_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    data = write_npz(spotted(120), folder / "data.npz")
    invoke("concepts", data, "--model", spots_folder, "--out", folder / "spots", "--count=6", "--examples")
    invoke("name-concepts", folder / "spots", f"0={HOSTILE}", *(f"{at}=pattern {at}" for at in range(1, 6)))
    flags = ["--labels=Effusion,Mass,Edema", "--crop=0.8", "--thresholds=0.01,0.01,0.99"]
    invoke("import", CASES / "onnx-multi-label-sigmoid/input.onnx", *AS_IT_IS_FLAGS, "--out", folder / "chest", *flags)

    class Stepped(torch.nn.Linear):
        def forward(self, x):
            return super().forward((9 * x).floor().flatten(1)) / 999

    invoke(
        "import", export(Stepped(256, 2), folder / "box.onnx", (1, 1, 16, 16)), *AS_IT_IS_FLAGS, "--out", folder / "box"
    )
    return folder


@pytest.fixture(scope="module")
def served(folder):
    command = [*WHYSERVE, "serve", *(f"--model={each}" for each in (folder, "digits", "retina", "brain"))]
    with Server(command, folder / ".server", WHYSERVE_DEFAULT_MODEL="spots") as server:
        yield server


@pytest.fixture
def viewer(page, served):
    yield from visit(page, served.url)


def assert_shows(page, found, pane=1):
    scale, shown = scale_of(found), pixels(page, f".pane:nth-child({pane}) .overlay")
    level = found.values / scale.high if scale.signed else (found.values - scale.low).clip(0) / np.ptp(scale[:2])
    np.testing.assert_allclose(shown[..., 3] / 255, np.abs(level).clip(0, 1), atol=0.08)
    strong = np.abs(level) > 0.2
    np.testing.assert_array_equal((shown[..., 0] > shown[..., 2])[strong], ((level > 0) & scale.signed)[strong])


def test_the_answer_and_the_quick_map_show_while_the_rest_is_made_and_cancelling_stops_that(viewer, served):
    viewer.route("**/explain?*stream=maps", lambda route: route.continue_(url=route.request.url + "&samples=10000"))
    button(viewer, "A drawn OCT scan").click()
    expect(viewer.locator("#label")).to_have_text("DME")
    expect(button(viewer, "Covered up")).to_be_visible()
    expect(viewer.locator("#status")).to_contain_text("Pixel by pixel")
    expect(viewer.locator(".pane").first.locator(".maps button")).to_have_text(
        ["Regions", "Active regions", "Covered up", "No map"]
    )
    expect(viewer.locator(".caption").first).to_contain_text(
        re.compile("A first look.*has not been checked", re.DOTALL)
    )
    viewer.locator("#cancel").click()
    expect(viewer.locator("#status")).to_have_text("Cancelled.")
    wait_until(lambda: served.metric("whyserve_work") == 0)
    viewer.unroute_all()
    viewer.keyboard.press("Enter")
    expect(button(viewer, "Combined")).to_be_visible()
    finished(viewer)
    expect(viewer.locator("#concepts li").first).to_contain_text("intraretinal fluid")
    screenshot(viewer, "phantom")


def test_an_unfamiliar_or_uncertain_result_does_not_look_confident(viewer):
    looks = set()
    for model, image, headline in (
        ("spots", SPOT, "bright"),
        ("retina", EXAMPLES[0].read_bytes(), "No reliable answer"),
        ("box", SPOT, "Unsure: perhaps"),
    ):
        viewer.locator("#model").select_option(model)
        open_files(viewer, image)
        finished(viewer)
        expect(viewer.locator("#label")).to_contain_text(headline)
        looks.add(viewer.locator("#verdict").evaluate("each => getComputedStyle(each).border"))
        screenshot(viewer, f"verdict-{model}")
    assert len(looks) == 3
    expect(viewer.locator("#concepts-note")).to_contain_text("no concepts")


def test_concepts_are_listed_outlined_and_shown_by_example_and_another_class_can_be_asked_about(viewer, folder):
    model = whyserve.load(folder / "spots")
    open_files(viewer, SPOT)
    for target, title in (("bright", "Why bright?"), ("dark", "Why not dark?")):
        viewer.locator(".chance", has_text=target).click()
        expect(viewer.locator("#reasons-title")).to_have_text(title)
        finished(viewer)
        result = model.explain(SPOT, methods="grad_cam", target=target)
        top, first = result.concepts.items[0], viewer.locator("#concepts li").first
        expect(first).to_contain_text(top.name)
        expect(first).to_contain_text(f"{abs(top.contribution):.2f}")
        button(viewer, re.compile("^Regions")).click()
        assert_shows(viewer, result.attributions[0])
        np.testing.assert_allclose(pixels(viewer, ".examples canvas")[..., 0], 255 * top.examples[0, 0], atol=1)
        box = (
            viewer.locator(".outlines")
            .first.locator("path")
            .last.evaluate("each => { const b = each.getBBox(); return [b.x, b.y, b.x + b.width, b.y + b.height] }")
        )
        rows, columns = np.nonzero(strength(top.values) >= OUTLINE_LEVEL)
        assert np.multiply(box, 48) == pytest.approx(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.6
        )
    expect(viewer.locator("#label")).to_have_text("bright")
    screenshot(viewer, "why-not")


def test_two_maps_side_by_side_in_plain_words_and_a_latents_reconstruction(viewer, digits):
    result = digits.explain(EXAMPLES[1])
    button(viewer, "A handwritten 3").click()
    finished(viewer)
    button(viewer, "Side by side").click()
    button(viewer, "Covered up").click()
    viewer.locator(".pane").last.get_by_role("button", name="Combined").click()
    assert_shows(viewer, occlusion := find(result, "image_to_prediction", "occlusion"))
    assert_shows(viewer, find(result, "image_to_prediction", "rbm"), pane=2)
    expect(viewer.locator(".trust").first).to_have_text(trust(result, occlusion)[0])
    expect(viewer.locator(".scores li").first).to_contain_text(
        f"bring the answer back sooner. This map {occlusion.scores.insertion:.2f}"
    )
    expect(viewer.locator("#decision")).to_be_hidden()
    viewer.locator("#latents summary").click()
    viewer.locator("#decision .latent").first.press("Enter")
    latent = int(np.abs(find(result, "latent_to_prediction", "expected_gradients").values).sum(0).argmax())
    assert_shows(viewer, find(result, "image_to_latent", "occlusion", latent))
    expect(viewer.get_by_text("a reconstruction, and not the scan")).to_be_visible()
    (sweep,) = digits.explain(
        EXAMPLES[1], latents=latent, methods="none", fusion="none", include="traversals", traversal_steps=33
    ).traversals
    for key, step in (("End", 32), ("ArrowLeft", 31)):
        viewer.locator("#slider").press(key)
        np.testing.assert_allclose(pixels(viewer, "#decoded")[..., 0], 255 * sweep.images[step, 0], atol=1)
    screenshot(viewer, "latents")


@pytest.mark.parametrize("form", ["file", "files", "folder"])
def test_a_volume_opens_on_its_key_frame_and_can_be_stepped_through(viewer, spots, tmp_path, form):
    slices, key = [dicom(each) for each in series(FRAMES)][::-1], spots.predict(dicom(FRAMES), frame="all").frame
    if form == "folder":
        for name, data in (*enumerate(slices), ("README.txt", b"An export.")):
            (tmp_path / str(name)).write_bytes(data)
        viewer.locator("#folder").set_input_files(tmp_path)
    else:
        open_files(viewer, *(slices if form == "files" else [dicom(FRAMES)]))
    finished(viewer)
    expect(viewer.locator("#frame-result")).to_contain_text(f"Frame {key + 1} of 8, the key frame: bright")
    np.testing.assert_array_equal(pixels(viewer, ".scan")[..., 0], FRAMES[key])
    heights = [float(each.split(",")[1]) for each in viewer.locator("#curve polyline").get_attribute("points").split()]
    assert [each < 30 for each in heights] == [False] * 3 + [True] * 3 + [False] * 2
    viewer.locator("#position").press("Home")
    viewer.locator(".stage").first.press("PageDown")
    wait_until(lambda: (pixels(viewer, ".scan")[..., 0] == FRAMES[1]).all())
    expect(viewer.locator(".overlay").first).to_have_css("opacity", "0")
    expect(viewer.locator(".outlines").first).to_be_hidden()
    button(viewer, "Explain this frame").click()
    expect(viewer.locator("#coverage")).to_have_text("This is for frame 2 of 8 alone.")
    expect(viewer.locator("#label")).to_contain_text("none")
    button(viewer, "Judge the whole volume").click()
    expect(viewer.locator("#coverage")).to_contain_text("all 8 frames")


def test_zoom_pan_and_window_by_pointer(viewer):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    open_files(viewer, encode(ramp))
    finished(viewer)
    button(viewer, "No map").click()
    viewer.locator("#outlines").uncheck()
    scan = viewer.locator(".scan").first

    def drag(across, down):
        viewer.locator(".stage").first.hover()
        box = viewer.locator(".stage").first.bounding_box()
        viewer.mouse.down()
        viewer.mouse.move(box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down, steps=3)
        viewer.mouse.up()

    before = scan.bounding_box()
    drag(40, 0)
    assert scan.bounding_box()["x"] == pytest.approx(before["x"] + 40, abs=1.5)
    viewer.mouse.wheel(0, -100)
    wait_until(lambda: scan.bounding_box()["width"] == pytest.approx(1.25 * before["width"], abs=1))
    button(viewer, "Drag to window").click()
    for down in (-80, 80):
        button(viewer, "Reset view").click()
        drag(-200, down)
        level, width = (float(viewer.locator(name).input_value()) for name in ("#level", "#width"))
        low, high = level - width / 2, level + width / 2 - 1
        assert np.sign(level - 128) == np.sign(down)
        shown = np.asarray(Image.open(io.BytesIO(scan.screenshot())).convert("L").resize((256, 256)))[128, 4:-4]
        assert high - low == pytest.approx(128, abs=2)
        np.testing.assert_allclose(shown, ((ramp[0, 4:-4] - float(low)) * 255 / (high - low)).clip(0, 255), atol=7)


def test_the_report_the_json_and_the_dicom_results_are_saved(viewer):
    open_files(viewer, dicom(FRAMES))
    finished(viewer)

    result = whyserve.ExplainResult.model_validate_json(saved(viewer, "JSON").path().read_bytes())
    assert (result.target, len(result.frames), len(result.attributions)) == ("bright", 8, 5)
    assert Image.open(saved(viewer, "Report").path()).format == "PNG"
    with zipfile.ZipFile(saved(viewer, "DICOM results").path()) as archive:
        objects = [pydicom.dcmread(io.BytesIO(archive.read(name))) for name in archive.namelist()]
    assert [(each.Modality, each.StudyInstanceUID) for each in objects] == [
        (kind, "1.2.3") for kind in ("OT", "SR", "SEG")
    ]


def test_a_multi_label_model_shows_each_finding_against_its_threshold_and_its_map_where_it_looked(viewer):
    viewer.locator("#model").select_option("chest")
    open_files(viewer, encode(Image.open(CASES / "csv-several-findings/images/02.png").resize((400, 200))))
    finished(viewer)
    expect(viewer.locator("#label")).to_have_text(re.compile(r"^Effusion \(.*\), Mass \([^,]*\)$"))
    expect(viewer.locator(".chance .faint")).to_have_text(
        ["Found: it reaches its threshold of 1.0%"] * 2 + ["Not found: it is below its threshold of 99.0%"]
    )
    scan, shown = (viewer.locator(name).first.bounding_box() for name in (".scan", ".overlay"))
    assert (shown["x"] - scan["x"]) / scan["width"] == pytest.approx(0.3, abs=0.01)
    assert [shown["width"], shown["height"]] == pytest.approx([0.8 * scan["height"]] * 2, rel=0.02)
    screenshot(viewer, "multi-label")


def test_at_400_px_every_control_fits_and_is_reached_and_worked_by_keyboard(viewer):
    viewer.set_viewport_size({"width": 400, "height": 800})
    viewer.locator("#model").select_option("digits")
    open_files(viewer, dicom(np.stack([np.asarray(Image.open(each)) for each in EXAMPLES])))
    finished(viewer)
    for control in ("#options summary", "#latents summary", "#compare", "#zoom-in", "#decision .latent >> nth=0"):
        viewer.locator(control).press("Enter")
    expect(viewer.locator("#slider")).to_be_visible()
    viewer.locator("#position").press("End")
    for key in ("+", "ArrowRight", "Shift+ArrowLeft"):
        viewer.locator(".stage").first.press(key)
    expect(viewer.locator("#view")).to_have_text("Zoom 156%")
    expect(viewer.locator("#width")).to_have_value("238.86")
    controls = viewer.locator(":is(button, input, select, summary, [tabindex]):visible:not(:disabled)")
    viewer.locator("#model").focus()
    for _ in range(controls.count()):
        viewer.evaluate("document.activeElement.reached = true")
        viewer.keyboard.press("Tab")
    facts = controls.evaluate_all(
        "all => all.map(each => [each.outerHTML, each.reached, each.getBoundingClientRect().right])"
    )
    assert [html for html, reached, right in facts if not reached or right > 400] == []
    assert viewer.evaluate("document.documentElement.scrollWidth") <= 400
    screenshot(viewer, "narrow")


def test_a_files_and_a_models_own_words_stay_text(viewer):
    def rename(route):
        listing = route.fetch().json()
        for model in listing["models"]:
            model |= {"description": HOSTILE}
        route.fulfill(json=listing)

    viewer.route("**/models", rename)
    viewer.route(
        "**/explain?*",
        lambda route: route.fulfill(body=route.fetch(post_data=SPOT).text().replace('"dark"', json.dumps(HOSTILE))),
    )
    viewer.reload()
    expect(viewer.locator("#about")).to_have_text(HOSTILE)
    viewer.evaluate(DROP, [HOSTILE, list(SPOT)])
    expect(viewer.locator("#file-name")).to_have_text(HOSTILE)
    finished(viewer)
    expect(viewer.locator(".chance").last).to_contain_text(HOSTILE)


def test_real_scans_open_with_their_concepts_outlined(viewer, public_data):
    brain = np.load(public_data / "brain/brain.npz")
    patient = brain["images"][brain["groups"] == brain["groups"][0]].squeeze()
    scan = sorted(public_data.glob("oct/originals/CNV/*"))[0].read_bytes()
    for name, model, data in (
        ("oct", "retina", scan),
        ("brain", "brain", encode(patient[0])),
        ("volume", "brain", dicom(patient)),
    ):
        viewer.locator("#model").select_option(model)
        open_files(viewer, data)
        finished(viewer)
        expect(viewer.locator("#verdict")).to_have_class("sure")
        expect(viewer.locator(".tags .badge").first).to_be_visible()
        screenshot(viewer, name)


@pytest.mark.parametrize("kind", ["dicom", "nii.gz"])
def test_the_page_puts_a_turned_and_padded_map_where_the_figures_do(viewer, kind, tmp_path):
    steps = read_steps(
        [{"_target_": "Orientation", "axcodes": "RA"}, {"_target_": "ResizeWithPadOrCrop", "spatial_size": [36, 40]}]
    )
    affine = np.array([[0, -1.5, 0, 0], [0.8, 0, 0, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    path = write(np.ones((50, 30, 1), "i2"), affine, tmp_path, kind)
    geometry = sample_of(path, Preprocessing(steps=[LoadImage(), *steps], size=(36, 40), channels=1)).geometry
    values = np.zeros((36, 40), np.float32)
    values[9:13, 25:30] = 1
    array = {"shape": values.shape, "data": base64.b64encode(values.tobytes()).decode()}
    script = """async ([array, geometry]) => {
        const [{ onSeenBox }, { fieldOf }] = [await import("./viewer/placing.js"), await import("./viewer/fields.js")];
        const { values, shape } = onSeenBox(fieldOf(array), geometry);
        return [Array.from(values), ...shape];
    }"""
    flat, *shape = viewer.evaluate(script, [array, geometry.model_dump(mode="json")])
    found, expected = (
        (np.array(center_of_mass(each)) + 0.5) / each.shape
        for each in (np.reshape(flat, shape), on_seen_box(values, geometry))
    )
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_pretrained_backbones_model_opens_on_its_attention_map_and_needs_no_transformers(page, tmp_path):
    recipe = backbone_recipe(saved_backbone(tmp_path / "backbone"))
    bundle = train(spotted(120), recipe, tmp_path / "pooled", "pooled")
    (tmp_path / "transformers.py").write_text("raise ImportError")
    with Server([*WHYSERVE, "serve", "--model", bundle.folder], tmp_path / "server", PYTHONPATH=tmp_path) as server:
        for viewer in visit(page, server.url):
            open_files(viewer, SPOT)
            finished(viewer)
            expect(button(viewer, "Where it looked (main)")).to_be_visible()
            expect(viewer.locator("#latents")).to_be_visible()
            screenshot(viewer, "attention")
            expected = whyserve.load(bundle.folder).explain(SPOT)
            assert_shows(viewer, find(expected, "image_to_prediction", "attention"))


@both_ways
def test_it_opens_on_the_main_map_with_its_trust_and_both_are_in_view(viewer):
    expected = whyserve.load("retina").explain(PHANTOM)
    use(button(viewer, "A drawn OCT scan"))
    finished(viewer)
    assert_shows(viewer, main := expected.attributions[expected.main])
    expect(viewer.locator(".map-role").first).to_have_text("The main map")
    expect(viewer.locator(".trust").first).to_have_text(trust(expected, main)[0])
    in_view(viewer, "#label", ".trust", ".scan")
    screenshot(viewer, "main-map")


def test_the_pages_words_for_maps_and_trust_are_those_of_the_figures(viewer, digits):
    result = digits.explain(EXAMPLES[0], methods="saliency", paths="image_to_prediction")
    (found,), rng, cases, expected = result.attributions, np.random.default_rng(0), [], []
    for scores, random in rng.uniform(0.3, 0.6, (60, 2, 3)):
        found.scores, result.random_scores = (Scores(insertion=a, deletion=b, irof=c) for a, b, c in (scores, random))
        cases.append([result.model_dump(include={"verdict", "random_scores"}), found.model_dump(include={"scores"})])
        expected.append(list(trust(result, found)))
    script = """async (cases) => {
        const { trust, METHODS } = await import("./viewer/words.js");
        return [cases.map((each) => trust(...each, false)), METHODS];
    }"""
    said, methods = viewer.evaluate(script, cases)
    assert said == expected
    assert len({sentence for sentence, _ in said}) == 4
    assert {name: title for name, (title, _) in methods.items()} == {name: METHODS[name].title for name in methods}


@pytest.mark.parametrize("page", [NARROW], indirect=True)
def test_at_400_px_the_concepts_names_stand_beside_their_outlines(viewer, public_data):
    model, most = whyserve.load("retina"), 0
    choose(viewer, "#model", "retina")
    for path in sorted(public_data.glob("oct/originals/*/*"))[::3]:
        open_files(viewer, path.read_bytes())
        finished(viewer)
        names = [each.name for each in drawn_concepts(model.explain(path, preset="quick"))]
        expect(viewer.locator(".tag .name:visible")).to_have_text(names)
        stage = corners(viewer.locator(".stage").first)
        tags = [corners(each) for each in viewer.locator(".tag").all()]
        for tag, outline in zip(tags, viewer.locator(".outlines path").all()[::-1], strict=True):
            assert 0 <= gap(tag, corners(outline)).clip(0) <= 6
            assert (stage[0] <= tag[0] + 1).all()
            assert (tag[1] <= stage[1] + 1).all()
        assert all(gap(one, other) >= 0 for one, other in combinations(tags, 2))
        most = max(most, len(tags))
        screenshot(viewer, f"names-{path.parent.name}")
    assert most > 1


def corners(element):
    box = element.bounding_box()
    return np.cumsum([[box["x"], box["y"]], [box["width"], box["height"]]], 0)


def gap(one, other):
    """Between two boxes. It is negative where they overlap."""
    return np.maximum(one[0] - other[1], other[0] - one[1]).max()


@both_ways
def test_a_scan_unlike_the_models_data_is_offered_the_model_that_it_fits(viewer, served):
    def brains_count():
        return served.http.get("/models/brain/drift").json()["images"]

    before = brains_count()
    choose(viewer, "#model", "digits")
    open_files(viewer, PHANTOM.read_bytes())
    expect(viewer.locator("#label")).to_have_text("No reliable answer")
    expect(viewer.locator("#suggestions button")).to_have_text(["Ask retina"])
    in_view(viewer, "#suggestions")
    finished(viewer)
    screenshot(viewer, "suggestion")
    use(button(viewer, "Ask retina"))
    expect(viewer.locator("#label")).to_have_text("DME")
    expect(viewer.locator("#model")).to_have_value("retina")
    expect(viewer.locator("#suggestions")).to_be_hidden()
    assert brains_count() == before
    with viewer.expect_response("**/suggestions?*") as answer:
        open_files(viewer, encode(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)))
    assert answer.value.json() == []
    finished(viewer)
    expect(viewer.locator("#suggestions")).to_be_hidden()


@both_ways
def test_a_latent_opens_in_view_at_the_scans_own_value_and_answer(viewer, digits):
    three, seven = (np.asarray(Image.open(each), float) for each in EXAMPLES[1:])
    blends = [encode((share * three + (1 - share) * seven).astype(np.uint8)) for share in np.linspace(0.3, 0.7, 21)]
    scan = min(blends, key=lambda each: max(digits.predict(each).prediction.probabilities.values()))
    prediction = digits.predict(scan).prediction
    assert max(prediction.probabilities.values()) < 0.7
    choose(viewer, "#model", "digits")
    open_files(viewer, scan)
    finished(viewer)
    use(viewer.locator("#latents summary"))
    for row in viewer.locator("#decision .latent").all()[:2]:
        use(row)
        latent = int(row.get_attribute("data-latent"))
        expect(viewer.locator("#latent-title:visible")).to_contain_text(f"z{latent}")
        expect(viewer.locator("#latent-value")).to_have_text(f"{prediction.latent[latent]:.2f}, the scan's own")
        shown = viewer.locator("#decoded-probabilities .figure").all_inner_texts()
        expected = [100 * each for each in prediction.probabilities.values()]
        assert [float(each.strip("<>%")) for each in shown] == pytest.approx(expected, abs=0.11)
        expect(viewer.locator(".map-title").first).to_contain_text(f"z{latent}")
        expect(viewer.locator("#slider")).to_be_focused()
        in_view(viewer, ".scan", "#decoded", "#slider")
    screenshot(viewer, "latent")
    use(button(viewer, "Close"))
    expect(row).to_be_focused()
    expect(viewer.locator(".map-role").first).to_have_text("The main map")


@both_ways
def test_a_volumes_controls_stay_when_a_lone_frames_window_or_model_changes(viewer):
    open_files(viewer, dicom(FRAMES))
    finished(viewer)
    viewer.locator("#position").press("Home")
    use(button(viewer, "Explain this frame"))
    finished(viewer)
    use(viewer.locator("#options summary"))
    viewer.locator("#window").fill("100,300")
    for change, model in (
        (lambda: viewer.locator("#window").press("Enter"), "spots"),
        (lambda: choose(viewer, "#model", "digits"), "digits"),
    ):
        change()
        finished(viewer)
        expect(viewer.locator("#version")).to_contain_text(model)
        expect(viewer.locator("#coverage")).to_have_text("This is for frame 1 of 8 alone.")
        viewer.locator("#position").press("End")
        expect(viewer.locator("#frame-result")).to_contain_text("Frame 8 of 8")
        np.testing.assert_allclose(pixels(viewer, ".scan")[..., 0], 255 * ((FRAMES[7] + 50.0) / 299).clip(0, 1), atol=1)
    use(button(viewer, "Judge the whole volume"))
    expect(viewer.locator("#coverage")).to_contain_text("all 8 frames")
