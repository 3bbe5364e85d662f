from dataclasses import replace

import numpy as np

from tests.support import bars
from whyserve.audit.run import audit

HOSTILE = '"><h1 id="injected">'


def test_a_browser_shows_every_picture_and_asks_for_nothing_else(tiny, page, tmp_path):
    data = bars(24, seed=2)
    data = replace(data, names=np.char.add(HOSTILE, data.names), metadata={HOSTILE: (np.arange(24) % 2).astype(str)})
    report = audit(tiny, tiny.description, data, tmp_path)
    address, requests = (tmp_path / "audit.html").as_uri(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert page.locator("#ranking a").all_inner_texts() == [f"z{latent.index}" for latent in report.latents]
    assert HOSTILE in page.inner_text("#z0")
    assert page.locator("#injected").count() == 0
    assert len(widths) == 3 + 4 * (1 + 3 + 12)
    assert all(widths)
    assert [url for url in requests if not url.startswith("data:")] == [address]
