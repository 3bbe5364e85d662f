"""Bundles that change under a running server."""

import json
import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.files import dicom
from tests.processes import WHYSERVE, Server, invoke, wait_until
from tests.support import encode, spotted_volume, variant
from whyserve.model.bundle.reading import open_bundle
from whyserve.model.bundle.writing import write_bundle

FRAMES = spotted_volume([0, 0, 1, 1, 1, 0] * 6)
IMAGE, VOLUME = encode(FRAMES[2]), dicom(FRAMES)
LIGHT = "methods=grad_cam&fusion=none&include=none"
REQUESTS = [("/predict", IMAGE), ("/predict?frame=all", VOLUME), (f"/explain?{LIGHT}", IMAGE)]
REQUESTS += [(f"/explain?frame=all&{LIGHT}", VOLUME)]


def numbers_in(answer):
    """Each variant's labels end in its number."""
    labels = [answer["prediction"]["label"], *(each["label"] for each in answer.get("frames", ()))]
    return {int(each.rpartition("-")[2]) for each in [*labels, answer.get("target", labels[0])]}


def newest(server):
    return server.http.get("/models").json()["models"][0]["version"]


@pytest.fixture
def variants(spots_folder, tmp_path):
    return {variant(spots_folder, tmp_path / f"v{number}", number): number for number in range(1, 22)}


def install(source, folder):
    bundle = open_bundle(source)
    return write_bundle(folder, bundle.manifest, bundle.contents(), overwrite=True).version


def test_twenty_swaps_under_load_give_no_error_and_no_mixed_answer(variants, tmp_path):
    numbers, stop, seen = {install(tmp_path / "v1", tmp_path / "live"): 1}, threading.Event(), []

    def ask(path, body):
        while not stop.is_set():
            answer = server.http.post(path, content=body).raise_for_status().json()
            seen.append((path, answer["model"]["version"], numbers_in(answer)))

    def has_answered(version):
        return version in {each[1] for each in seen[-50:]} or any(each.done() for each in clients)

    def listed():
        return [each.labels["version"] for each in server.samples() if each.name == "whyserve_model_info"]

    command = [*WHYSERVE, "serve", "--model", tmp_path / "live"]
    with Server(command, tmp_path / "server", WHYSERVE_RELOAD_SECONDS=0.2) as server, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask, *each) for each in REQUESTS * 2]
        try:
            for number in range(2, 22):
                numbers[version := install(tmp_path / f"v{number}", tmp_path / "live")] = number
                if number % 4:  # The others are replaced again before they have been loaded.
                    wait_until(lambda version=version: has_answered(version))
        finally:
            stop.set()
        for each in clients:
            each.result()
        wait_until(lambda: listed() == [version] * 3)
    print(Counter(path for path, _, _ in seen))
    assert all(found == {numbers[version]} for _, version, found in seen)
    assert len({version for _, version, _ in seen}) >= 15


def test_versions_side_by_side_and_a_bundle_that_only_a_runner_finds_broken(variants, tmp_path):
    old, new, *_ = variants
    shutil.copytree(tmp_path / "v1", tmp_path / "models/a")
    (tmp_path / "scan.png").write_bytes(IMAGE)
    with Server([*WHYSERVE, "serve", "--model", tmp_path / "models"], tmp_path / "server") as server:
        shutil.copytree(tmp_path / "v2", tmp_path / "models/b")
        wait_until(lambda: newest(server) == new)
        assert server.http.get(f"/models/spots@{old[:4]}").json()["versions"] == [new, old]
        assert numbers_in(server.http.post(f"/explain?model=spots@{old}&{LIGHT}", content=IMAGE).json()) == {1}
        assert (
            "bright-1" in invoke("predict", tmp_path / "scan.png", "--url", server.url, f"--model=spots@{old}").stdout
        )
        bundle = open_bundle(tmp_path / "v3")
        write_bundle(tmp_path / "models/b", bundle.manifest, {**bundle.contents(), "weights.safetensors": b"?"}, True)
        wait_until(lambda: server.metric("whyserve_broken_bundles", role="gateway"))
        (problem,) = server.http.get("/models").json()["problems"]
        assert (problem["model"], problem["code"], str(tmp_path) in json.dumps(problem)) == (
            "spots",
            "bad_bundle",
            False,
        )
        assert [numbers_in(server.http.post(path, content=body).json()) for path, body in REQUESTS] == [{2}] * 4

        def reporters():
            return {each["service"] for each in server.records() if each["message"] == "broken bundle"}

        wait_until(lambda: reporters() == {"explainer", "gateway"})


def test_a_runner_with_another_version_gives_whole_answers_or_none(variants, tmp_path):
    explainer = [sys.executable, "-m", "bentoml", "serve", "whyserve.serving.explainer:Explainer"]
    with Server(explainer, tmp_path / "explainer", WHYSERVE_MODELS=tmp_path / "v2") as other:
        command = [*WHYSERVE, "serve", "--model", tmp_path / "v1"]
        with Server(command, tmp_path / "gateway", WHYSERVE_EXPLAINER_URL=other.url) as server:
            *answers, refused = (server.http.post(path, content=body).json() for path, body in REQUESTS)
            pinned = server.http.post(f"/explain?model=spots@{next(iter(variants))}", content=IMAGE).json()
    assert [(variants[each["model"]["version"]], numbers_in(each)) for each in answers] == [
        (1, {1}),
        (1, {1}),
        (2, {2}),
    ]
    assert [(each["status"], each["code"]) for each in (refused, pinned)] == [(503, "version_unavailable")] * 2
