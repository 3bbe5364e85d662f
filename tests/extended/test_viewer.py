"""The viewer, driven in headless Chromium."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.files import dicom
from tests.processes import PATIENCE, WHYSERVE, Server, invoke, wait_until
from tests.support import CASES, EXAMPLES, find
from whyserve.figures.overlays import scale_of

expect.set_options(timeout=PATIENCE * 250)

HOSTILE = '"><h1 id="injected">'
PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def viewer(page, server):
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.goto(server.url)
    expect(page.locator("#model option")).to_have_count(2)
    yield page
    assert [url for url in requests if not url.startswith((server.url, "data:"))] == faults == []
    assert page.locator("#injected").count() == 0


def pixels(page, canvas):
    return np.array(page.eval_on_selector(canvas, PIXELS)).reshape(32, 32, 4)


def assert_shows(page, found):
    scale, shown = scale_of(found), pixels(page, "#overlay")
    strength = found.values / scale.high if scale.signed else (found.values - scale.low).clip(0) / np.ptp(scale[:2])
    np.testing.assert_allclose(shown[..., 3] / 255, np.abs(strength).clip(0, 1), atol=0.08)
    strong = np.abs(strength) > 0.2
    np.testing.assert_array_equal((shown[..., 0] > shown[..., 2])[strong], ((strength > 0) & scale.signed)[strong])


def test_a_sample_is_explained_and_its_latents_explored(viewer, digits):
    result = digits.explain(EXAMPLES[1])
    viewer.get_by_role("button", name="A handwritten 3").click()
    expect(viewer.locator("#label")).to_contain_text("3 (")
    expect(viewer.locator("#map-title")).to_have_text("Map of 3, by rbm")
    assert_shows(viewer, find(result, "image_to_prediction", "rbm"))
    viewer.get_by_role("button", name="occlusion").click()
    assert_shows(viewer, find(result, "image_to_prediction", "occlusion"))
    viewer.locator("#opacity").fill("0.3")
    expect(viewer.locator("#overlay")).to_have_css("opacity", "0.3")

    latent = int(np.abs(find(result, "latent_to_prediction", "expected_gradients").values).sum(0).argmax())
    viewer.locator("#decision .latent").first.click()
    assert_shows(viewer, find(result, "image_to_latent", "occlusion", latent))
    options = {"methods": "none", "fusion": "none", "include": "traversals", "traversal_steps": 33}
    (sweep,) = digits.explain(EXAMPLES[1], latents=latent, **options).traversals
    slider, chances = viewer.locator("#slider"), []
    expect(slider).to_be_visible()
    box = slider.bounding_box()
    viewer.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    viewer.mouse.down()
    for step, x in ((0, box["x"] - 5), (32, box["x"] + box["width"] + 5)):
        viewer.mouse.move(x, box["y"] + box["height"] / 2, steps=4)
        np.testing.assert_allclose(pixels(viewer, "#decoded")[..., 0], 255 * sweep.images[step, 0], atol=1)
        chances.append(viewer.eval_on_selector_all("#decoded-probabilities meter", "all => all.map(m => m.value)"))
    np.testing.assert_allclose(chances, sweep.probabilities[[0, 32]], atol=1e-4)
    assert np.abs(np.diff(chances, axis=0)).max() > 0.1


def test_a_dropped_dicom_shows_its_warnings_and_a_bad_file_its_error(viewer):
    frames = np.stack([np.asarray(Image.open(path).resize((32, 32))) for path in EXAMPLES])
    viewer.evaluate(DROP, [HOSTILE, list(dicom(frames))])
    expect(viewer.locator("#warnings")).to_contain_text("several frames")
    expect(viewer.locator("#file-name")).to_have_text(HOSTILE)
    np.testing.assert_array_equal(pixels(viewer, "#scan")[..., 0], frames[0])
    viewer.get_by_text("Options").click()
    viewer.locator("#frame").fill("2")
    viewer.locator("#explain").click()
    expect(viewer.locator("#label")).to_contain_text("7 (")
    viewer.locator("#file").set_input_files({"name": "notes.txt", "mimeType": "text/plain", "buffer": b"hello"})
    expect(viewer.locator("#error")).to_contain_text("not a DICOM")
    expect(viewer.locator("#prediction")).to_be_hidden()


def test_progress_shows_and_cancelling_stops_the_server(viewer, server):
    def cancellations():
        return server.metric("whyserve_cancellations_total", role="explainer")

    wait_until(lambda: server.metric("whyserve_work") == 0)
    before = cancellations()
    viewer.route("**/explain?*", lambda route: route.continue_(url=route.request.url + "&samples=10000"))
    viewer.get_by_role("button", name="A handwritten 7").click()
    expect(viewer.locator("#status")).to_contain_text("of 10000")
    viewer.locator("#cancel").click()
    expect(viewer.locator("#status")).to_have_text("Cancelled.")
    wait_until(lambda: cancellations() == before + 1 and server.metric("whyserve_work") == 0)


def test_a_models_own_words_stay_text(viewer, server):
    def rename(route):
        listing = route.fetch().json()
        listing["models"][0] |= {"description": HOSTILE, "labels": [HOSTILE] * 10}
        route.fulfill(json=listing)

    viewer.route("**/models", rename)
    viewer.reload()
    expect(viewer.locator("#about")).to_have_text(HOSTILE)
    expect(viewer.locator("#target option").last).to_have_text(HOSTILE)


def test_a_cropping_multi_label_model_lists_its_findings_and_has_its_map_where_it_looked(page, tmp_path):
    flags = ["--labels=Effusion,Mass,Edema", "--crop=0.8", "--thresholds=0.01,0.01,0.99"]
    invoke("import", CASES / "onnx-multi-label-sigmoid/input.onnx", "--out", tmp_path / "chest", *flags)
    Image.open(CASES / "csv-several-findings/images/02.png").resize((400, 200)).save(tmp_path / "wide.png")
    with Server([*WHYSERVE, "serve", "--model", tmp_path / "chest"], tmp_path / "server") as server:
        page.goto(server.url)
        expect(page.locator("#model option")).to_have_count(1)
        page.locator("#file").set_input_files(tmp_path / "wide.png")
        expect(page.locator("#map-title")).to_have_text("Map of Effusion, by rbm")
    expect(page.locator("#label")).to_have_text(re.compile(r"^Effusion \(.*\), Mass \([^,]*\)$"))
    scan, shown = (page.locator(name).bounding_box() for name in ("#scan", "#overlay"))
    assert (shown["x"] - scan["x"]) / scan["width"] == pytest.approx(0.3, abs=0.01)
    assert [shown["width"], shown["height"]] == pytest.approx([0.8 * scan["height"]] * 2, rel=0.02)
