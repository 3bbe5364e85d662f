"""What the viewer's tests share."""

import base64
import os
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.processes import PATIENCE, program, wait_until

expect.set_options(timeout=PATIENCE * 125)

OFFLINE = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
WIDE, NARROW = (1400, 900), (400, 800)
both_ways = pytest.mark.parametrize("page", [WIDE, NARROW], ids=["pointer", "keyboard-400px"], indirect=True)

_PIXELS = """canvas => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return [btoa(Array.from(data, (byte) => String.fromCharCode(byte)).join("")), height, width];
}"""


def launch():
    """A fixture's body. While it lasts, Playwright's event loop runs, and `asyncio.run` cannot."""
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield (launched := playwright.chromium.launch(executable_path=chromium, args=OFFLINE))
        launched.close()


def visit(page, url):
    """A fixture's body. Afterwards, nothing has been loaded from elsewhere, and no script has failed."""
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.goto(url)
    expect(page.locator("#model option").first).to_be_attached()
    yield page
    assert [each for each in requests if not each.startswith((url, "data:", "blob:"))] == faults == []
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def is_narrow(page):
    return page.viewport_size["width"] == NARROW[0]


def use(control):
    """A click or, in a narrow window, the Enter key."""
    expect(control).to_be_enabled()
    control.press("Enter") if is_narrow(control.page) else control.click()


def choose(page, menu, label):
    """An entry of a menu. In a narrow window, its first letters are typed."""
    if is_narrow(page):
        page.locator(menu).press_sequentially(label)
    else:
        page.locator(menu).select_option(page.locator(f"{menu} option", has_text=label).first.evaluate("o => o.value"))
    expect(page.locator(f"{menu} option:checked")).to_contain_text(label)


def in_view(page, *selectors):
    for selector in selectors:
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)


def saved(page, name):
    with page.expect_download() as download:
        use(button(page, name))
    return download.value


def held(page, pattern):
    """Requests that match wait in the returned list, until the test lets them `continue_`."""
    waiting = []
    page.route(pattern, lambda route: waiting.append(route))
    return waiting


def open_files(page, *files, name="scan"):
    page.locator("#file").set_input_files(
        [{"name": name + str(at or ""), "mimeType": "", "buffer": data} for at, data in enumerate(files)]
    )


def finished(page):
    expect(page.locator("#result:not(.stale)")).to_be_visible()
    expect(page.locator("#progress")).to_be_hidden()


def button(page, name):
    return page.get_by_role("button", name=name).first


def until(page, holds):
    """Playwright handles routes only while it waits for something."""
    wait_until(lambda: page.wait_for_timeout(10) or holds())


def pixels(page, selector):
    data, *shape = page.locator(selector).first.evaluate(_PIXELS)
    return np.frombuffer(base64.b64decode(data), np.uint8).reshape(*shape, 4).astype(int)


def screenshot(page, name):
    """For a person to look at, where WHYSERVE_TEST_SCREENSHOTS names a folder."""
    if folder := os.environ.get("WHYSERVE_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}{'-400' * is_narrow(page)}.png"))
