"""The viewer when options change, a file is bad, or the server goes away."""

import pytest
from playwright.sync_api import expect

from tests.extended.browser import button, finished, open_files, screenshot, visit
from tests.files import dicom
from tests.processes import WHYSERVE, Server
from tests.support import EXAMPLES, encode, spotted_volume

FRAMES = spotted_volume([0, 1, 1, 1, 0])


@pytest.fixture
def viewer(page, spots_server):
    yield from visit(page, spots_server.url)


def test_a_changed_option_gives_a_new_result_and_until_then_the_old_one_is_marked(viewer):
    open_files(viewer, dicom(FRAMES))
    finished(viewer)
    viewer.locator("#options summary").click()
    viewer.locator("#target").select_option("dark")
    expect(viewer.locator(".map-title").first).to_have_text("Regions: dark")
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
        screenshot(page, "error-model")
