import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import whyserve
from tests.processes import invoke
from tests.support import bars, tiny_recipe, write_folders
from whyserve.core.errors import BusyError, ConfigurationError, DataError
from whyserve.core.storage import jobs
from whyserve.workflows.audit.run import audit
from whyserve.workflows.training.pipeline import train

DATA = bars(36, seed=2)


def run(model, data, out, **options):
    return audit(model, model.description, data, out, **options)


def marked(count, seed):
    """Two classes of the same shapes. Only a mark in the top right corner tells them apart."""
    data = bars(count, seed=seed)
    labels = np.arange(count) // 3 % 2
    data.images[labels == 1, :, :4, 29:] = 255
    return replace(data, labels=labels, classes=("clean", "marked"))


class Spy:
    """A model whose calls can fail on cue."""

    def __init__(self, model, fail=lambda call: None):
        self.model, self.description, self.fail, self.calls = model, model.description, fail, 0

    def explain(self, image, **options):
        self.calls += 1
        self.fail(self.calls)
        return self.model.explain(image, **options)


@pytest.fixture(scope="module")
def report(tiny, tmp_path_factory):
    return run(tiny, DATA, tmp_path_factory.mktemp("audit"))


@pytest.mark.parametrize("latents", [4, 0], ids=["with latents", "plain classifier"])
def test_a_planted_marker_is_found(tmp_path, latents):
    recipe = tiny_recipe(latents=latents, references="images")
    model = whyserve.load(train(marked(90, 0), recipe, tmp_path / "model", "marked").folder)
    found = run(model, marked(36, 1), tmp_path / "audit")
    (finding,) = found.findings
    spot = (found.latents[0].mean_map if latents else found.mean_maps["marked"]).hotspot
    assert (finding.kind in ("marker", "border"), finding.label, finding.effect) == (True, "marked", 1)
    assert spot["left"] >= 27
    assert spot["top"] <= 2
    assert found.suspects == finding.latents == [each.index for each in found.latents][: len(finding.latents)]
    assert bool(finding.latents) == bool(latents)


def test_a_model_that_reads_the_shapes_has_no_finding(report):
    assert report.findings == []


def test_the_measures_equal_those_computed_from_the_torch_modules(report, tiny):
    z, centre = tiny.encoder(torch.tensor(DATA.images / 255).float()), tiny.encoder(tiny.references).mean(0)
    for latent in report.latents:
        neutral = z.clone()
        neutral[:, latent.index] = centre[latent.index]
        assert latent.neutralised.accuracy == pytest.approx(
            np.mean(tiny.head(neutral).argmax(1).numpy() == DATA.labels)
        )
        assert latent.highest[0].name == DATA.names[z[:, latent.index].argmax()]
        assert latent.lowest[0].name == DATA.names[z[:, latent.index].argmin()]
    options = {"paths": "latent_to_prediction", "methods": "expected_gradients", "fusion": "none"}
    direct = np.mean([np.abs(tiny.explain(image, **options).attributions[0].values) for image in DATA.images], 0)
    for latent in report.latents:
        np.testing.assert_allclose(
            list(latent.global_attribution.values()), direct[:, latent.index], rtol=0.1, atol=0.02
        )


def test_a_latent_may_track_a_column_without_that_being_a_finding(report, tiny, tmp_path):
    index = max(report.latents, key=lambda latent: latent.reliance).index
    values = np.array([tiny.predict(image).prediction.latent[index] for image in DATA.images])
    medians = np.array([np.median(values[DATA.labels == label]) for label in DATA.labels])
    columns = {
        "device": np.where(values > medians, "A", "B"),
        "day": (np.arange(36) // 18).astype(str),
        "uid": np.char.add("u", DATA.names),
    }
    found = run(tiny, replace(DATA, metadata=columns), tmp_path)
    (latent,) = (each for each in found.latents if each.index == index)
    tracking = {each.column: each.within_class for each in latent.tracking}
    assert tracking["device"] > 0.3 > tracking["day"]
    assert found.findings == []
    assert "uid" in found.notes[-1]


@pytest.mark.extended
def test_an_interrupted_audit_resumes_without_repeating_work(report, tiny, tmp_path, tmp_path_factory):
    def interrupt(call):
        if call >= 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(Spy(tiny, interrupt), DATA, tmp_path)
    next(tmp_path.glob(".unfinished-*/classify-3.npz")).write_bytes(b"cut short")
    resumed, whole = Spy(tiny), Spy(tiny)
    run(whole, DATA, tmp_path_factory.mktemp("whole"))
    assert run(resumed, DATA, tmp_path).model_dump_json() == report.model_dump_json()
    assert resumed.calls == whole.calls - 99 + 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["audit.html", "audit.json"]


def test_a_busy_server_is_asked_again_and_another_version_is_refused(tiny, tmp_path, monkeypatch):
    def busy(call):
        if call % 7 == 0:
            raise BusyError("full")

    monkeypatch.setattr(jobs, "RETRY_WAITS", (0,))
    assert run(Spy(tiny, busy), DATA, tmp_path, images=6).images == 6
    with pytest.raises(ConfigurationError, match="A replica answered with version"):
        audit(tiny, tiny.description.model_copy(update={"version": "older"}), DATA, tmp_path)


def test_classes_are_matched_by_name(tiny, tmp_path):
    two = DATA.select(np.flatnonzero(DATA.labels > 0)[:8])
    assert run(tiny, replace(two, labels=2 - two.labels, classes=("Square", "down")), tmp_path).accuracy.accuracy == 1
    with pytest.raises(DataError, match=r"no class 'box'.*across, down, square"):
        run(tiny, replace(DATA, classes=("across", "down", "box")), tmp_path)


def test_an_audit_over_http_equals_a_local_one(server, tiny_folder, tmp_path):
    data = write_folders(DATA, tmp_path / "data")
    invoke("audit", data, "--images=9", "--out", tmp_path / "here", "--model", tiny_folder)
    invoke("audit", data, "--images=9", "--out", tmp_path / "there", "--model=tiny", "--url", server.url)
    here, there = (json.loads((tmp_path / out / "audit.json").read_text()) for out in ("here", "there"))
    assert (here.pop("training_share"), there.pop("training_share")) == (0, None)  # A server does not give its filter.
    assert len(there.pop("caveats")) == len(here.pop("caveats")) + 1
    assert here == there
    assert there["images"] == 9


def test_names_show_everywhere_as_text_and_the_page_loads_nothing(tiny_folder, tmp_path):
    folder, name = shutil.copytree(tiny_folder, tmp_path / "model"), "<script>$\\x$"
    invoke("name-latents", folder, f"2={name}", "0=dropped")
    invoke("name-latents", folder, "0=")
    model = whyserve.load(folder)
    assert model.predict(DATA.images[0]).prediction.latent_names == [None, None, name, None]
    run(
        model,
        replace(DATA, names=np.char.add('"><b>', DATA.names), metadata={"<i>": DATA.labels.astype(str)}),
        tmp_path,
        images=6,
    )
    page = (tmp_path / "audit.html").read_text()
    assert "z2: &lt;script&gt;$\\x$" in page
    assert not re.search(r'<script|"><b>\d|<i>', page)
    assert all(address.startswith(("data:image/png", "#")) for address in re.findall(r'(?:src|href)="([^"]*)', page))
    invoke(
        "explain", next(write_folders(bars(1), tmp_path / "one").rglob("*.png")), "--model", folder, "--out", tmp_path
    )
    assert (tmp_path / "0/report.png").exists()
