"""Which engines run, and that resuming from the prediction's pass changes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import whyserve
from tests.decoding import sample_of
from tests.support import AS_IT_IS, assert_same_map, bars, channels_last, spotted
from tests.workflows.importing.networks import FAMILIES, SIZE, build
from whyserve.core.options import ExplainOptions
from whyserve.explain.engine import explain
from whyserve.explain.planning import resolve

IMAGE = channels_last(bars(2, SIZE).images[1])


@pytest.fixture(scope="module", params=FAMILIES)
def imported(request):
    return request.param, whyserve.from_torch(
        build(request.param), size=SIZE, channels=3, labels=["a", "b", "c"], **AS_IT_IS
    )


def quick_and_plain(model, image=IMAGE):
    """The quick one has no way to run the first part of the network in PyTorch."""
    network, plan = model._network, resolve(ExplainOptions(preset="quick"), model._bundle.manifest)
    fast, plain = replace(network, cut=network.cut._replace(features=None, through=None)), replace(network, crossing=0)
    return (explain(each, sample_of(image, model.preprocessing), plan) for each in (fast, plain))


def test_quick_starts_from_the_predictions_own_pass(imported):
    (found,), (expected,) = (each.attributions for each in quick_and_plain(imported[1]))
    np.testing.assert_allclose(found.values, expected.values, atol=1e-3 * expected.values.max() + 1e-7)


def test_quick_gives_the_concepts_from_that_pass_too(spots):
    found, expected = quick_and_plain(spots, spotted(4).images[2, 0])
    assert ([each.method for each in found.attributions], found.random_scores) == (["grad_cam"], None)
    for ours, theirs in zip(
        (*found.concepts.items, *found.attributions), (*expected.concepts.items, *expected.attributions), strict=True
    ):
        assert_same_map(ours.values, theirs.values)


def test_other_options_override_the_preset(tiny, bar):
    def options(**given):
        return tiny.explain(bar, preset="quick", **given).provenance.options

    assert (options()["paths"], options(methods="saliency")["methods"]) == (["image_to_prediction"], ["saliency"])
    assert (options(include="scores")["include"], options(fuse="saliency,image")["fusion"]) == (["scores"], ["rbm"])
    assert "image_to_latent" in options(latents=1)["paths"]


def test_provenance_names_the_engine_of_each_stage(tiny, bar, imported):
    options = {"methods": "smoothgrad,occlusion", "fusion": "none", "include": "none", "paths": "image_to_prediction"}
    own, other = (
        model.explain(image, **options).provenance.engines for model, image in ((tiny, bar), (imported[1], IMAGE))
    )
    assert (own["smoothgrad"], own["occlusion"]) == (["cnn_backward"], ["cnn_occlusion"])
    assert (other["smoothgrad"], other["occlusion"]) == (["autograd"], ["onnxruntime"])


def test_a_fall_back_is_logged_and_gives_the_same_map(spots, monkeypatch, caplog):
    image = spotted(4).images[2, 0]
    expected = spots.explain(image, preset="quick").attributions[0].values
    monkeypatch.setattr("whyserve.model.loading._RESUMING_TOLERANCE", -1)
    with caplog.at_level("INFO", "whyserve"):
        found = whyserve.load(spots._bundle.folder).explain(image, preset="quick").attributions[0].values
    assert "falls back to a second pass" in caplog.text
    assert_same_map(found, expected)
