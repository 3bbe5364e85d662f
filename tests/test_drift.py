"""Drift, from a bundle's baseline to a real server's route and metrics."""

import pytest
from scipy.ndimage import gaussian_filter

import whyserve
from tests.files import dicom
from tests.processes import WHYSERVE, Server, invoke, wait_until
from tests.support import encode, spotted, spotted_volume, write_npz
from whyserve.core.errors import DataError

UNSEEN = spotted(600, seed=9)
BLURRED = gaussian_filter(UNSEEN.images[:, 0], (0, 0.6, 0.6))


def saved(images, folder):
    folder.mkdir()
    for number, image in enumerate(images):
        (folder / f"{number}.png").write_bytes(encode(image))
    return folder


@pytest.fixture(scope="module")
def watching(spots_folder, tiny_folder, tmp_path_factory):
    """It also serves `site`, whose baseline is the blurred scanner's."""
    folder = tmp_path_factory.mktemp("drift")
    invoke(
        "baseline",
        saved(BLURRED[:300], folder / "scans"),
        "--model",
        spots_folder,
        "--out",
        folder / "site",
        "--name=site",
    )
    models = [f"--model={each}" for each in (spots_folder, folder / "site", tiny_folder)]
    with Server([*WHYSERVE, "serve", *models], folder / "server") as server:
        yield server


def after(server, images, model="spots"):
    for image in images:
        server.http.post(f"/predict?model={model}", content=encode(image)).raise_for_status()
    return server.http.get(f"/models/{model}/drift").json()


def test_a_scan_counts_once_by_whichever_route_and_a_volume_as_one(watching):
    def images():
        return after(watching, [])["images"]

    first, second = map(encode, spotted(2, seed=11).images[:, 0])
    assert images() == 0
    for route, scan in [
        ("/predict?", first),
        ("/explain?preset=quick&", first),
        ("/predict?", dicom(spotted_volume([0, 1, 1, 1]))),
    ]:
        assert "checksum" not in watching.http.post(f"{route}model=spots", content=scan).raise_for_status().text
    watching.http.post("/explain?preset=quick&model=spots", content=second).raise_for_status()
    wait_until(lambda: images() >= 3)
    assert (images(), watching.metric("whyserve_predictions_total", role="predictor")) == (3, 1 + 4)


def test_a_changed_scanner_is_told_from_a_changed_mix_of_cases(watching):
    same, one_class = after(watching, UNSEEN.images[:200, 0]), after(watching, UNSEEN.images[UNSEEN.labels == 1, 0])
    blurred = after(watching, BLURRED[:200])
    assert [(each["images"], each["drifted"]) for each in (same, one_class, blurred)] == [
        (200, False),
        (200, False),
        (200, True),
    ]
    assert (same["cases_changed"], one_class["cases_changed"]) == (False, True)
    assert "answer bright is in" in one_class["summary"]
    assert "sharpness is lower" in blurred["summary"]
    signal = {"version": blurred["model"]["version"], "signal": "sharpness", "kind": "scanner"}
    assert watching.metric("whyserve_drift_count", **signal) >= 600
    assert 200 < watching.metric("whyserve_drift_bucket", **signal, le="0.1") < 280
    assert watching.metric("whyserve_drift_baseline", **signal, le="0.1") == 0.1


def test_a_sites_own_scans_can_be_the_baseline(watching):
    assert after(watching, BLURRED[300:500], "site")["drifted"] is False
    assert "sharpness is higher" in after(watching, UNSEEN.images[:200, 0], "site")["summary"]
    assert watching.http.get("/models/site").json()["baseline"] == {"source": "site", "scans": 300}


def test_a_model_with_no_baseline_does_not_claim_that_nothing_has_changed(watching):
    report = watching.http.get("/models/tiny/drift").json()
    assert (report["drifted"], "whyserve baseline" in report["summary"]) == (None, True)
    assert watching.http.get("/models/absent/drift").status_code == 404


def test_a_baseline_needs_a_hundred_scans(spots_folder, tmp_path):
    with pytest.raises(DataError, match="needs 100 scans, and there are 99"):
        invoke("baseline", saved(BLURRED[:99], tmp_path / "scans"), "--model", spots_folder, "--out", tmp_path / "out")


def test_new_concepts_are_not_held_to_the_old_ones_baseline(spots_folder, tmp_path):
    invoke(
        "concepts",
        write_npz(spotted(120), tmp_path / "a.npz"),
        "--model",
        spots_folder,
        "--count=2",
        "--out",
        tmp_path / "new",
    )
    for folder, has_concepts in ((spots_folder, True), (tmp_path / "new", False)):
        measures = {each.measure for each in whyserve.load(folder)._bundle.manifest.baseline.signals}
        assert ("sharpness" in measures, "concept" in measures) == (True, has_concepts)
