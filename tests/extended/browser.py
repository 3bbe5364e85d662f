"""What the viewer's tests share."""

import os
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from tests.processes import PATIENCE

expect.set_options(timeout=PATIENCE * 125)

_PIXELS = "c => [[...c.getContext('2d').getImageData(0, 0, c.width, c.height).data], c.height, c.width]"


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


def open_files(page, *files, name="scan"):
    page.locator("#file").set_input_files(
        [{"name": name + str(at or ""), "mimeType": "", "buffer": data} for at, data in enumerate(files)]
    )


def finished(page):
    expect(page.locator("#result:not(.stale)")).to_be_visible()
    expect(page.locator("#progress")).to_be_hidden()


def button(page, name):
    return page.get_by_role("button", name=name).first


def pixels(page, selector):
    values, *shape = page.locator(selector).first.evaluate(_PIXELS)
    return np.reshape(values, (*shape, 4))


def screenshot(page, name):
    """For a person to look at, where WHYSERVE_TEST_SCREENSHOTS names a folder."""
    if folder := os.environ.get("WHYSERVE_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
