"""The quick preset and the gradient graph, against the plain PyTorch ways."""

import copy

import numpy as np
import pytest

import whyserve
from tests.support import AS_IT_IS, assert_same_map, bars, channels_last, spotted
from tests.workflows.importing.networks import FAMILIES, SIZE, build
from whyserve.core.options import ExplainOptions
from whyserve.explain.engine import explain
from whyserve.explain.planning import resolve
from whyserve.images.decode import decode
from whyserve.images.prepare import prepare
from whyserve.model.engines.gradient_graph import GradientGraph

IMAGE = channels_last(bars(2, SIZE).images[1])


@pytest.fixture(scope="module", params=FAMILIES)
def imported(request):
    return request.param, whyserve.from_torch(
        build(request.param), size=SIZE, channels=3, labels=["a", "b", "c"], **AS_IT_IS
    )


def run(backend, image=IMAGE, **options):
    return explain(
        backend,
        prepare(decode(image), backend.manifest.input),
        resolve(ExplainOptions.parse(options), backend.manifest),
    )


def quick_and_plain(model, image=IMAGE):
    """The quick one has no way to run the first part of the network in PyTorch."""
    fast, plain = copy.copy(model._backend), copy.copy(model._backend)
    fast.tap, plain.tap = fast.tap._replace(run=None), plain.tap._replace(onwards=None)
    if fast.concepts:
        fast.concepts = copy.copy(fast.concepts)
        fast.concepts._features = None
    return (run(backend, image, preset="quick") for backend in (fast, plain))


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


def test_sums_of_gradients_are_pytorchs_whether_or_not_the_graph_can_be_written_out(imported):
    family, model = imported
    options = {"methods": "expected_gradients,smoothgrad,integrated_gradients", "fusion": "none", "include": "none"}
    plain = copy.copy(model._backend)
    plain._graph = None
    for ours, theirs in zip(
        *(run(each, **options, target="b").attributions for each in (model._backend, plain)), strict=True
    ):
        assert_same_map(ours.values, theirs.values, 0 if ours.method == "integrated_gradients" else 1e-2)
    assert model._backend._graph._graph or family not in ("resnet", "densenet", "vit")


def test_a_graph_that_disagrees_with_pytorch_is_not_used(imported):
    model = imported[1]
    plan = resolve(ExplainOptions(), model._bundle.manifest)
    readout = model._backend.differentiable([0], [], plan).readout
    true_gradients = readout.gradients
    readout.gradients = lambda *arguments: 1.1 * true_gradients(*arguments)
    assert GradientGraph(model._bundle).readout_for(readout) is None
