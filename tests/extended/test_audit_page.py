import json
from dataclasses import replace

import numpy as np

from tests.processes import invoke
from tests.support import bars, spotted, write_npz
from whyserve.workflows.audit.run import audit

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
    assert page.locator("#concept-ranking a").all_inner_texts() == [f"c{each.index}" for each in report.concepts]
    assert len(widths) >= 3 + 4 * (1 + 3 + 12) + sum(2 * len(each.highest) for each in report.concepts)
    assert all(widths)
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_the_atlas_and_the_evaluation_show_their_pictures_and_keep_labels_as_text(spots_folder, page, tmp_path):
    data = write_npz(replace(spotted(60), classes=("none", HOSTILE, "$\\x$")), tmp_path / "data.npz")
    invoke("concepts", data, "--model", spots_folder, "--out", tmp_path / "model", "--keep")
    manifest = json.loads((tmp_path / "model/manifest.json").read_text())
    (tmp_path / "model/manifest.json").write_text(json.dumps({**manifest, "labels": ["none", HOSTILE, "$\\x$"]}))
    invoke("evaluate", data, "--model", tmp_path / "model", "--images=0", "--out", tmp_path / "scores.json")
    for name in ("model.atlas.html", "scores.html"):
        page.goto((tmp_path / name).as_uri())
        assert HOSTILE in page.inner_text("body")
        assert page.locator("#injected").count() == 0
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 2
        assert all(widths)
