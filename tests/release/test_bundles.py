"""Bundles that a release wrote, with the answers that it gave. CHANGELOG.md gives each exception made here."""

import json

import numpy as np
import pytest

import whyserve
from tests.release.records import BUNDLES, array_of, assert_holds, unpack
from tests.support import assert_same_map

FUSIONS = {"rbm", "rbm_metric", "rbm_robust", "guided", "mean", "variance"}


def opened(archive, folder):
    unpack(archive, folder)
    return whyserve.load(folder / "bundle"), json.loads((folder / "answers.json").read_text())


def without_repairs(answer, manifest, options):
    """The answer, less what came from patients' scans or from DeepLIFT's faulty rule for max pooling, and the
    concepts' places, which only `quick` leaves on their cells.
    """
    had_scans = manifest["references"] == "images"
    pools = "resnet" in (manifest["architecture"] or {}).get("encoder", "")
    changed = {"expected_gradients", "guided"} if had_scans else set()
    changed |= {"deeplift", *FUSIONS} if pools else set()
    kept = [
        each
        for each in answer.get("attributions", ())
        if each["method"] not in changed and not (had_scans and each["path"] == "latent_to_prediction")
    ]
    for each in kept:
        if not array_of(each["values"]).any():  # A blank map now has the random map's scores.
            each["scores"] = None
    for item in answer.get("concepts", {}).get("items", ()) if options.get("preset") != "quick" else ():
        item["values"] = None
    left_out = {"traversals"} if had_scans else set()
    left_out |= {"warnings"} if changed and "attributions" in answer else set()
    return {key: value for key, value in {**answer, "attributions": kept}.items() if key not in left_out}


@pytest.mark.parametrize("archive", BUNDLES, ids=lambda path: f"{path.parent.name}-{path.name[7:-7]}")
def test_a_released_bundle_opens_unchanged_and_answers_the_same(archive, tmp_path):
    model, recorded = opened(archive, tmp_path)
    files = {path.name: path.read_bytes() for path in (tmp_path / "bundle").iterdir()}
    manifest, described = json.loads(files["manifest.json"]), recorded["description"]
    described["input"] = described.pop("preprocessing", described["input"])
    gone = {"has_extra_sources", "training_images"}
    assert_holds(model.description.model_dump(mode="json"), {key: described[key] for key in described.keys() - gone})
    for number, request in enumerate(recorded["requests"]):
        options, expected = request["options"], request["answer"]
        if "one-logit" in archive.name:
            without = (each["logits_without"] for each in expected.get("concepts", {}).get("items", ()))
            for logits in (expected["prediction"]["logits"], *without):
                logits[0] = -logits[1]
            if options.get("target") == 0:  # These were blank; the next test has them.
                continue
        if manifest["format_version"] == 1 and "fusion" in options:  # `guided` had no further sources.
            options["fuse"] = expected["provenance"]["options"]["fuse"]
        if request["verb"] == "explain":
            options.setdefault("preset", "full")
        answer = getattr(model, request["verb"])(archive.with_name("image.png"), **options).model_dump(mode="json")
        assert_holds(*(without_repairs(each, manifest, options) for each in (answer, expected)), f"request {number}")
    assert {path.name: path.read_bytes() for path in (tmp_path / "bundle").iterdir()} == files


@pytest.mark.parametrize("archive", [each for each in BUNDLES if "one-logit" in each.name], ids=lambda path: path.name)
def test_a_released_bundle_of_one_logit_explains_its_first_class_too(archive, tmp_path):
    model, recorded = opened(archive, tmp_path)
    second = recorded["requests"][1]["answer"]
    first = model.explain(archive.with_name("image.png"), target=0, methods="occlusion", fusion="none")
    (occlusion,) = (each for each in second["attributions"] if each["method"] == "occlusion")
    assert_same_map(first.attributions[0].values, -array_of(occlusion["values"]), 0.01)
    expected = [-each["contribution"] for each in second["concepts"]["items"]]
    np.testing.assert_allclose([each.contribution for each in first.concepts.items], expected, atol=1e-3)


def test_both_formats_are_on_record():
    assert {archive.parent.name for archive in BUNDLES} >= {"ec76ca1", "5c59c82"}
