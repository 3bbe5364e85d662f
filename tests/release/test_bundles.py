"""Bundles that a release wrote, with the answers that it gave."""

import json

import pytest

import whyserve
from tests.release.records import BUNDLES, assert_holds, unpack


@pytest.mark.parametrize("archive", BUNDLES, ids=lambda path: f"{path.parent.name}-{path.name[7:-7]}")
def test_a_released_bundle_opens_unchanged_and_answers_the_same(archive, tmp_path):
    folder = unpack(archive, tmp_path) / "bundle"
    recorded = json.loads((tmp_path / "answers.json").read_text())
    files = {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}
    model = whyserve.load(folder)
    assert_holds(model.description.model_dump(mode="json"), recorded["description"], "description")
    for number, request in enumerate(recorded["requests"]):
        answer = getattr(model, request["verb"])(archive.with_name("image.png"), **request["options"])
        assert_holds(answer.model_dump(mode="json"), request["answer"], f"request {number}")
    assert {path.name: path.stat().st_mtime_ns for path in folder.iterdir()} == files
