"""The viewer when choices change, a file is bad, or the server goes away."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.extended.browser import (
    both_ways,
    button,
    choose,
    finished,
    held,
    in_view,
    is_narrow,
    open_files,
    pixels,
    saved,
    screenshot,
    until,
    use,
    visit,
)
from tests.files import dicom, series, zipped
from tests.processes import WHYSERVE, Server, nginx
from tests.support import EXAMPLES, encode, spotted_volume

BUSY = {"code": "busy", "detail": "The queue is full."}
FRAMES = spotted_volume([0, 1, 1, 1, 0])


@pytest.fixture
def viewer(page, spots_server):
    yield from visit(page, spots_server.url)


def test_a_changed_option_gives_a_new_result_and_until_then_the_old_one_is_marked(viewer):
    open_files(viewer, dicom(FRAMES))
    finished(viewer)
    viewer.locator("#options summary").click()
    viewer.locator("#target").select_option("dark")
    expect(viewer.locator(".map-title").first).to_contain_text(": dark")
    viewer.locator("#frame").fill("1")
    viewer.locator("#frame").press("Enter")
    expect(viewer.locator("#label")).to_contain_text("none")
    viewer.locator("#frame").fill("9")
    viewer.locator("#frame").press("Tab")
    expect(viewer.locator("#error")).to_contain_text("frames 1 to 5")
    assert "Out of date" in viewer.locator("#result").evaluate("each => getComputedStyle(each, '::before').content")
    expect(button(viewer, "JSON")).to_be_disabled()
    screenshot(viewer, "error-option")


def test_choices_show_while_the_options_are_closed_and_end_with_their_scan(viewer):
    open_files(viewer, encode(FRAMES[1]))
    (summary := viewer.locator("#options summary")).click()
    viewer.locator("#target").select_option("dark")
    viewer.locator("#fusion").select_option("mean")
    summary.click()
    expect(summary).to_have_text("Options: class dark, fusion mean")
    open_files(viewer, encode(FRAMES[2]))
    finished(viewer)
    expect(summary).to_have_text("Options")
    expect(viewer.locator("#reasons-title")).to_have_text("Why bright?")


def test_a_bad_file_shows_its_error_and_no_earlier_result(viewer):
    open_files(viewer, encode(FRAMES[1]))
    finished(viewer)
    open_files(viewer, b"hello")
    expect(viewer.locator("#error")).to_contain_text("not a DICOM")
    expect(viewer.locator("#result")).to_be_hidden()
    expect(button(viewer, "Try again")).to_be_hidden()
    screenshot(viewer, "error-file")


def test_a_server_that_stops_and_returns_with_a_key(page, tmp_path):
    command = [*WHYSERVE, "serve", "--model=digits", "--model=retina"]
    with Server(command, tmp_path) as server:
        page.goto(server.url)
        page.locator("#model").select_option("retina")
    open_files(page, EXAMPLES[0].read_bytes())
    expect(page.locator("#error-text")).to_have_text("The server cannot be reached.")
    screenshot(page, "error-unreachable")
    with Server(command, tmp_path, port=server.port, WHYSERVE_API_KEYS="right"):
        button(page, "Try again").click()
        expect(page.locator("#error")).to_contain_text("needs a key")
        screenshot(page, "error-no-key")
        for key in ("wrong", "wröng"):
            page.locator("#key").fill(key)
            page.locator("#key").press("Enter")
            expect(page.locator("#error:visible")).to_contain_text("This key was refused")
        screenshot(page, "error-wrong-key")
        page.locator("#key").fill("right")
        page.locator("#key").press("Enter")
        expect(page.locator("#version")).to_contain_text("Model retina")
        expect(page.locator("#model")).to_have_value("retina")
        page.route(
            "**/models",
            lambda route: route.fulfill(json={"models": route.fetch().json()["models"][:1], "default": "digits"}),
        )
        page.route("**/explain?*", lambda route: route.abort())
        open_files(page, EXAMPLES[1].read_bytes())
        button(page, "Try again").click()
        expect(page.locator("#error")).to_contain_text("no longer has that model")


@both_ways
def test_a_class_opens_on_its_best_frame_and_the_answer_stays_the_volumes(viewer, spots):
    frames = spotted_volume([0, 1, 1, 1, 0, 0, 2, 0])
    open_files(viewer, dicom(frames))
    finished(viewer)
    use(viewer.locator(".chance", has_text="dark"))
    expect(viewer.locator("#frame-result")).to_contain_text("Frame 7 of 8: dark")
    finished(viewer)
    np.testing.assert_array_equal(pixels(viewer, ".scan")[..., 0], frames[6])
    expect(viewer.locator("#reasons-title")).to_have_text("Why dark?")
    expect(viewer.locator("#label")).to_contain_text("bright")
    expect(viewer.locator("#coverage")).to_contain_text("The maps are of frame 7, where dark is likeliest.")
    assert saved(viewer, "JSON of frame 7").suggested_filename == "scan-frame-7-dark-result.json"
    screenshot(viewer, "best-frame")
    use(viewer.locator(".chance", has_text="bright"))
    key = spots.predict(dicom(frames)).frame
    expect(viewer.locator("#frame-result")).to_contain_text(f"Frame {key + 1} of 8, the key frame")


@both_ways
def test_zooming_back_centres_and_neither_the_chosen_class_nor_a_fusion_moves_the_view(viewer):
    open_files(viewer, dicom(FRAMES))
    finished(viewer)
    stage, scan = viewer.locator(".stage").first, viewer.locator(".scan").first

    def place():
        own, outer = scan.bounding_box(), stage.bounding_box()
        return pytest.approx([own["x"] - outer["x"], own["y"] - outer["y"], own["width"]], abs=0.5)

    centred = place()
    for key in ("+", "+", "+", "ArrowLeft", "ArrowUp"):
        stage.press(key)
    for _ in range(3):
        use(button(viewer, "Zoom out"))
    assert place().expected == centred

    use(button(viewer, "Zoom in"))
    zoomed, requests = place(), []
    viewer.on("request", lambda request: requests.append(request.url))
    use(viewer.locator(".chance", has_text="bright"))
    use(viewer.locator("#options summary"))
    assert requests == []
    for title, fusion in (("Combined", "mean"), ("Covered up", "variance")):
        use(button(viewer, title))
        viewer.locator("#position").press("Home")
        waiting = held(viewer, "**/explain?*")
        choose(viewer, "#fusion", fusion)
        until(viewer, lambda waiting=waiting: waiting)
        expect(viewer.locator(".map-title").first).to_have_text(f"{title}: bright")
        viewer.unroute_all()
        finished(viewer)
        expect(viewer.locator(".map-title").first).to_have_text(f"{title}: bright")
        expect(viewer.locator("#frame-result")).to_contain_text("Frame 1 of 5")
        assert place().expected == zoomed
        use(button(viewer, "Combined"))
        expect(viewer.locator(".meaning").first).to_contain_text(f"by {fusion}")
        viewer.wait_for_timeout(1000 * is_narrow(viewer))  # A menu joins the letters that are typed within a second.


@both_ways
def test_a_pinch_zooms_about_the_point_between_the_fingers(viewer):
    open_files(viewer, encode(FRAMES[1]))
    finished(viewer)
    scan, touch = viewer.locator(".scan").first, viewer.context.new_cdp_session(viewer)
    before = scan.bounding_box()
    x, y = before["x"] + before["width"] / 4, before["y"] + before["height"] / 4
    for kind, reach in (("touchStart", 20), ("touchMove", 30), ("touchMove", 40), ("touchEnd", 0)):
        points = [{"id": at, "x": x + side * reach, "y": y} for at, side in enumerate((-1, 1)) if reach]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    expect(viewer.locator("#view")).to_have_text("Zoom 200%")
    after = scan.bounding_box()
    assert [after["x"] + after["width"] / 4, after["y"] + after["height"] / 4] == pytest.approx([x, y], abs=2)


@both_ways
def test_a_truncated_slice_is_named(viewer, tmp_path):
    files = {f"IM{at}.dcm": dicom(each) for at, each in enumerate(series(np.tile(FRAMES, (3, 1, 1))))}
    files |= {"IM11.dcm": files["IM11.dcm"][:-500], ".DS_Store": b"x"}
    (tmp_path / "study").mkdir()
    for name, data in files.items():
        (tmp_path / "study" / name).write_bytes(data)
    viewer.locator("#folder").set_input_files(tmp_path / "study")
    expect(viewer.locator("#error-text")).to_contain_text("“study/IM11.dcm”: The DICOM")
    screenshot(viewer, "error-slice")
    open_files(viewer, zipped({"export/": b"", **{f"export/{name}": files[name] for name in sorted(files)}}))
    expect(viewer.locator("#error-text")).to_contain_text("“export/IM11.dcm”: The DICOM")


@both_ways
@pytest.mark.parametrize("count", [1, 5])
def test_a_file_that_has_been_moved_is_named(viewer, tmp_path, count):
    paths = [tmp_path / f"{at}.dcm" for at in range(count)]
    for path, each in zip(paths, series(FRAMES), strict=False):
        path.write_bytes(dicom(each))
    viewer.locator("#file").set_input_files(paths)
    finished(viewer)
    paths[-1].rename(tmp_path / "elsewhere")
    use(viewer.locator(".chance", has_text="dark"))
    expect(viewer.locator("#error-text")).to_contain_text(f"“{paths[-1].name}” has been moved, changed or deleted")
    in_view(viewer, "#error")
    screenshot(viewer, "error-moved")


@both_ways
def test_a_proxys_limit_on_the_size_is_named(page, spots_server, tmp_path):
    with nginx(spots_server.url, tmp_path) as proxy:
        for viewer in visit(page, proxy):
            open_files(viewer, dicom(np.zeros((8, 512, 512), np.uint8)))  # over nginx's default of 1 MB
            expect(viewer.locator("#error-text")).to_contain_text("too large for a proxy")
            screenshot(viewer, "error-proxy")
            viewer.route("**/explain?*", lambda route: route.abort("connectionreset"))
            open_files(viewer, encode(FRAMES[1]))
            expect(viewer.locator("#error-text")).to_contain_text("The server is up, but the request was cut off")
            screenshot(viewer, "error-cut-off")


@both_ways
def test_after_a_model_has_gone_opening_a_file_lists_the_models_again(viewer, spots_server):
    listing = spots_server.http.get("/models").json()

    def serve(*names):
        models = [listing["models"][0] | {"name": name} for name in names]
        viewer.route("**/models", lambda route: route.fulfill(json={"models": models, "default": None}))

    serve("other")
    viewer.route(
        "**/explain?*", lambda route: route.fulfill(status=404, json={"code": "unknown_model", "detail": "No."})
    )
    open_files(viewer, encode(FRAMES[1]))
    expect(viewer.locator("#error-text")).to_contain_text("no longer has that model")
    screenshot(viewer, "error-model")
    serve("other", "newer")
    open_files(viewer, encode(FRAMES[1]))
    expect(viewer.locator("#model option")).to_have_text(["other", "newer"])
    expect(viewer.locator("#error-text:visible")).to_contain_text("no longer has that model")
    viewer.unroute_all()
    open_files(viewer, encode(FRAMES[1]))
    expect(viewer.locator("#label")).to_have_text("bright")


def test_a_fusion_that_is_chosen_before_the_maps_arrive_keeps_the_frame_and_lost_frames_leave_the_maps(viewer):
    held(viewer, "**/explain?*fusion=rbm&*")
    viewer.route("**/preview?*frame=all*", lambda route: route.fulfill(status=429, json=BUSY))
    open_files(viewer, dicom(FRAMES))
    expect(viewer.locator(".map-role").first).to_have_text("A first look")
    viewer.locator("#position").press("Home")
    viewer.locator("#options summary").click()
    viewer.locator("#fusion").select_option("mean")
    expect(viewer.locator("#error-text")).to_have_text(BUSY["detail"])
    expect(viewer.locator(".meaning").first).to_contain_text("by mean")
    expect(viewer.locator("#frame-result")).to_contain_text(re.compile("Frame 1 of 5.*has not arrived"))
    viewer.unroute("**/preview?*frame=all*")
    button(viewer, "Try again").click()
    until(viewer, lambda: np.array_equal(pixels(viewer, ".scan")[..., 0], FRAMES[0]))


def test_unrelated_pictures_get_no_joint_answer_and_numbered_ones_are_a_volume(viewer):
    def open_named(*names):
        files = zip(names, map(encode, FRAMES), strict=False)
        viewer.locator("#file").set_input_files(
            [{"name": name, "mimeType": "", "buffer": data} for name, data in files]
        )

    open_named("left.png", "right.png")
    expect(viewer.locator("#error-text")).to_contain_text(re.compile("do not say that they are one.*only in a number"))
    expect(viewer.locator("#result")).to_be_hidden()
    open_named("slice1.png", "slice2.png", "slice3.png")
    finished(viewer)
    expect(viewer.locator("#coverage")).to_contain_text("This is for all 3 frames.")
