"""Saving from the viewer, while other things happen."""

import json

import pytest
from playwright.sync_api import expect

from tests.extended.browser import (
    both_ways,
    button,
    finished,
    held,
    in_view,
    open_files,
    saved,
    screenshot,
    use,
    visit,
)
from tests.files import dicom
from tests.support import encode, spotted_volume

FRAMES = spotted_volume([0, 1, 1, 1, 0])


@pytest.fixture
def viewer(page, spots_server):
    yield from visit(page, spots_server.url)


@both_ways
def test_beside_another_frame_the_buttons_name_the_frame_that_they_save_and_its_concepts_fade(viewer, spots):
    key = spots.predict(dicom(FRAMES)).frame
    open_files(viewer, dicom(FRAMES), name="left eye.v2.dcm")
    finished(viewer)
    expect(viewer.locator("#concepts")).to_have_css("opacity", "1")
    viewer.locator("#position").press("Home")
    expect(viewer.locator("#concepts")).to_have_css("opacity", "0.35")
    expect(viewer.locator("#elsewhere:visible")).to_contain_text(f"about frame {key + 1},")
    name = f"left eye.v2-frame-{key + 1}-report.png"
    assert saved(viewer, f"Report of frame {key + 1}").suggested_filename == name
    expect(viewer.locator("#saves")).to_contain_text(f"Saved {name}.")
    screenshot(viewer, "other-frame")
    use(button(viewer, "Explain this frame"))
    file = saved(viewer, "JSON of frame 1")
    assert file.suggested_filename == "left eye.v2-frame-1-result.json"
    assert json.loads(file.path().read_text())["provenance"]["options"]["frame"] == 0


@both_ways
def test_a_save_before_the_maps_are_finished_has_them_all_and_outlasts_other_choices(viewer):
    streams = held(viewer, "**/explain?*stream=maps")
    open_files(viewer, dicom(FRAMES))
    expect(viewer.locator(".map-role").first).to_have_text("A first look")
    result = json.loads(saved(viewer, "JSON").path().read_text())
    assert result["attributions"][result["main"]]["scores"]
    assert {"grad_cam", "occlusion", "rbm"} < {each["method"] for each in result["attributions"]}
    assert len(streams) == 1
    viewer.unroute_all()
    finished(viewer)

    reports = []
    viewer.route(
        "**/explain?*",
        lambda route: reports.append(route) if route.request.headers["accept"] == "image/png" else route.continue_(),
    )
    use(button(viewer, "Report"))
    use(viewer.locator(".chance", has_text="dark"))
    expect(viewer.locator("#reasons-title")).to_contain_text("dark")
    use(button(viewer, "Report"))
    viewer.locator("#position").press("Home")
    if button(viewer, "Explain this frame").is_hidden():
        viewer.locator("#position").press("End")
    use(button(viewer, "Explain this frame"))
    expect(viewer.locator("#coverage")).to_contain_text("alone")
    with viewer.expect_download() as download:
        reports[0].continue_()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    reports[1].fulfill(status=429, json={"code": "busy", "detail": "The queue is full."})
    expect(viewer.locator("#saves li")).to_contain_text(["Saved scan-frame", "was not saved. The queue is full."])
    in_view(viewer, "#saves")
    screenshot(viewer, "error-save")


@both_ways
def test_a_key_that_is_refused_during_a_save_is_asked_for_and_the_save_goes_on(viewer):
    open_files(viewer, encode(FRAMES[1]))
    finished(viewer)
    viewer.route(
        "**/explain?*",
        lambda route: (
            route.continue_()
            if route.request.headers.get("authorization") == "Bearer new"
            else route.fulfill(status=401)
        ),
    )
    use(button(viewer, "Report"))
    expect(viewer.locator("#saves")).to_contain_text("scan-report.png was not saved. This server needs a key.")
    expect(viewer.locator("#key")).to_be_focused()
    in_view(viewer, "#key")
    screenshot(viewer, "error-save-key")
    with viewer.expect_download() as download:
        viewer.keyboard.type("new\n")
    assert download.value.suggested_filename == "scan-report.png"
    expect(viewer.locator("#saves li")).to_have_count(1)
    expect(viewer.locator("#key-form")).to_be_hidden()
