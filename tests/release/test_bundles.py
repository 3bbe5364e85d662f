"""Bundles that a release wrote, with the answers that it gave."""

import json

import pytest

import whyserve
from tests.release.records import RELEASES, assert_holds, unpack

KINDS = ("latent", "weights", "onnx")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_bundle_opens_unchanged_and_answers_the_same(release, kind, tmp_path):
    folder = unpack(release / f"bundle-{kind}.tar.xz", tmp_path) / "bundle"
    recorded = json.loads((tmp_path / "answers.json").read_text())
    files = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    model = whyserve.load(folder)
    assert_holds(model.description.model_dump(mode="json"), recorded["description"], "description")
    for number, request in enumerate(recorded["requests"]):
        answer = getattr(model, request["verb"])(release / "image.png", **request["options"])
        assert_holds(answer.model_dump(mode="json"), request["answer"], f"request {number}")
    assert {path.name: path.stat().st_mtime_ns for path in folder.iterdir()} == files


def test_the_first_release_is_on_record():
    assert "ec76ca1" in [release.name for release in RELEASES]
